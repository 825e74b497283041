"""Pieces of spherical k-means that the devices and the server share."""

import numpy as np

from common.arrays import Array


def row_norms(vectors: Array) -> Array:
    """Return each row's length. For integer rows the sum of squares is exact."""
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64)))


def projections(dots: Array, norms: Array) -> Array:
    """Return (samples, clusters) dot products over the clusters' lengths; -inf for a zero vector.

    Dividing last keeps exact ties exact, and `argmax` then gives them to the lowest index.
    """
    return np.divide(dots, norms, out=np.full(dots.shape, -np.inf), where=norms > 0)


def nearest(dots: Array, norms: Array) -> Array:
    """Return each sample's nearest cluster by cosine."""
    return np.asarray(projections(dots, norms).argmax(axis=1))


def row_cosines(first: Array, second: Array) -> Array:
    """Return the cosine between matching rows; 0 where either is zero."""
    dots = np.einsum("ij,ij->i", first, second, dtype=np.float64)
    lengths = row_norms(first) * row_norms(second)
    return np.asarray(dots / np.where(lengths > 0, lengths, 1))
