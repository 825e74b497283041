"""Features of a raw sensor window, for any channels and any length.

For each channel: its quantiles (posture and range), the energy in its frequency bands (vigour),
their shares (pace), and its skew (impacts). For pairs of channels: their covariance (direction of
movement), and which leads (its sense of rotation). Roots tame the heavy tails. Within a block, a
group's values for one channel or pair, all values share a unit, so dividing by the block's spread
removes the sensor's unit and keeps the block's own structure.

Stored models depend on these exact values: changed features need a new NAME.
"""

import numpy as np

from common.arrays import Array

NAME = "signal-1"
QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
BAND_COUNT = 8
PAIR_REACH = 12  # pairs further apart in the channel order are skipped, so the count stays linear
LAG = 3  # steps
TINY = 1e-20
# The groups' shares of the total spread, chosen on the training sides of three data sets.
WEIGHTS = {"quantiles": 0.7, "energy": 1.0, "shares": 0.4, "skew": 0.5, "covariance": 0.5, "lead": 0.4}


def _band_starts(steps: int) -> Array:
    """Return the first frequency bin of each band, not counting the constant; widths grow geometrically."""
    ends = np.unique(np.rint(np.geomspace(2, steps // 2, BAND_COUNT)).astype(np.int64))
    return np.append(0, ends[:-1])


def _pairs(channels: int) -> tuple[Array, Array]:
    first, second = np.triu_indices(channels, 1)
    near = second - first <= PAIR_REACH
    return first[near], second[near]


def signal_features(windows: Array) -> Array:
    """Turn (n, channels, steps) into (n, features)."""
    count, channels, steps = windows.shape
    values = windows.astype(np.float64)
    motion = values - values.mean(axis=2, keepdims=True)
    # One sort is several times faster than numpy.quantile.
    ranks = np.rint(np.array(QUANTILES) * (steps - 1)).astype(np.int64)
    quantiles = np.sort(windows, axis=2)[:, :, ranks]
    power = np.abs(np.fft.rfft(motion * np.hanning(steps), axis=2)[:, :, 1:] / steps) ** 2
    bands = np.add.reduceat(power, _band_starts(steps), axis=2)
    squares = motion * motion
    spread = np.sqrt(squares.mean(axis=2))
    skew = (squares * motion).mean(axis=2) / (spread**3 + TINY)
    covariance = motion @ motion.transpose(0, 2, 1) / steps
    lagged = motion[:, :, LAG:] @ motion[:, :, :-LAG].transpose(0, 2, 1) / (steps - LAG)
    pairs = _pairs(channels)
    groups = (
        quantiles,
        bands**0.25,
        np.sqrt(bands / (bands.sum(axis=2, keepdims=True) + TINY)),
        np.tanh(skew) * np.sqrt(spread),  # a still sensor's skew is noise
        _signed_root(covariance[:, *pairs]),
        _signed_root((lagged - lagged.transpose(0, 2, 1))[:, *pairs]),
    )
    return np.hstack([group.reshape(count, np.prod(group.shape[1:])) for group in groups], dtype=np.float32)


def _signed_root(values: Array) -> Array:
    return np.asarray(np.sign(values) * np.sqrt(np.abs(values)))


def _groups(channels: int, steps: int) -> list[tuple[int, int, float]]:
    """Return each group's number of blocks, their size, and its weight."""
    bands, pairs = len(_band_starts(steps)), len(_pairs(channels)[0])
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
