"""Exact arithmetic on vectors of +1 and -1 that are stored as packed bits."""

from collections.abc import Iterator

import numpy as np

from common.arrays import Array, blocks, exact_float
from common.device_data import Samples
from common.models.clusters import best_matches
from feduhd_app.bit_product import bit_product

READ_BITS = 2**24
BYTE_COUNTS_TO = 255


class Hypervectors:
    """A device's samples, unpacked a little at a time so that memory does not grow with them."""

    def __init__(self, packed: Samples, dimension: int) -> None:
        self.packed = packed
        self.dimension = dimension

    def __len__(self) -> int:
        return len(self.packed)

    def _reads(self) -> Iterator[tuple[slice, Array]]:
        return ((read, self.packed[read]) for read in blocks(len(self), READ_BITS // self.dimension))

    def signs(self, index: Array | slice = slice(None)) -> Array:
        """Return the samples, or those at `index`, as +1 and -1."""
        return 2 * np.unpackbits(self.packed[index], axis=1, count=self.dimension).view(np.int8) - 1

    def products(self, clusters: Array) -> tuple[Array, Array]:
        """Return the exact (samples, clusters) dot products with integer vectors, and their lengths."""
        product = bit_product(clusters)
        dots = np.empty((len(self), len(clusters)), exact_float(self.dimension * product.peak))
        for read, packed in self._reads():
            dots[read] = product(packed)
        return dots, product.norms

    def nearest(self, clusters: Array) -> tuple[Array, Array]:
        """Return each sample's nearest cluster, and its cosine with it."""
        ids, projections = best_matches(*self.products(clusters))
        return ids, projections / np.sqrt(self.dimension)

    def sums(self, ids: Array, clusters: Array) -> Array:
        """Return the sum of the members of each of `clusters`."""
        ones = np.zeros((len(clusters), self.dimension), np.int16 if len(self) < 2**14 else np.int32)
        for read, packed in self._reads():
            order = ids[read].argsort()
            spans = np.searchsorted(ids[read][order], [clusters, clusters + 1]).T.tolist()
            packed = packed[order]
            for row, (start, stop) in zip(ones, spans, strict=True):
                for first in range(start, stop, BYTE_COUNTS_TO):
                    members = packed[first : min(first + BYTE_COUNTS_TO, stop)]
                    row += np.add.reduce(np.unpackbits(members, axis=1, count=self.dimension), dtype=np.uint8)
        ones *= 2
        ones -= np.bincount(ids, minlength=clusters.max(initial=0) + 1)[clusters, None].astype(ones.dtype)
        return ones

    def gram(self) -> Array:
        """Return the (samples, samples) dot products."""
        signs = self.signs().astype(np.float32)
        return np.asarray(signs @ signs.T)
