"""The fixed features at unit length, so that one window's part of a sum is bounded and little is wasted.

Most of their spread lies along a few directions, such as vigour, that made-up windows show as well as real
ones. So their centre and those directions cost no privacy. A stored model holds both.
"""

import numpy as np

from common.agreement import Agreement
from common.arrays import Array, Arrays
from common.device_data import MODEL_BLOCK, in_blocks
from common.models.xp import lengths, like
from common.randomness import generator
from fedsense.methods.heads import fixed_features

NAME = f"{fixed_features.NAME}+sphere"
MADE_UP_WINDOWS, AXES = 1000, 16
DAMPED_FROM = 0.02  # of the whole variance


def _made_up(federation: Agreement) -> Array:
    """Return windows of any posture, vigour and smoothness, in the data's units."""
    rng, count, (channels, steps) = generator(0, "sphere"), MADE_UP_WINDOWS, federation.layout.shape
    pace = np.fft.rfftfreq(steps)
    corners = np.exp(rng.uniform(np.log(0.02), np.log(0.3), (count, 1, 1)))
    spectra = (pace > 0) / (1 + (pace / corners) ** 2) * rng.lognormal(0, 0.7, (count, 1, len(pace)))
    motion = np.fft.irfft(spectra * np.fft.rfft(rng.normal(size=(count, channels, steps))), steps)
    vigour = np.exp(rng.uniform(np.log(0.03), np.log(1.8), (count, 1, 1))) * rng.lognormal(
        0, 0.4, (count, channels, 1)
    )
    scaled = vigour * motion / motion.std(axis=2, keepdims=True) + rng.normal(0, 0.5, (count, channels, 1))
    return np.asarray(scaled * federation.scale[:, None] + federation.mean[:, None], np.float32)


def sphere_of(federation: Agreement, triads: Array) -> Arrays:
    """Return the centre, and axes whose squared lengths say how much is taken off along each."""
    size = fixed_features.feature_count(federation.layout, triads)
    if federation.layout.kind != "windows":
        return {
            "sphere-centre": np.zeros(size, np.float32),
            "sphere-axes": np.zeros((AXES, size), np.float32),
        }
    blocks = in_blocks(_made_up(federation), most=MODEL_BLOCK)
    rows = np.concatenate([fixed_features.fixed_features(block, federation, triads) for block in blocks])
    centred = (rows - rows.mean(axis=0)).astype(np.float64)
    spreads, mixes = np.linalg.eigh(centred @ centred.T)
    cuts = 1 - (1 + spreads[-AXES:] / spreads.sum() / DAMPED_FROM) ** -0.5
    axes = (mixes[:, -AXES:] * np.sqrt(cuts / spreads[-AXES:])).T @ centred
    return {"sphere-centre": rows.mean(axis=0), "sphere-axes": axes.astype(np.float32)}


def on_sphere(features: Array, arrays: Arrays) -> Array:
    """Turn (n, features) fixed features into rows of length 1."""
    centred, axes = features - like(features, arrays["sphere-centre"]), arrays["sphere-axes"]
    damped = centred - centred @ like(features, axes.T) @ like(features, axes)
    result: Array = damped / (lengths(damped) + 1e-30)
    return result
