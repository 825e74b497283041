"""Exact products of packed sign bits with integer vectors, on floating-point BLAS."""

import numpy as np

from common.arrays import Array, blocks, exact_float, peak
from common.models.clusters import row_norms

# A tile of this many samples by this many bytes of each stays in the processor's cache as floats.
TILE_SAMPLES = 512
TILE_BYTES = 84
HALF_A_FLOAT = np.float32(2**12)


class BitProduct:
    """Integer vectors, laid out to be multiplied with many samples.

    A tile's product with a 3-bit vector needs only half of a float32's 24 bits. So two such vectors
    share one column of floats, which halves the work.
    """

    def __init__(self, vectors: Array) -> None:
        self.vectors, self.norms, self.peak = vectors, row_norms(vectors), peak(vectors)
        self._live = np.flatnonzero(self.norms)
        live, largest = vectors[self._live], 8 * TILE_BYTES * self.peak
        self._totals = live.sum(axis=1)
        self._is_paired = 2 * largest < HALF_A_FLOAT
        lower, upper = np.array_split(live, 2) if self._is_paired else (live, live[:0])
        self._matrix = lower.astype(exact_float(largest))
        self._matrix[: len(upper)] += upper * HALF_A_FLOAT

    def __call__(self, packed: Array) -> Array:
        """Return the (samples, vectors) dot products."""
        dots = np.zeros((len(packed), len(self.vectors)))
        for rows in blocks(len(packed), TILE_SAMPLES):
            dots[rows, self._live] = 2 * self._with_bits(packed[rows]) - self._totals  # a sign is 2 * bit - 1
        return dots

    def _with_bits(self, packed: Array) -> Array:
        total, upper = np.zeros((2, len(packed), len(self._matrix)))
        for columns in blocks(packed.shape[1], TILE_BYTES):
            part = self._matrix[:, 8 * columns.start : 8 * columns.stop]
            bits = np.unpackbits(packed[:, columns], axis=1, count=part.shape[1])
            product = bits.astype(part.dtype) @ part.T
            total += product
            if self._is_paired:
                upper += np.rint(product / HALF_A_FLOAT)
        return np.hstack([total - HALF_A_FLOAT * upper, upper])[:, : len(self._live)]


_latest = BitProduct(np.zeros((1, 1), np.int8))


def bit_product(vectors: Array) -> BitProduct:
    """Return the vectors' `BitProduct`. Simulated devices all get one read-only array, and share it."""
    global _latest
    product = _latest
    if product.vectors is not vectors or vectors.flags.writeable:
        product = _latest = BitProduct(vectors)
    return product
