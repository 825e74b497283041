"""Exact products of packed sign bits with integer vectors, as Hamming distances to their bit planes."""

import numkong
import numpy as np

from common.arrays import Array, peak
from common.models.clusters import row_norms


class BitProduct:
    """Integer vectors, laid out to be multiplied with many samples.

    A vector is a constant plus 2^b times each of its planes b. The product of a sample's signs with a plane
    is the sample's number of ones less the Hamming distance between the two.
    """

    def __init__(self, vectors: Array) -> None:
        self.vectors, self.norms, self.peak = vectors, row_norms(vectors), peak(vectors)
        self._live = np.flatnonzero(self.norms)
        live = vectors[self._live]
        low = int(live.min(initial=0))
        span = int(live.max(initial=0)) - low
        offsets = (live - low if span < 128 else live.astype(np.int64) - low).astype(np.min_scalar_type(span))
        self._low, self._powers = low, 2.0 ** np.arange(span.bit_length())
        planes = [np.packbits(offsets & (1 << bit) != 0, axis=1) for bit in range(len(self._powers))]
        # The distance to a last plane of zeros counts a sample's ones.
        rows = np.concatenate([*planes, np.zeros((1, -(-vectors.shape[1] // 8)), np.uint8)])
        self._planes = numkong.hammings_pack(rows, dtype="uint1")

    def __call__(self, packed: Array) -> Array:
        """Return the (samples, vectors) dot products."""
        distances = np.asarray(numkong.hammings_packed(np.ascontiguousarray(packed), self._planes))
        ones = distances[:, -1:].astype(np.float64)
        by_plane = distances[:, :-1].reshape(len(packed), len(self._powers), len(self._live))
        shared = ones * self._powers.sum() + self._low * (2 * ones - self.vectors.shape[1])
        dots = np.zeros((len(packed), len(self.vectors)))
        dots[:, self._live] = shared - self._powers @ by_plane
        return dots


_latest = BitProduct(np.zeros((1, 1), np.int8))


def bit_product(vectors: Array) -> BitProduct:
    """Return the vectors' `BitProduct`. Simulated devices all get one read-only array, and share it."""
    global _latest
    product = _latest
    if product.vectors is not vectors or vectors.flags.writeable:
        product = _latest = BitProduct(vectors)
    return product
