"""Local spherical k-means from the global clusters (step 5).

A cluster is held as the integer sum of its members. Cosine ignores the scale, so this is the mean
without its rounding.
"""

from collections.abc import Callable

import numpy as np

from common.arrays import Array, exact_float
from common.models.clusters import nearest
from feduhd_app.hypervectors import Hypervectors

MAX_GRAM_SAMPLES = 2048

# Ids to the dot products with each cluster's sum of members, and those sums' lengths.
Update = Callable[[Array], tuple[Array, Array]]
# Those products and lengths to ids.
Assign = Callable[[Array, Array], Array]


def prefers_gram(samples: Hypervectors) -> bool:
    """Return whether steps on the Gram matrix are cheaper than steps on the hypervectors."""
    return len(samples) <= min(MAX_GRAM_SAMPLES, 2 * samples.dimension)


def direct_update(samples: Hypervectors, count: int) -> Update:
    """Return the update that streams over the hypervectors."""
    return lambda ids: samples.products(samples.sums(ids, np.arange(count)))


def gram_update(gram: Array, count: int) -> Update:
    """Return the same update from the Gram matrix: x . sum_j is the sum of x . member.

    Each call adds only the samples that changed cluster since the last.
    """
    gram = gram.astype(exact_float(len(gram) * float(gram[0, 0])), copy=False)
    dots, counted = np.zeros((len(gram), count), gram.dtype), np.full(len(gram), count)
    membership = np.eye(count + 1, count, dtype=gram.dtype)  # the last row is for no cluster yet

    def update(ids: Array) -> tuple[Array, Array]:
        moved = np.flatnonzero(ids != counted)
        dots[:] += gram[moved].T @ (membership[ids[moved]] - membership[counted[moved]])
        counted[:] = ids
        return dots, np.sqrt(np.bincount(ids, dots[np.arange(len(ids)), ids], minlength=count))

    return update


def local_kmeans(dots: Array, norms: Array, steps: int, update: Update, assign: Assign = nearest) -> Array:
    """Return the ids after `steps` steps, given the products with the starting clusters.

    A cluster of length 0 takes no part. An empty one never moves: that would change what its
    index means to the other devices.
    """
    ids = assign(dots, norms)
    for _ in range(steps - 1):
        new_dots, new_norms = update(ids)
        moved = new_norms > 0
        dots, norms = np.where(moved, new_dots, dots), np.where(moved, new_norms, norms)
        previous, ids = ids, assign(dots, norms)
        if np.array_equal(previous, ids):
            break
    return ids
