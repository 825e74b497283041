"""Telling when a sample is far from every cluster, by limits learnt from summed histograms.

Two things can be unusual: a sample's direction, by its best cosine, and its distance from the
federation's mean, which the sign encoding cannot see.
"""

import numpy as np

from common.arrays import Array

SIMILARITY_BINS = 200  # over cosines from -1 to 1
RADIUS_BINS = 256  # half an octave each, around 1
RADIUS_MARGIN = 1.5
# Directions are fitted to the training people, so a new wearer's best cosines fall further short of 1.
MARGIN_WITH_DIRECTIONS = 1.15
NO_LIMITS = np.array([-1.0, 1e30])


def similarity_histogram(similarities: Array) -> Array:
    """Count best cosines in equal bins."""
    bins = ((similarities + 1) / 2 * SIMILARITY_BINS).clip(0, SIMILARITY_BINS - 1)
    return np.bincount(bins.astype(np.int64), minlength=SIMILARITY_BINS)


def radius_histogram(radii: Array) -> Array:
    """Count distances from the mean in logarithmic bins."""
    bins = (2 * np.log2(np.maximum(radii, 1e-30)) + RADIUS_BINS // 2).clip(0, RADIUS_BINS - 1)
    return np.bincount(bins.astype(np.int64), minlength=RADIUS_BINS)


def learn_limits(similarity_counts: Array, radius_counts: Array, quantile: float, margin: float = 1) -> Array:
    """Return the lowest familiar cosine, and the largest familiar distance.

    At most `quantile` of the training samples fall under the first, and none beyond the second.
    """
    if not (quantile and similarity_counts.any() and radius_counts.any()):
        return NO_LIMITS
    lowest_bin = np.searchsorted(similarity_counts.cumsum(), quantile * similarity_counts.sum(), side="right")
    widest_edge = np.flatnonzero(radius_counts)[-1] + 1 - RADIUS_BINS // 2
    lowest = 2 * lowest_bin / SIMILARITY_BINS - 1
    return np.array([max(lowest - (margin - 1) * (1 - lowest), -1), RADIUS_MARGIN * 2.0 ** (widest_edge / 2)])


def is_unknown(similarities: Array, radii: Array, limits: Array) -> Array:
    """Mark the samples that break either limit."""
    return (similarities < float(limits[0])) | (radii > float(limits[1]))
