"""kNN removal: a device sets aside the global clusters that its data does not support (step 4)."""

import numpy as np

from common.arrays import Array


def surviving_clusters(dots: Array, ids: Array | None, neighbours: int, min_neighbours: int) -> Array:
    """Mark each cluster j that has `min_neighbours` samples of id j among its nearest `neighbours`.

    `dots` is (samples, clusters). A device with no ids yet, or that would drop all, keeps all.
    """
    count = dots.shape[1]
    if ids is not None:
        closest = np.argsort(-dots.T, axis=1, kind="stable")[:, :neighbours]
        kept: Array = (ids[closest] == np.arange(count)[:, None]).sum(axis=1) >= min_neighbours
        if kept.any():
            return kept
    return np.ones(count, dtype=bool)
