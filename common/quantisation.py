"""Coarsening integer vectors so that they travel in a few bits."""

import numpy as np

from common.arrays import Array


def coarsen(vectors: Array, bits: int) -> tuple[Array, Array]:
    """Return small integers, and a step for each row, whose product is close to `vectors`.

    A row that fits in `bits` already has step 1 and is exact. With 0 bits, every row is.
    """
    if not bits:
        return vectors, np.ones(len(vectors), dtype=np.int64)
    peaks = np.maximum(vectors.max(axis=1), -vectors.min(axis=1)).astype(np.int64)
    steps = np.maximum(-(-peaks // (2 ** (bits - 1) - 1)), 1)
    levels = vectors.astype(np.float32)
    levels /= steps[:, None].astype(np.float32)
    return np.rint(levels, out=levels).astype(np.int8), steps
