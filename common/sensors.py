"""What channels' names and sizes say of their sensors and units."""

import re
from collections.abc import Sequence
from typing import Literal

import numpy as np

from common.arrays import Array
from common.names import fold

STANDARD_GRAVITY = 9.80665
# The words of the setting `units`.
Unit = Literal["g", "m/s2", "mg", "g/64", "rad/s", "deg/s", "with-gravity", "no-gravity", "as-recorded"]
AS_RECORDED = "as-recorded"
# An accelerometer's mean magnitude, in g, from lying still to running.
USUAL_MAGNITUDE = (0.8, 2.0)
UNNAMED = "x, y, z"
# In this order, since 'body_acc_x' and 'gravity.x' have a y that is no axis.
AXES = [re.compile(p) for p in (r"[\W_]*column\d+$", r"(^|[\W_]+)[xyz](?=$|[\W_])", r"[xyz](?=$|[\W_])")]


def sensors(channels: Sequence[str]) -> dict[str, list[int]]:
    """Group channels such as acc_x, acc_y and acc_z into one sensor, by their names without the axis."""
    groups: dict[str, list[int]] = {}
    for number, name in enumerate(channels):
        stems = (axis.sub("", fold(name), count=1).strip("_. ") for axis in AXES if axis.search(fold(name)))
        stem = next(stems, fold(name))
        groups.setdefault(stem or UNNAMED, []).append(number)
    return groups


def magnitudes(values: Array, group: list[int]) -> Array:
    """Return one sensor's magnitude in each row."""
    own = values[:, group]
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", own, own)))


def may_feel_gravity(sensor: str) -> bool:
    """Return whether a sensor's name allows that it is an accelerometer with gravity left in."""
    is_accelerometer = re.search(rf"acc|grav|^a\b|^gf\b|[(\[]m?g[)\]]|^{UNNAMED}$", sensor)
    return bool(is_accelerometer and not re.search(r"user|lin|body|free", sensor))
