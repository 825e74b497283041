"""Bounds on what a classifier takes for a sensor's signal at all, so that another unit and noise are unknown.

They are Gaussians over a few traits of each sensor, and are public: training says only whether it has seen
still samples, and white noise. The models of earlier releases have a fitted Gaussian for each class instead.
"""

import numpy as np

from common.agreement import Agreement
from common.arrays import Array, Arrays
from common.min_count import LEAST_WINDOWS
from common.models.triads import NO_GRAVITY, loose_channels
from common.models.xp import like, namespace, wide

FAMILIAR = "familiar-"  # before the names of the sums in a state and in a model file
WHITE = 0  # the first group
TRAITS, MOST_TRIADS, LAGS = 4, 8, 8
# White noise has a structure of 1. Training is lenient in what it counts as white, and prediction strict.
WHITE_IN_TRAINING, WHITE_IN_USE = 2.5, 1.6
LEAST_SPREAD, VIGOUR_SPREAD, PRIOR_SAMPLES = 0.15, 0.4, 10
# Beyond a squared distance of BASE + EACH * traits from every group, a sample is unknown.
LIMIT_BASE, LIMIT_EACH = 16, 3
FAR = 1e6
STILL, NOISE, KINDS = 1, 2, 4
# Logarithms of a sensor's motion over its usual size. With gravity, -3 is about 30 mg.
STILL_BELOW, STILL_MOTION, LIVELY_MOTION, UNBOUNDED = -3, -5, -1, 400.0


def _sensors(federation: Agreement, triads: Array) -> list[list[int]]:
    loose = loose_channels(triads, federation.layout.shape[0])
    return [group for group in (*triads[:MOST_TRIADS, :3].tolist(), loose) if group]


def trait_count(federation: Agreement, triads: Array) -> int:
    """Return the number of a sample's traits."""
    return TRAITS * len(_sensors(federation, triads)) if federation.layout.as_seen().kind == "windows" else 1


def trait_weights(federation: Agreement, triads: Array) -> Array:
    """Return the (channels, sensors) weights that average a sensor's powers, in units of its usual one."""
    usual = np.square(federation.mean, dtype=np.float64) + np.square(federation.scale, dtype=np.float64)
    sensors = _sensors(federation, triads)
    weights = np.zeros((len(usual), len(sensors)))
    for sensor, group in enumerate(sensors):
        weights[group, sensor] = (
            1 / len(group) / (usual[group].mean() if group[0] in triads[:, :3] else usual[group])
        )
    return weights


