"""Exact arithmetic on vectors of +1 and -1 that are stored as packed bits."""

from collections.abc import Iterator

import numpy as np

from common.arrays import Array, blocks
from common.data.device_data import Samples
from common.kmeans import projections, row_norms
from feduhd_app.encoder import FLOAT32_EXACT

BLOCK_BITS = 2**23


def exact_float(largest: float) -> type[np.floating]:
    """Return the fastest type in which sums of integers up to `largest` have no rounding."""
    return np.float32 if largest <= FLOAT32_EXACT else np.float64


class Hypervectors:
    """A device's samples, unpacked a block at a time so that memory does not grow with them."""

    def __init__(self, packed: Samples, dimension: int) -> None:
        self.packed = packed
        self.dimension = dimension

    def __len__(self) -> int:
        return len(self.packed)

    def _bit_blocks(self) -> Iterator[tuple[slice, Array]]:
        for block in blocks(len(self), min(BLOCK_BITS // self.dimension, np.iinfo(np.int16).max // 2)):
            yield block, np.unpackbits(self.packed[block], axis=1, count=self.dimension)

    def signs(self) -> Array:
        """Return all samples as +1 and -1."""
        return 2 * np.unpackbits(self.packed[:], axis=1, count=self.dimension).view(np.int8) - 1

    def dots(self, clusters: Array) -> Array:
        """Return the exact (samples, clusters) dot products with integer vectors."""
        live = np.flatnonzero(clusters.any(axis=1))
        matrix = clusters[live]
        kind = exact_float(float(np.abs(matrix).sum(axis=1, dtype=np.int64).max(initial=0)))
        matrix = matrix.astype(kind)
        dots = np.zeros((len(self), len(clusters)))
        for block, bits in self._bit_blocks():
            dots[block, live] = bits.astype(kind) @ matrix.T
        dots[:, live] = 2 * dots[:, live] - matrix.sum(axis=1)
        return dots

    def cosines(self, clusters: Array) -> Array:
        """Return the (samples, clusters) cosines; -inf for a zero vector."""
        return np.asarray(projections(self.dots(clusters), row_norms(clusters)) / np.sqrt(self.dimension))

    def sums(self, ids: Array, count: int) -> Array:
        """Return the (count, dimension) sums of each cluster's members."""
        sums = np.zeros((count, self.dimension), dtype=np.int16 if len(self) < 2**15 else np.int32)
        for block, bits in self._bit_blocks():
            for cluster in np.unique(ids[block]):
                members = bits[ids[block] == cluster]
                sums[cluster] += 2 * members.sum(axis=0, dtype=np.int16) - len(members)
        return sums

    def gram(self) -> Array:
        """Return the (samples, samples) dot products."""
        signs = self.signs().astype(np.float32)
        return np.asarray(signs @ signs.T)
