"""Features of a raw sensor window, for any channels and any length.

For each channel: its quantiles (posture and range), the energy in its frequency bands (vigour),
their shares (pace), and its skew (impacts). For pairs of channels: their covariance (direction of
movement), and which leads (its sense of rotation). Roots tame the heavy tails. Within a block, a
group's values for one channel or pair, all values share a unit, so dividing by the block's spread
removes the sensor's unit and keeps the block's own structure.

Stored models depend on these exact values: changed features need a new NAME.
"""

import math

import numpy as np

from common.arrays import Array
from common.models.xp import ascending, like, namespace, pick, wide

NAME = "signal-1"
QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
BAND_COUNT = 8
PAIR_REACH = 12  # pairs further apart in the channel order are skipped, so the count stays linear
LAG = 3  # steps
TINY = 1e-20
# The groups' shares of the total spread, chosen on the training sides of three data sets.
WEIGHTS = {"quantiles": 0.7, "energy": 1.0, "shares": 0.4, "skew": 0.5, "covariance": 0.5, "lead": 0.4}


def band_starts(steps: int) -> Array:
    """Return the first frequency bin of each band, not counting the constant; widths grow geometrically."""
    ends = np.unique(np.rint(np.geomspace(2, steps // 2, BAND_COUNT)).astype(np.int64))
    return np.append(0, ends[:-1])


def quantile_ranks(steps: int) -> Array:
    """Return the place of each quantile among a channel's sorted values."""
    return np.array([round(quantile * (steps - 1)) for quantile in QUANTILES])


def channel_pairs(channels: int) -> tuple[Array, Array]:
    """Return the first and the second channel of each pair that has features."""
    first, second = np.triu_indices(channels, 1)
    near = second - first <= PAIR_REACH
    return first[near], second[near]


def _band_powers(motion: Array) -> Array:
    steps = motion.shape[2]
    if isinstance(motion, np.ndarray):
        power = np.abs(np.fft.rfft(motion * np.hanning(steps), axis=2)[:, :, 1:] / steps) ** 2
        return np.asarray(np.add.reduceat(power, band_starts(steps), axis=2))
    # In an export: ONNX's own transform is inexact unless the length is a power of two.
    waves = np.fft.rfft(np.diag(np.hanning(steps)), axis=1)[:, 1:] / steps
    power = (motion @ like(motion, waves.real)) ** 2 + (motion @ like(motion, waves.imag)) ** 2
    return power @ like(motion, np.add.reduceat(np.eye(steps // 2), band_starts(steps), axis=1))


def signal_features(windows: Array) -> Array:
    """Turn (n, channels, steps) into (n, features)."""
    xp, values = namespace(windows), wide(windows)
    _, channels, steps = windows.shape
    motion = values - xp.mean(values, axis=2, keepdims=True)
    # One sort is several times faster than numpy.quantile.
    quantiles = pick(ascending(windows), quantile_ranks(steps), 2)
    bands, squares = _band_powers(motion), motion * motion
    spread = xp.sqrt(xp.mean(squares, axis=2))
    skew = xp.mean(squares * motion, axis=2) / (spread**3 + TINY)
    covariance = motion @ motion.mT / steps
    lagged = motion[:, :, LAG:] @ motion[:, :, :-LAG].mT / (steps - LAG)
    pairs = np.ravel_multi_index(channel_pairs(channels), (channels, channels))
    groups = (
        quantiles,
        bands**0.25,
        xp.sqrt(bands / (xp.sum(bands, axis=2, keepdims=True) + TINY)),
        xp.tanh(skew) * xp.sqrt(spread),  # a still sensor's skew is noise
        *(_signed_root(pick(_rows(table), pairs, 1)) for table in (covariance, lagged - lagged.mT)),
    )
    features: Array = xp.concat([xp.astype(_rows(group), xp.float32) for group in groups], axis=1)
    return features


def _rows(values: Array) -> Array:
    return values.reshape(values.shape[0], math.prod(values.shape[1:]))


def _signed_root(values: Array) -> Array:
    xp = namespace(values)
    root: Array = xp.sqrt(xp.abs(values)) * (wide(values > 0) - wide(values < 0))
    return root


def _groups(channels: int, steps: int) -> list[tuple[int, int, float]]:
    """Return each group's number of blocks, their size, and its weight."""
    bands, pairs = len(band_starts(steps)), len(channel_pairs(channels)[0])
    shapes = [
        (channels, len(QUANTILES)),
        (channels, bands),
        (channels, bands),
        (channels, 1),
        (pairs, 1),
        (pairs, 1),
    ]
    return [(*shape, weight) for shape, weight in zip(shapes, WEIGHTS.values(), strict=True)]


def feature_count(channels: int, steps: int) -> int:
    """Return the number of features of a window."""
    return sum(blocks * size for blocks, size, _ in _groups(channels, steps))


def balanced_variances(variances: Array, channels: int, steps: int) -> Array:
    """Return the squared scales that give a group's blocks equal spread, and the group its weight."""
    scales, start = [], 0
    for blocks, size, weight in _groups(channels, steps):
        spread = variances[start : start + blocks * size].reshape(blocks, size).sum(axis=1)
        scales.append(np.repeat(spread * blocks / weight**2, size))
        start += blocks * size
    return np.concatenate(scales)


def channel_mean_squares(means: Array, squared_scales: Array, channels: int, *, is_balanced: bool) -> Array:
    """Estimate each channel's mean square from the means and scales of its quantiles."""
    count = len(QUANTILES)
    squares = (
        squared_scales * (WEIGHTS["quantiles"] ** 2 / (channels * count) if is_balanced else 1) + means**2
    )
    return np.asarray(squares[: channels * count].reshape(channels, count).mean(axis=1))


def likely_sizes(units: Array, sensor_of: Array, steps: int) -> tuple[Array, Array]:
    """Return a rough size for each feature, from its channels' sizes; and number those that are alike."""
    first, second = channel_pairs(len(units))
    roots, of_pairs = np.sqrt(units), np.sqrt(units[first] * units[second])
    sizes = (1.2 * units, 0.35 * roots, np.full(len(units), 0.4), 0.3 * roots, 0.4 * of_pairs, 0.3 * of_pairs)
    kinds = (*[sensor_of] * 4, *[0 * first] * 2)
    widths = [size for _, size, _ in _groups(len(units), steps)]
    pools = [
        np.repeat(6 * kind + group, width)
        for group, (kind, width) in enumerate(zip(kinds, widths, strict=True))
    ]
    each = [np.repeat(size, width) for size, width in zip(sizes, widths, strict=True)]
    return np.concatenate(each), np.unique(np.concatenate(pools), return_inverse=True)[1]
