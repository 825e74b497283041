"""The features of the pooled head, which need no training.

The channels are scaled, and each triad's magnitude joins them. Then come three groups: the window features;
random convolutions of MiniRocket's form (Dempster, Schmidt and Webb, 2021), each giving its mean size and how
often it passes a threshold; and random soft thresholds on the channels' levels and vigour, with which a
linear head can tell postures apart.

Stored models depend on these exact values: changed features need a new NAME.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from common.agreement import Agreement, Layout
from common.arrays import Array, unit_rows
from common.models import signal_features
from common.models.xp import lengths, like, namespace, pick
from common.randomness import bit_stream

NAME = "fixed-1"
# At most 1,400 in all, so that their second moments are under 4 MB.
MOST_WINDOW_FEATURES, KERNELS, THRESHOLDS = 500, 300, 300
DILATIONS, TAPS, POSITIONS = 6, 9, 64
CACHED_WINDOWS = 64  # whose convolutions stay in the processor's cache


def _uniform(purpose: str, *shape: int) -> Array:
    """Draw from the raw bit stream, which NumPy keeps stable where its distributions may change."""
    return np.asarray((bit_stream(0, purpose).random_raw(shape) >> np.uint64(11)) / 2**53)


def _bell(purpose: str, *shape: int) -> Array:
    return np.asarray(2 * _uniform(purpose, 3, *shape).sum(axis=0) - 3)


def _some_of(purpose: str, rows: int, among: int, least: int = 1) -> Array:
    """Mark from `least` to three places in each row."""
    ranks = _uniform(purpose, rows, among).argsort(axis=1).argsort(axis=1)
    return np.asarray(ranks < least + (_uniform(f"{purpose} count", rows, 1) * (4 - least)).astype(int))


class Kernels(NamedTuple):
    """Each convolution's taps, signs of the channels, and threshold. Each of the `groups` has a dilation."""

    taps: Array
    mixes: Array
    thresholds: Array
    dilations: Array
    groups: list[Array]
    centres: Array  # the steps at which they are applied


