"""Giving clusters the names of activities."""

from collections.abc import Sequence

import numpy as np

from common.arrays import Array


def name_by_vote(votes: Array, classes: Sequence[str]) -> tuple[str | None, ...]:
    """Name each cluster after its commonest class in (classes, clusters) votes; None without any."""
    return tuple(classes[int(column.argmax())] if column.any() else None for column in votes.T)


def named_accuracy(familiar: Array, total: int, names: Sequence[str | None], classes: Sequence[str]) -> float:
    """Return the share of `total` samples whose cluster bears their class's name.

    `familiar` is the (classes, clusters) counts of those that were not called unknown.
    """
    is_right = np.array([[name == label for name in names] for label in classes])
    return float(familiar[is_right].sum() / total)
