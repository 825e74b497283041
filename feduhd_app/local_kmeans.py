"""Local spherical k-means from the global clusters (step 5).

A cluster is held as the integer sum of its members. Cosine ignores the scale, so this is the mean
without its rounding.
"""

from collections.abc import Callable

import numpy as np

from common.arrays import Array
from common.kmeans import nearest, row_norms
from feduhd_app.hypervectors import Hypervectors, exact_float

MAX_GRAM_SAMPLES = 2048

# Ids to the dot products with each cluster's sum of members, and those sums' lengths.
Update = Callable[[Array], tuple[Array, Array]]


def prefers_gram(samples: Hypervectors) -> bool:
    """Return whether steps on the Gram matrix are cheaper than steps on the hypervectors."""
    return len(samples) <= min(MAX_GRAM_SAMPLES, 2 * samples.dimension)


def direct_update(samples: Hypervectors, count: int) -> Update:
    """Return the update that streams over the hypervectors."""

    def update(ids: Array) -> tuple[Array, Array]:
        sums = samples.sums(ids, count)
        return samples.dots(sums), row_norms(sums)

    return update


def gram_update(gram: Array, count: int) -> Update:
    """Return the same update from the Gram matrix: x . sum_j is the sum of x . member."""
    gram = gram.astype(exact_float(len(gram) * float(gram[0, 0])), copy=False)

    def update(ids: Array) -> tuple[Array, Array]:
        dots = gram @ np.eye(count, dtype=gram.dtype)[ids]
        return dots, np.sqrt(np.bincount(ids, dots[np.arange(len(ids)), ids], minlength=count))

    return update


def local_kmeans(dots: Array, norms: Array, steps: int, update: Update) -> Array:
    """Return the ids after `steps` steps, given the products with the starting clusters.

    A cluster of length 0 takes no part. An empty one never moves: that would change what its
    index means to the other devices.
    """
    ids = nearest(dots, norms)
    for _ in range(steps - 1):
        new_dots, new_norms = update(ids)
        moved = new_norms > 0
        dots, norms = np.where(moved, new_dots, dots), np.where(moved, new_norms, norms)
        previous, ids = ids, nearest(dots, norms)
        if np.array_equal(previous, ids):
            break
    return ids