def kernels(channels: int, steps: int) -> Kernels:
    """Return the convolutions for windows of this shape."""
    dilations = np.unique(np.rint(np.geomspace(1, max((steps - 1) // 8, 1), DILATIONS)).astype(int))
    return Kernels(
        3.0 * _some_of("taps", KERNELS, TAPS, least=3) - 1,
        _some_of("mixes", KERNELS, channels) * np.sign(_bell("signs", KERNELS, channels)),
        2 ** (-6 * _uniform("thresholds", KERNELS)) * np.sign(_bell("sides", KERNELS)),
        dilations,
        np.array_split(np.arange(KERNELS), len(dilations)),
        np.unique(np.rint(np.linspace(0, steps - 1, POSITIONS)).astype(int)),
    )


@lru_cache(maxsize=2)
def _as_products(channels: int, steps: int) -> list[tuple[Array, Array, Array]]:
    """Return for each dilation the steps that it reads, (kernels, taps * channels) weights and thresholds."""
    taps, mixes, thresholds, dilations, groups, centres = kernels(channels, steps)
    weights = unit_rows((taps[:, :, None] * mixes[:, None]).reshape(KERNELS, -1))
    offsets = np.arange(TAPS) - TAPS // 2
    return [
        (
            (centres[:, None] + dilation * offsets).clip(0, steps - 1).ravel(),
            weights[own],
            thresholds[own, None],
        )
        for dilation, own in zip(dilations, groups, strict=True)
    ]


@lru_cache(maxsize=2)
def soft_thresholds(inputs: int) -> tuple[Array, Array]:
    """Return their (inputs, thresholds) weights, and their offsets."""
    weights = unit_rows(_some_of("inputs", THRESHOLDS, inputs) * _bell("weights", THRESHOLDS, inputs))
    return 2 * weights.T, 1.4 * _bell("offsets", THRESHOLDS)


@lru_cache(maxsize=2)
def kept_features(count: int) -> Array:
    """Return which of so many window features are used."""
    return np.sort(_uniform("kept", count).argsort()[:MOST_WINDOW_FEATURES])


def feature_count(layout: Layout, triads: Array) -> int:
    """Return the number of features of a window, or of a vector, which is only scaled."""
    if layout.kind == "vectors":
        return layout.shape[0]
    own = signal_features.feature_count(layout.shape[0] + len(triads), layout.shape[1])
    return min(own, MOST_WINDOW_FEATURES) + 2 * KERNELS + THRESHOLDS


def row_scaling(federation: Agreement, triads: Array) -> tuple[Array, Array]:
    """Return the means and the scales of the channels, and then of the triads' magnitudes."""
    mean, scale, axes = federation.mean, federation.scale, triads[:, :3]
    variances = np.square(scale[axes], dtype=np.float64)
    means = np.append(mean, np.sqrt((variances + np.square(mean[axes], dtype=np.float64)).sum(axis=1)))
    return means, np.append(scale, np.sqrt(variances.mean(axis=1)))


def _scaled(windows: Array, federation: Agreement, triads: Array) -> Array:
    (means, scales), axes = row_scaling(federation, triads), triads[:, :3]
    joined = namespace(windows).concat([windows, *(lengths(pick(windows, a, 1), 1) for a in axes)], axis=1)
    result: Array = (joined - like(windows, means[:, None])) / like(windows, scales[:, None])
    return result


def _log_spread(values: Array) -> Array:
    xp = namespace(values)
    motion = values - xp.mean(values, axis=2, keepdims=True)
    result: Array = xp.log(xp.sqrt(xp.mean(motion * motion, axis=2)) + 0.003)
    return result


def _pooled(output: Array, thresholds: Array) -> tuple[Array, Array]:
    """Return the mean size of some convolutions, and how often each is over its threshold."""
    if isinstance(output, np.ndarray):  # the same, with less memory to pass through
        bounds = np.ascontiguousarray(np.broadcast_to(thresholds, output.shape[1:]))
        counts = np.add.reduce((output > bounds).view(np.uint8), axis=0, dtype=np.uint8)
        return np.abs(output, out=output).mean(axis=0), counts.astype(output.dtype) / len(output)
    xp = namespace(output)
    return xp.mean(xp.abs(output), axis=0), xp.mean(xp.astype(output > thresholds, output.dtype), axis=0)


def fixed_features(samples: Array, federation: Agreement, triads: Array) -> Array:
    """Turn float32 windows or vectors into (n, features)."""
    xp = namespace(samples)
    if federation.layout.kind == "vectors":
        scaled: Array = xp.astype(federation.scaled(samples), xp.float32)
        return scaled
    if isinstance(samples, np.ndarray) and len(samples) > CACHED_WINDOWS:
        pieces = np.array_split(samples, -(-len(samples) // CACHED_WINDOWS))
        return np.concatenate([fixed_features(piece, federation, triads) for piece in pieces])
    signal = _scaled(samples, federation, triads)
    _, channels, steps = signal.shape
    own = signal_features.signal_features(signal)
    parts = [pick(own, kept_features(own.shape[1]), 1)]

    # With the windows last, every copy and every sum runs along them.
    by_step = xp.reshape(xp.permute_dims(signal, (2, 1, 0)), (steps, -1))
    for reads, weights, thresholds in _as_products(channels, steps):
        patches = xp.reshape(pick(by_step, reads, 0), (len(reads) // TAPS, TAPS * channels, -1))
        output = like(signal, weights) @ patches
        sizes, shares = _pooled(output, like(signal, thresholds))
        parts += [xp.log(sizes.mT + 1e-3) / 3 + 1, shares.mT]

    vigour, roughness = _log_spread(signal), _log_spread(signal[:, :, 1:] - signal[:, :, :-1])
    traits = xp.concat([xp.mean(signal, axis=2), vigour / 1.5 + 1, 2 * (roughness - vigour + 1)], axis=1)
    weights, offsets = soft_thresholds(3 * channels)
    result: Array = xp.concat(
        [*parts, xp.tanh(traits @ like(signal, weights) + like(signal, offsets))], axis=1
    )
    return result
