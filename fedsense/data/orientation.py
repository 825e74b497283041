"""orientation=any: a window as it would be whichever way its sensor is worn.

The first axis is gravity, the window's mean acceleration. The second is the main direction of the movement
across it, pointing to where that is sharper. Turning the sensor turns both, so the result stays the same.
"""

from collections.abc import Sequence

import numpy as np

from common.arrays import Array
from common.models.triads import ATTITUDE
from common.models.xp import lengths, like, namespace, pick, wide
from common.names import fold

SQUARINGS = 3
TINY = 1e-30


def _frame(acceleration: Array) -> Array:
    """Return the (n, 3, 3) rotations for (n, 3, steps) accelerations."""
    xp = namespace(acceleration)
    level = xp.mean(acceleration, axis=2, keepdims=True)
    up = level / (lengths(level, 1) + TINY)
    motion = acceleration - level
    across = motion - up * xp.sum(up * motion, axis=1, keepdims=True)
    across = across / (xp.max(lengths(across, 1), axis=2, keepdims=True) + TINY)
    # A power of the scatter matrix stands in for its leading eigenvector, which ONNX cannot compute.
    scatter = across @ xp.permute_dims(across, (0, 2, 1))
    for _ in range(SQUARINGS):
        scatter = scatter @ scatter
    sharper = xp.sum(across * lengths(across, 1) ** 2, axis=2, keepdims=True)
    forward = scatter @ (sharper + 1e-3 * across[:, :, :1])  # the second term decides for an even swing
    forward = forward / (lengths(forward, 1) + TINY)
    a, b = [1, 2, 0], [2, 0, 1]
    side = pick(up, a, 1) * pick(forward, b, 1) - pick(up, b, 1) * pick(forward, a, 1)
    frame: Array = xp.permute_dims(xp.concat([up, forward, side], axis=2), (0, 2, 1))
    return frame


def attitudes(channels: Sequence[str]) -> Array:
    """Mark the channels that are angles or quaternions."""
    return np.array([bool(ATTITUDE.search(fold(name))) for name in channels])


def upright(windows: Array, triads: Array, channels: Sequence[str]) -> Array:
    """Turn each triad into its window's own frame. Angles and quaternions, which cannot be, become 0."""
    xp, values = namespace(windows), wide(windows)
    frames = {row: _frame(pick(values, triads[row, :3], 1)) for row in set(triads[:, 3].tolist())}
    kept = values * like(values, ~attitudes(channels)[:, None])
    turned = [frames[int(triad[3])] @ pick(values, triad[:3], 1) for triad in triads]
    places = np.arange(len(channels))
    places[triads[:, :3].ravel()] = len(channels) + np.arange(3 * len(triads))
    result: Array = xp.astype(pick(xp.concat([kept, *turned], axis=1), places, 1), windows.dtype)
    return result
