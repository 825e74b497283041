"""Holding out the end of each activity, so that no moment is on both sides."""

import numpy as np

from common.arrays import Array

VALIDATION_SHARE = 0.25
GOLDEN_RATIO = (1 + 5**0.5) / 2


def last_of_each_class(labels: Array, share: float) -> Array:
    """Mark the last `share` of each label's samples, rounded down."""
    held = np.zeros(len(labels), dtype=bool)
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        held[members[len(members) - int(share * len(members) + 1e-9) :]] = True
    return held


def hold_out_by_place(places: Array, share: float, salt: float = 0) -> Array:
    """Mark about a share of some whole numbers, evenly spread, each by its own value alone."""
    return np.asarray((places % 2**20 * GOLDEN_RATIO + salt) % 1 < share)


def hold_out_in_time(starts: Array, labels: Array, window: int, share: float) -> tuple[Array, Array]:
    """Mark the training windows, and the held-out ones: the last `share` of each label's.

    A window that overlaps a held-out one is in neither, so no row is on both sides.
    """
    held = last_of_each_class(labels, share)
    next_held = np.append(starts[held], np.iinfo(np.int64).max)[np.searchsorted(starts[held], starts)]
    return next_held - starts >= window, held
