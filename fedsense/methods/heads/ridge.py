"""A head solved from class sums by ridge regression on one-hot targets, with standardised features."""

from dataclasses import dataclass

import numpy as np

from common.arrays import Array, Arrays
from common.models.heads import softmax
from common.models.linear import NEVER, symmetric, upper_half

HEAD = "head-"  # before the names of its arrays in a state and in a model file
REST = f"{HEAD}rest-"  # before those of one more output, for time that is none of the classes
SUMS = ("counts", "sums", "moments")
STRENGTH = 0.1
# A feature that hardly varied in training must not be magnified. The features are of the order of 1.
LEAST_SPREAD = 0.02
GAIN = 8  # turns fitted targets into logits of about the right size
# A class with this share of its usual windows counts as present on a device.
PRESENT_FROM = 0.3
EVENING_OUT = 0.5


def with_ridge(covariance: Array, strength: float = STRENGTH) -> Array:
    """Add the ridge to a covariance, in place."""
    covariance[np.diag_indices(len(covariance))] += strength * (
        covariance.diagonal().clip(0) + LEAST_SPREAD**2
    )
    return covariance


@dataclass(frozen=True)
class Ridge:
    """The regression's terms: the features' mean, their covariance with the ridge, and with the targets."""

    shares: Array
    mean: Array
    covariance: Array
    targets: Array

    @classmethod
    def of(cls, sums: Arrays, strength: float = STRENGTH) -> "Ridge":
        counts, by_class, moments = (sums[name].astype(np.float64) for name in SUMS)
        total = counts.sum()
        shares, mean = counts / total, by_class.sum(axis=0) / total
        covariance = symmetric(moments / total, len(mean)) - np.outer(mean, mean)
        return cls(shares, mean, with_ridge(covariance, strength), by_class / total - np.outer(shares, mean))

    def head(self) -> Arrays:
        """Return the (classes, features) weights and the biases."""
        weights = GAIN * np.linalg.solve(self.covariance, self.targets.T).T
        biases = np.where(self.shares > 0, GAIN * self.shares - weights @ self.mean, NEVER)
        return {f"{HEAD}weights": weights.astype(np.float32), f"{HEAD}biases": biases.astype(np.float32)}


def solved(sums: Arrays, strength: float = STRENGTH) -> Arrays:
    """Return the head, and the sums that it came from, as a state holds them. Their last row is the rest."""
    kept = {name: sums[name].astype(np.float32) for name in SUMS}
    whole = Ridge.of(kept, strength).head() | {HEAD + name: array for name, array in kept.items()}
    for name in ("weights", "biases", "counts", "sums"):
        whole[HEAD + name], whole[REST + name] = np.split(whole[HEAD + name], [-1])
    return whole


def rows_in(arrays: Arrays, name: str, missing: float = 0) -> Array:
    """Return one of a head's arrays with the rest's row, which a model may lack, after the classes'."""
    own = arrays[HEAD + name]
    return np.concatenate([own, arrays.get(REST + name, np.full_like(own[:1], missing))])


def sums_in(arrays: Arrays, prefix: str = HEAD) -> Arrays:
    """Return the sums that a state or a model holds under a prefix, with a last row for the rest."""
    own = {HEAD + name: arrays[prefix + name] for name in SUMS} if prefix != HEAD else arrays
    return {name: rows_in(own, name) for name in ("counts", "sums")} | {"moments": own[f"{HEAD}moments"]}


def without_rest(sums: Arrays) -> Arrays:
    """Return the classes' sums. The rest is taken to have been as scattered as they are."""
    counts, by_class, moments = (sums[name].astype(np.float64) for name in SUMS)
    if counts[-1]:
        roots, upper = by_class / np.sqrt(counts.clip(1e-9))[:, None], upper_half(by_class.shape[1])
        scatter = (moments - (roots.T @ roots)[upper]) * (1 - counts[-1] / counts.sum())
        moments = scatter + (roots[:-1].T @ roots[:-1])[upper]
    return {"counts": counts[:-1], "sums": by_class[:-1], "moments": moments}


def added(first: Arrays, second: Arrays, weight: float = 1) -> Arrays:
    """Return first + weight * second."""
    return {name: first[name] + weight * second[name].astype(np.float64) for name in SUMS}


def own_labels(logits: Array, shares: Array) -> Array:
    """Label one wearer's windows, leaning the classes that it seems to have towards their usual `shares`.

    A new wearer's habits tend to push one activity into its neighbour. The lean fades as fewer classes are
    present, so a wearer with one activity is not given others.
    """
    seen = softmax(logits).mean(axis=0)
    wanted = shares * np.minimum(seen / (PRESENT_FROM * shares + 1e-12), 1) ** 2
    coverage, lean = wanted.sum(), np.zeros(len(shares))
    for _ in range(30):
        lean += np.log((wanted / coverage + 1e-4) / (softmax(logits + lean).mean(axis=0) + 1e-4))
    return np.asarray((logits + EVENING_OUT * coverage**2 * lean).argmax(axis=1))
