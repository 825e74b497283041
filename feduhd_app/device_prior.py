"""Assigning samples with a lean towards the clusters that the device's other samples are in.

Where each device sees only a few classes, which device a sample is on is a hint of its class, and
needs no label. Where devices differ by wearer, or not at all, the hint misleads.
"""

import numpy as np

from common.arrays import Array
from common.models.clusters import projections

PASSES = 2
FLOOR = 0.1  # of an even share, so that a cluster without members can still win some


def nearest_under_prior(dots: Array, norms: Array, weight: float) -> Array:
    """Return argmax_j of cos(x, g_j) + weight * margin * log(m_j + FLOOR * n / J).

    m_j counts the device's other samples in cluster j. The margin, the mean gap between a sample's
    best cosine and its second best, makes one weight suit any data.
    """
    scores, count = projections(dots, norms), np.count_nonzero(norms)
    ids: Array = scores.argmax(axis=1)
    if count < 2:
        return ids
    second, best = np.partition(scores, -2, axis=1)[:, -2:].T
    strength, floor = weight * (best - second).mean(), FLOOR * len(ids) / count
    samples = np.arange(len(ids))
    for _ in range(PASSES):
        sizes = np.bincount(ids, minlength=len(norms))
        leaning = scores + strength * np.log(sizes + floor)
        leaning[samples, ids] = scores[samples, ids] + strength * np.log(sizes[ids] - 1 + floor)
        ids = leaning.argmax(axis=1)
    return ids
