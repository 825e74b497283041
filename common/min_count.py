"""The `min-count` rule: statistics of too few samples stay on the device."""

import numpy as np

from common.arrays import Array, Arrays

LEAST_WINDOWS = 4  # of a class in a model, over all devices and whatever `min-count` is


def withhold_small(counts: Array, min_count: int) -> Array:
    """Return `counts` with those under `min_count` set to zero."""
    return np.where(counts >= min_count, counts, 0)


def withhold_small_classes(counts: Arrays, min_count: int) -> Arrays:
    """Return held-out counts without the classes that have fewer than `min_count` samples.

    Whole rows go, since dropping the small cells, which are the mistakes, would flatter the model.
    """
    is_shared = counts["confusion"].sum(axis=1, keepdims=True) >= min_count
    return {name: table * is_shared for name, table in counts.items()}
