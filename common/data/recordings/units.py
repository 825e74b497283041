"""Noticing a recording in other units."""

import re
from collections.abc import Sequence

import numpy as np

from common.arrays import Array
from common.names import fold

STANDARD_GRAVITY = 9.81
# An accelerometer's mean magnitude, in g, from lying still to running.
USUAL_MAGNITUDE = (0.8, 2.0)


def sensors(channels: Sequence[str]) -> dict[str, list[int]]:
    """Group channels such as acc_x, acc_y and acc_z into one sensor, by their names without the axis."""
    groups: dict[str, list[int]] = {}
    for number, name in enumerate(channels):
        stem = re.sub(r"[\W_]*[xyz](?=$|[\W_])|^[xyz][\W_]+", "", fold(name), count=1)
        groups.setdefault(stem or "x, y, z", []).append(number)
    return groups


def magnitude_sums(values: Array, groups: dict[str, list[int]]) -> Array:
    """Return the sum over rows of each sensor's magnitude."""
    return np.array(
        [np.linalg.norm(values[:, group], axis=1).sum(dtype=np.float64) for group in groups.values()]
    )


def acceleration_unit(magnitudes: dict[str, float]) -> str | None:
    """Return 'g' or 'm/s²' if an accelerometer's mean magnitude shows gravity in that unit."""
    for stem, magnitude in magnitudes.items():
        if re.search(r"acc|grav|^a\b|^x, y, z$", stem) and not re.search(r"user|lin|body", stem):
            for unit, size in (("g", 1), ("m/s²", STANDARD_GRAVITY)):
                if USUAL_MAGNITUDE[0] <= magnitude / size <= USUAL_MAGNITUDE[1]:
                    return unit
    return None
