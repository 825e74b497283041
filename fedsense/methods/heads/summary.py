"""A coarse summary of a ridge head's sums. It serves for adapting, and holds no window."""

import numpy as np

from common.arrays import Array, Arrays
from common.models.linear import NEVER, symmetric, upper_half
from common.specs import ArraySpec, Spec
from fedsense.methods.heads import ridge
from fedsense.methods.heads.ridge import HEAD

SUMMARY = "summary-"
# More directions would nearly span a small fleet's windows.
MOST_DIRECTIONS, WINDOWS_A_DIRECTION = 48, 16
LEVELS, STEPS_AN_OCTAVE = 15, 8


def _coarse(sizes: Array) -> Array:
    return np.asarray(2 ** (np.rint(STEPS_AN_OCTAVE * np.log2(sizes + 1e-12)) / STEPS_AN_OCTAVE), np.float32)


def _main_directions(correlations: Array, count: int) -> Array:
    """Return the leading eigenvectors as rows, each as long as the spread along it."""
    from scipy.sparse.linalg import eigsh

    # Lanczos's method fails on a matrix of zeros, and needs more rows than directions.
    shifted = np.pad(correlations, (0, 1)) + np.eye(len(correlations) + 1)
    values, axes = eigsh(shifted, count, which="LA", v0=np.ones(len(shifted)))
    spreads = np.sqrt((values - 1).round(9).clip(0))
    return np.asarray((axes[:-1] * np.sign(axes.sum(axis=0)) * spreads).T)


def summary_of(sums: Arrays) -> Arrays:
    """Return the features' means, spreads and main directions, and the classes' counts, all rounded."""
    total = float(sums["counts"].sum())
    mean = sums["sums"].sum(axis=0, dtype=np.float64) / total
    covariance = symmetric(sums["moments"] / total, len(mean)) - np.outer(mean, mean)
    spreads = _coarse(np.sqrt(covariance.diagonal().clip(0) + ridge.LEAST_SPREAD**2 / 100))
    count = int(np.clip(total // WINDOWS_A_DIRECTION, 1, min(MOST_DIRECTIONS, len(mean))))
    # In float32, the number of BLAS's threads would now and then decide how a value is rounded below.
    correlations = covariance / np.outer(spreads, spreads)
    directions = _main_directions(correlations, count)
    steps = _coarse(abs(directions).max(axis=1) / LEVELS)
    found = {
        "counts": _coarse(sums["counts"]) * (sums["counts"] > 0),
        "mean": np.rint(8 * mean / spreads).astype(np.int32),
        "spreads": spreads,
        "directions": np.rint(directions / steps[:, None]).astype(np.int8),
        "steps": steps,
    }
    return {SUMMARY + name: array for name, array in found.items()}


def summary_spec(size: int) -> Spec:
    """Declare what `summarised` needs."""
    return {
        f"{SUMMARY}mean": ArraySpec((size,), "int"),
        f"{SUMMARY}spreads": ArraySpec((size,), low=1e-6, high=1e15),
        f"{SUMMARY}directions": ArraySpec((MOST_DIRECTIONS, size), "int", -127, 127, may_end_early=True),
        f"{SUMMARY}steps": ArraySpec((MOST_DIRECTIONS,), may_end_early=True),
    }


def summarised(arrays: Arrays) -> tuple[Array, Array, Array, Array]:
    """Return the mean and the spreads; and in their units, the directions and the variances left over."""
    spreads = arrays[f"{SUMMARY}spreads"].astype(np.float64)
    directions = arrays[f"{SUMMARY}directions"] * arrays[f"{SUMMARY}steps"][:, None].astype(np.float64)
    return (
        arrays[f"{SUMMARY}mean"] * spreads / 8,
        spreads,
        directions,
        (1 - np.square(directions).sum(axis=0)).clip(0.02),
    )


def sums_like(arrays: Arrays) -> Arrays:
    """Return a model's sums or, from its summary, stand-ins that give the same weights."""
    if f"{HEAD}moments" in arrays:
        return ridge.sums_in(arrays)
    mean, spreads, directions, own_variances = summarised(arrays)
    covariance = (directions.T @ directions + np.diag(own_variances)) * np.outer(spreads, spreads)
    counts = arrays[f"{SUMMARY}counts"].astype(np.float64) * (
        ridge.rows_in(arrays, "biases", NEVER) > NEVER / 2
    )
    targets = ridge.rows_in(arrays, "weights") @ ridge.with_ridge(covariance.copy()) / ridge.GAIN
    shares, total = counts / counts.sum(), counts.sum()
    targets -= np.outer(shares, targets.sum(axis=0))
    moments = (covariance + np.outer(mean, mean))[upper_half(len(mean))]
    return {"counts": counts, "sums": total * (targets + np.outer(shares, mean)), "moments": total * moments}
