"""Coarsening integer vectors so that they travel in a few bits."""

import numpy as np

from common.arrays import Array


def coarsen(vectors: Array, bits: int) -> tuple[Array, Array]:
    """Return small integers, and a step for each row, whose product is close to `vectors`.

    A row that fits in `bits` already has step 1 and is exact. With 0 bits, every row is.
    """
    steps = np.ones(len(vectors), dtype=np.int64)
    if not bits:
        return vectors, steps
    peaks = np.maximum(vectors.max(axis=1), -vectors.min(axis=1))
    levels, rows = np.zeros(vectors.shape, np.int8), np.flatnonzero(peaks)
    steps[rows] = -(-peaks[rows] // (2 ** (bits - 1) - 1))
    levels[rows] = np.rint(vectors[rows].astype(np.float32) / steps[rows, None].astype(np.float32))
    return levels, steps