def lag_count(steps: int) -> int:
    """Return how far back a channel is compared with itself."""
    return min(LAGS, steps // 4)


def _traits(samples: Array, federation: Agreement, triads: Array) -> tuple[Array, Array]:
    """Return the logarithms of each sensor's size, motion, changes and their changes; and the structure."""
    xp, values = namespace(samples), wide(samples)
    if federation.layout.as_seen().kind != "windows":
        scaled = federation.scaled(values)
        size = xp.log(xp.sqrt(xp.mean(scaled * scaled, axis=tuple(range(1, values.ndim)))) + 0.5)
        return size[:, None], size * 0 + FAR
    motion, change = values - xp.mean(values, axis=2, keepdims=True), values[:, :, 1:] - values[:, :, :-1]
    powers = [xp.mean(v * v, axis=2) for v in (values, motion, change, change[:, :, 1:] - change[:, :, :-1])]
    weights = like(values, trait_weights(federation, triads))
    traits = xp.log(xp.stack([power @ weights for power in powers], axis=2) + 1e-6) / 2
    # The mean squared correlation, of a channel with its own past and with the next two, times the steps.
    shape = motion / (xp.sqrt(powers[1])[:, :, None] + 1e-30)
    lags = range(1, lag_count(values.shape[2]) + 1)
    echoes = [xp.mean(shape[:, :, k:] * shape[:, :, :-k], axis=2) for k in lags]
    echoes += [xp.mean(shape[:, k:] * shape[:, :-k], axis=2) for k in range(1, min(3, values.shape[1]))]
    structure = values.shape[2] * xp.mean(xp.concat(echoes, axis=1) ** 2, axis=1)
    return xp.reshape(traits, (-1, TRAITS * weights.shape[1])), structure


def kinds_of(samples: Array, federation: Agreement, triads: Array) -> Array:
    """Number each sample: 0, or STILL, or NOISE, or the sum of those two."""
    traits, structure = _traits(samples, federation, triads)
    if traits.shape[1] < TRAITS:
        return np.zeros(len(samples), np.int64)
    motion = traits[:, TRAITS * _main_sensor(triads) + 1]
    return np.asarray(STILL * (motion < STILL_BELOW) + NOISE * (structure < WHITE_IN_TRAINING))


def kinds_among(counts: Array, noise: float = 0) -> Array:
    """Mark the kinds of which there are some. Where noise could hide a whole activity, stillness is one."""
    is_taught = counts >= np.array([0, 2, 4, 2]) * noise + LEAST_WINDOWS
    is_taught[STILL::NOISE] |= 2 * noise > counts.sum() / 4
    return np.asarray(is_taught)


def _main_sensor(triads: Array) -> int:
    return int(triads[0, 3]) if len(triads) and 0 <= triads[0, 3] < MOST_TRIADS else 0


def kinds_in(arrays: Arrays, triads: Array) -> Array:
    """Mark the kinds of sample that a model takes."""
    is_taught = np.zeros(KINDS, bool)
    counts, sums = (arrays.get(FAMILIAR + name, np.zeros((1, 1))) for name in ("counts", "sums"))
    for group in np.flatnonzero(counts) if sums.shape[1] >= TRAITS else ():
        motion = sums[group, TRAITS * _main_sensor(triads) + 1] / counts[group]
        is_taught[STILL * (motion < STILL_BELOW) + NOISE * (group == WHITE)] = True
    return is_taught


def public_familiarity(is_taught: Array, federation: Agreement, triads: Array) -> Arrays:
    """Return sums that no sample went into. They bound one sensor's size and motion, for each kind taught."""
    size = trait_count(federation, triads)
    if size < TRAITS:  # a vector has only its size, which is about 1 once scaled
        own = {"counts": np.array([0, 2**20]), "sums": np.zeros((2, 1)), "moments": np.c_[[0, 2**20 * 0.05]]}
        return {FAMILIAR + name: array for name, array in own.items()}
    at = TRAITS * _main_sensor(triads)
    means = np.zeros((3, size))
    means[:, at + 1] = (LIVELY_MOTION if is_taught[NOISE] else STILL_MOTION, LIVELY_MOTION, STILL_MOTION)
    variances = np.full((3, size), UNBOUNDED)
    variances[:, at + 1] = 0
    variances[WHITE, at + 1] = UNBOUNDED * is_taught[NOISE]
    if len(triads) and triads[0, 3] != NO_GRAVITY:
        variances[:, at] = LEAST_SPREAD**2
    counts = 2**20 * np.array([is_taught[NOISE:].any(), True, is_taught[STILL::NOISE].any()])
    moments = means[:, :, None] * means[:, None] + variances[:, :, None] * np.eye(size)
    found = {
        "counts": counts,
        "sums": np.c_[counts] * means,
        "moments": np.c_[counts] * moments.reshape(3, -1),
    }
    return {FAMILIAR + name: array for name, array in found.items()}


def coarse_familiarity(arrays: Arrays) -> Arrays:
    """Return sums that give nearly the same Gaussians, and show neither a rare group nor a small change."""
    counts, sums, moments = (arrays[FAMILIAR + name] for name in ("counts", "sums", "moments"))
    means = sums / counts.clip(1)[:, None]
    covariances = moments / counts.clip(1)[:, None] - (means[:, :, None] * means[:, None]).reshape(
        moments.shape
    )
    means, covariances = np.rint(32 * means) / 32, np.rint(512 * covariances) / 512
    counts = np.where(counts >= LEAST_WINDOWS, 2 ** np.rint(np.log2(counts.clip(1))), 0).astype(np.int64)
    moments = covariances + (means[:, :, None] * means[:, None]).reshape(moments.shape)
    found = {"counts": counts, "sums": counts[:, None] * means, "moments": counts[:, None] * moments}
    return {FAMILIAR + name: array for name, array in found.items()} if counts.any() else {}


class Familiarity:
    """The Gaussians of a model's sums."""

    def __init__(self, arrays: Arrays, federation: Agreement, triads: Array) -> None:
        self._federation, self._triads = federation, triads
        is_used = arrays[f"{FAMILIAR}counts"] > 0
        counts, sums, moments = (arrays[FAMILIAR + name][is_used] for name in ("counts", "sums", "moments"))
        size, self.means = sums.shape[1], sums / counts[:, None]
        scatter = moments.reshape(-1, size, size) - sums[:, :, None] * self.means[:, None]
        within = scatter.sum(axis=0) / counts.sum()
        # Some people do everything more or less vigorously.
        vigour = VIGOUR_SPREAD * (np.arange(size) % TRAITS > 0)
        covariances = (scatter + PRIOR_SAMPLES * within) / (counts + PRIOR_SAMPLES)[:, None, None]
        covariances += LEAST_SPREAD**2 * np.eye(size) + np.outer(vigour, vigour)
        self.whitening = np.linalg.cholesky(np.linalg.inv(covariances))
        self.is_not_white = np.flatnonzero(is_used) != WHITE
        self.limit = LIMIT_BASE + LIMIT_EACH * size

    def is_unknown(self, samples: Array) -> Array:
        """Mark the samples that are far from every group. A white one is compared only with white ones."""
        traits, structure = _traits(samples, self._federation, self._triads)
        xp = namespace(traits)
        gaps = (traits[None] - like(traits, self.means[:, None])) @ like(traits, self.whitening)
        barred = wide(structure < WHITE_IN_USE)[None] * like(traits, FAR * self.is_not_white[:, None])
        result: Array = xp.min(xp.sum(gaps * gaps, axis=2) + barred, axis=0) > self.limit
        return result
