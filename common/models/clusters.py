"""Pieces of k-means that the devices and the server share."""

import numpy as np

from common.arrays import Array, blocks, exact_float, peak, unit_rows

MAX_STEPS = 50
BLOCK_SAMPLES = 4096


def row_norms(vectors: Array) -> Array:
    """Return each row's length. For integer rows the sum of squares is exact."""
    if vectors.dtype.kind == "i":
        exact = vectors.astype(exact_float(vectors.shape[1] * peak(vectors) ** 2))
        return np.asarray(np.sqrt(np.vecdot(exact, exact), dtype=np.float64))
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64)))


def projections(dots: Array, norms: Array) -> Array:
    """Return (samples, clusters) dot products over the clusters' lengths; -inf for a zero vector.

    Dividing last keeps exact ties exact, and `argmax` then gives them to the lowest index.
    """
    scaled = dots / np.where(norms > 0, norms, 1).astype(np.float64)
    scaled[:, norms <= 0] = -np.inf
    return np.asarray(scaled)


def best_matches(dots: Array, norms: Array) -> tuple[Array, Array]:
    """Return each sample's nearest cluster by cosine, and its projection on that cluster."""
    ids = nearest(dots, norms)
    lengths = norms[ids].astype(np.float64)
    return ids, dots[np.arange(len(ids)), ids] / np.where(lengths > 0, lengths, 1)


def nearest(dots: Array, norms: Array) -> Array:
    """Return each sample's nearest cluster by cosine."""
    ids = np.empty(len(dots), np.int64)
    for rows in blocks(len(dots), BLOCK_SAMPLES):
        ids[rows] = projections(dots[rows], norms).argmax(axis=1)
    return ids


def row_cosines(first: Array, second: Array) -> Array:
    """Return the cosine between matching rows; 0 where either is zero."""
    dots = np.einsum("ij,ij->i", first, second, dtype=np.float64)
    lengths = row_norms(first) * row_norms(second)
    return np.asarray(dots / np.where(lengths > 0, lengths, 1))


def member_sums(points: Array, ids: Array, count: int) -> tuple[Array, Array]:
    """Return the sum of each cluster's points, and their number."""
    members = ids == np.arange(count)[:, None]
    return members.astype(points.dtype) @ points, members.sum(axis=1)


def spherical_kmeans(points: Array, count: int, rng: np.random.Generator, starts: int = 1) -> Array:
    """Return the points' cluster ids from the best of some k-means++ starts.

    A point's length is its weight.
    """
    directions, weights = unit_rows(points), row_norms(points)
    best_ids, best_fit = np.zeros(len(points), dtype=np.int64), 0.0
    for _ in range(starts if weights.any() else 0):
        ids = _spread_start(directions, weights, count, rng)
        for _ in range(MAX_STEPS):
            sums = member_sums(points, ids, count)[0]
            previous, ids = ids, nearest(directions @ sums.T, row_norms(sums))
            if np.array_equal(previous, ids):
                break
        # The sum of a cluster's weighted cosines to its centre is the length of its sum.
        if (fit := row_norms(sums).sum()) > best_fit:
            best_ids, best_fit = ids, fit
    return best_ids


def _spread_start(directions: Array, weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Draw centres one by one, favouring heavy points far from those drawn, and assign the points."""
    ids, gaps = np.zeros(len(directions), dtype=np.int64), np.full(len(directions), 2.0)
    for cluster in range(count):
        odds = (weights * gaps).cumsum()
        if odds[-1] <= 1e-6 * weights.sum():  # every point already has a centre on it
            break
        centre = directions[np.searchsorted(odds, rng.random() * odds[-1], side="right")]
        new_gaps = (1 - directions @ centre).clip(0)
        ids[new_gaps < gaps] = cluster
        gaps = np.minimum(gaps, new_gaps)
    return ids


def closest(points: Array, centres: Array) -> tuple[Array, Array]:
    """Return each point's nearest centre by Euclidean distance, and the square of that."""
    squared = np.square(centres, dtype=np.float64).sum(axis=1) - 2 * points @ centres.T
    return squared.argmin(axis=1), (squared.min(axis=1) + np.square(points).sum(axis=1)).clip(0)
