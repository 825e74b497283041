"""Calibration to gravity (van Hees et al., 2014): a still accelerometer must read 1 g, however it lies."""

from typing import NamedTuple

import numpy as np

from common.arrays import Array

STILL_BELOW = 0.013  # g, as each axis's standard deviation over 10 s
REACH = 0.3  # g, on both sides of each axis
GOOD_ERROR = 0.01
LEAST_POINTS, STEPS = 10, 30


class GravityFit(NamedTuple):
    """The errors are mean distances from 1 g. Without one after, the signal is left alone."""

    gains: Array = np.ones(3)
    offsets: Array = np.zeros(3)
    error_before: float | None = None
    error_after: float | None = None

    def __str__(self) -> str:
        if self.error_before is None:
            return "not calibrated, as it was never still"
        before = f"{1000 * self.error_before:.1f} mg"
        if self.error_after is None:
            return f"not calibrated, as it lay still in too few postures; its error is {before}"
        return f"calibrated from an error of {before} to {1000 * self.error_after:.1f} mg"


def _error(points: Array) -> float:
    return float(abs(np.linalg.norm(points, axis=1) - 1).mean())


def fit_to_gravity(points: Array) -> GravityFit:
    """Find the gain and the offset for each axis that bring still means onto the unit sphere."""
    points = points[abs(np.linalg.norm(points, axis=1) - 1) < 0.5].astype(np.float64)
    if not len(points):
        return GravityFit()
    before = _error(points)
    if (
        len(points) < LEAST_POINTS
        or (points.min(axis=0) > -REACH).any()
        or (points.max(axis=0) < REACH).any()
    ):
        return GravityFit(error_before=before)
    gains = np.ones(3)
    offsets = np.zeros(3)
    for _ in range(STEPS):  # Gauss-Newton, in which a point far off the sphere counts for less
        moved = points * gains + offsets
        lengths = np.linalg.norm(moved, axis=1, keepdims=True)
        slopes = np.hstack([moved * points, moved]) / lengths
        roots = np.maximum(abs(lengths - 1), GOOD_ERROR) ** -0.5
        step = np.linalg.lstsq(slopes * roots, ((1 - lengths) * roots)[:, 0], rcond=1e-3)[0]
        gains += step[:3]
        offsets += step[3:]
    after = _error(points * gains + offsets)
    is_sound = after <= min(before, GOOD_ERROR) and abs(gains - 1).max() < 0.25 and abs(offsets).max() < 0.25
    return GravityFit(gains, offsets, before, after) if is_sound else GravityFit(error_before=before)
