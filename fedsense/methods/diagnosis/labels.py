"""Holding a device's labelled windows against a small linear classifier of all the other devices'."""

from typing import NamedTuple

import numpy as np

from common.arrays import Array, Arrays, cross_count
from common.models.linear import symmetric
from fedsense.methods.diagnosis.traits import TURNS, Traits

LEAST_WINDOWS = 5  # of a kind, to judge by it
LEAST_HOLDERS = 2
SHRINKAGE = 0.05
# A label is rejected if its squared distance exceeds the nearest class's by this factor and by this much.
REJECTED_RATIO, REJECTED_GAP = 1.3, 12
FLAGRANT_RATIO = 4
MOST_SINGLE_TRIADS = 4


class OfLabels(NamedTuple):
    """What a device found, on the classes that others have too."""

    windows: float = 0
    classes: float = 0
    peers: float = 0  # the other devices with a window's class, on average
    wrong: float = 0  # the share that is nearer to another class
    rejected: float = 0  # the share that is far nearer to another
    flagrant: float = 0  # the share that is many times nearer
    swapped: float = 0  # for the two classes that are most taken for each other, the lesser of those shares
    turn_gain: float = 0  # how much nearer to their classes the best turn of the axes brings them, as a log


def _whitening(others: Arrays, means: Array) -> Array:
    total = others["counts"].sum()
    second = symmetric(others["moments"], means.shape[1]) / total
    spreads = (second.diagonal() - (others["counts"] @ means / total) ** 2).clip(0)
    within = second - others["sums"].T @ means / total + np.diag(SHRINKAGE * spreads + 1e-3)
    return np.asarray(np.linalg.cholesky(np.linalg.inv(within)))


def judge_labels(traits: Traits, labels: Array, others: Arrays, triads: int) -> OfLabels:
    """Compare windows with the other devices' class sums."""
    is_known = others["holders"] >= LEAST_HOLDERS
    if not (is_judged := is_known[labels]).any():
        return OfLabels()
    means, labels = others["sums"] / np.maximum(others["counts"], 1)[:, None], labels[is_judged]
    whitening = _whitening(others, means)
    centres, points = means @ whitening, traits.rows()[is_judged] @ whitening
    distances = np.stack([np.square(points - centre).sum(axis=1) for centre in centres], axis=1)
    distances[:, ~is_known] = np.inf
    own, nearest = distances[np.arange(len(labels)), labels], distances.min(axis=1)
    confusion = cross_count(labels, distances.argmin(axis=1), (len(means),) * 2)
    sizes = confusion.sum(axis=1, keepdims=True)
    taken_for = confusion / sizes.clip(1) * (sizes >= LEAST_WINDOWS) * ~np.eye(len(means), dtype=bool)

    def cost(turned: Traits) -> float:
        return float(
            np.log1p(np.square(turned.rows()[is_judged] @ whitening - centres[labels]).sum(axis=1)).mean()
        )

    every = list(range(triads))
    choices = [every, *([triad] for triad in every[:MOST_SINGLE_TRIADS] if triads > 1)]
    costs = [cost(traits.turned(each, *turn)) for each in choices for turn in TURNS[: None if triads else 1]]
    return OfLabels(
        windows=len(labels),
        classes=(sizes >= LEAST_WINDOWS).sum(),
        peers=others["holders"][labels].mean(),
        wrong=(own > nearest).mean(),
        rejected=((own > REJECTED_RATIO * nearest) & (own > nearest + REJECTED_GAP)).mean(),
        flagrant=((own > FLAGRANT_RATIO * nearest) & (own > nearest + REJECTED_GAP)).mean(),
        swapped=np.minimum(taken_for, taken_for.T).max(),
        turn_gain=costs[0] - min(costs),
    )
