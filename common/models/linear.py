"""A classifier head solved from summed feature statistics, by shrinkage LDA.

Sums do not depend on how the samples are split between devices, so label skew cannot bias it.
"""

from collections.abc import Iterable

import numpy as np

from common.arrays import Array, Arrays
from common.models.clusters import member_sums

# The logit of a class that no device has reported.
NEVER = -1e4


def class_sums(
    blocks: Iterable[tuple[Array, Array]], classes: int, size: int, *, with_moments: bool = False
) -> Arrays:
    """Return per-class counts and sums of (features, labels) blocks; if asked, one second-moment matrix."""
    counts = np.zeros(classes, dtype=np.int64)
    sums, moments = np.zeros((classes, size)), np.zeros((size, size) if with_moments else ())
    for features, labels in blocks:
        values = features.astype(np.float64)
        own_sums, own_counts = member_sums(values, labels, classes)
        counts, sums = counts + own_counts, sums + own_sums
        moments += values.T @ values if with_moments else 0
    return {"counts": counts, "sums": sums} | ({"moments": moments[upper_half(size)]} if with_moments else {})


def upper_half(size: int) -> Array:
    """Mark the entries of a symmetric matrix that are sent."""
    return ~np.tri(size, k=-1, dtype=bool)


def symmetric(half: Array, size: int) -> Array:
    """Return the whole of a matrix from its upper half."""
    whole, is_sent = np.empty((size, size)), upper_half(size)
    whole[is_sent] = whole.T[is_sent] = half
    return whole


def solve_head(counts: Array, sums: Array, moments: Array, shrinkage: float) -> tuple[Array, Array]:
    """Return the head's (classes, size) weights and its biases.

    With class means m_c and the within-class covariance S, shrunk towards its mean variance:
    w_c = S^-1 m_c and b_c = -m_c . w_c / 2 + log(n_c / n).
    """
    size, total = sums.shape[1], counts.sum()
    second = symmetric(moments, size)
    means = sums / np.maximum(counts, 1)[:, None]
    within = (second - sums.T @ means) / total
    # With one sample a class there is no variance; the floor then gives nearest-mean weights.
    variance = max(np.trace(within) / size, 1e-4 * np.trace(second) / (size * total), 1e-8)
    covariance = (1 - shrinkage) * within + shrinkage * variance * np.eye(size)
    weights = np.linalg.solve(covariance, means.T).T
    biases = -0.5 * (weights * means).sum(axis=1) + np.log(np.maximum(counts, 1) / total)
    return weights, np.where(counts > 0, biases, biases[counts > 0].min() + NEVER)


def class_means(blocks: Iterable[tuple[Array, Array]], classes: int, size: int) -> Array:
    """Return each class's mean feature; zeros for a missing class."""
    found = class_sums(blocks, classes, size)
    return np.asarray(found["sums"] / np.maximum(found["counts"], 1)[:, None], dtype=np.float32)
