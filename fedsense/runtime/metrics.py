"""Scores from confusion counts. The server has only counts, never the predictions themselves."""

import numpy as np

from common.arrays import Array


def majority_vote(counts: Array) -> Array:
    """Turn (class, cluster) counts into a confusion matrix: each cluster takes its commonest class."""
    return np.asarray(counts @ np.eye(len(counts), dtype=np.int64)[counts.argmax(axis=0)])


def accuracy(confusion: Array) -> float:
    """Return the share of samples on the diagonal."""
    return float(np.trace(confusion) / confusion.sum())


def recalls(confusion: Array) -> Array:
    """Return each class's recall; NaN for a class with no held-out sample."""
    totals = confusion.sum(axis=1)
    return np.where(totals > 0, np.diag(confusion) / np.maximum(totals, 1), np.nan)


def worst_client_accuracy(confusion: Array, class_counts: Array) -> float | None:
    """Return the lowest accuracy on held-out data weighted by a device's label mix.

    `class_counts` has shape (devices, classes). Classes with no held-out sample are left out.
    """
    recall = recalls(confusion)
    scored = ~np.isnan(recall)
    mixes = class_counts[:, scored]
    mixes = mixes[mixes.sum(axis=1) > 0]
    return float((mixes @ recall[scored] / mixes.sum(axis=1)).min()) if len(mixes) else None


def hungarian_accuracy(counts: Array) -> float:
    """Return the accuracy when each class may take only one cluster."""
    from scipy.optimize import linear_sum_assignment

    return float(counts[linear_sum_assignment(counts, maximize=True)].sum() / counts.sum())


def normalised_mutual_information(counts: Array) -> float:
    """Return I(class; cluster) over the mean of the two entropies."""
    from scipy.special import entr

    joint = counts / counts.sum()
    both = entr(joint.sum(axis=0)).sum() + entr(joint.sum(axis=1)).sum()
    return float(2 * (both - entr(joint).sum()) / both) if both > 1e-12 else 1.0


def adjusted_rand_index(counts: Array) -> float:
    """Return the agreement on pairs of samples, 0 by chance and 1 at best."""

    def pairs(sizes: Array) -> float:
        return float((sizes * (sizes - 1.0) / 2).sum())

    classes, clusters = pairs(counts.sum(axis=1)), pairs(counts.sum(axis=0))
    expected = classes * clusters / max(pairs(counts.sum()), 1)
    room = (classes + clusters) / 2 - expected
    return (pairs(counts) - expected) / room if room else 1.0


def scores(counts: Array, class_counts: Array, *, supervised: bool) -> dict[str, object]:
    """Return every score of summed (class, output) counts, as JSON values."""
    confusion = counts if supervised else majority_vote(counts)
    result: dict[str, object] = {
        "accuracy": accuracy(confusion),
        "worst_client_accuracy": worst_client_accuracy(confusion, class_counts),
        "recall": [None if np.isnan(value) else float(value) for value in recalls(confusion)],
        "evaluated": int(counts.sum()),
    }
    if not supervised:
        result |= {
            "hungarian_accuracy": hungarian_accuracy(counts),
            "nmi": normalised_mutual_information(counts),
            "ari": adjusted_rand_index(counts),
        }
    return result
