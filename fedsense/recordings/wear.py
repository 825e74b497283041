"""Telling when a sensor is not worn: for an hour, no axis varies by more than 13 mg in any 10 s."""

import math

import numpy as np

from common.arrays import Array
from common.sensors import STANDARD_GRAVITY, may_feel_gravity, sensors

NOT_WORN = "not-worn"
STILL_BELOW = 0.013  # g, as each axis's standard deviation over an epoch
EPOCH_SECONDS = 10
LEAST_SECONDS = 3540  # an hour, less the epochs that are lost at its ends
SIZES_OF_G = {"m/s2": STANDARD_GRAVITY, "mg": 1000, "g/64": 64}


class Stillness:
    """Marks windows, in time order, that end an epoch in which no accelerometer moved."""

    def __init__(self, channels: tuple[str, ...], units: tuple[str, ...], hop_seconds: float) -> None:
        triads = {name: group for name, group in sensors(channels).items() if len(group) == 3}
        groups = [g for name, g in triads.items() if "acc" in name or may_feel_gravity(name)]
        self.axes = np.array(groups, np.int64).reshape(-1, 3)
        # Gravity itself shows the unit, unless it has been taken out.
        has_pull = "no-gravity" not in units and any(map(may_feel_gravity, triads))
        self.least_g = 0 if has_pull else max(SIZES_OF_G.get(unit, 1) for unit in ("g", *units))
        self.reach = max(round(EPOCH_SECONDS / hop_seconds), 1)
        self._earlier: Array | None = None

    def of(self, windows: Array) -> Array:
        """Take the next (n, channels, steps) windows."""
        if not (len(self.axes) and len(windows)):
            return np.zeros(len(windows), bool)
        values = windows[:, self.axes].astype(np.float64)
        moments = np.stack([values.mean(axis=3), np.square(values).mean(axis=3)], axis=1)
        earlier = moments[:1].repeat(self.reach, axis=0) if self._earlier is None else self._earlier
        joined = np.concatenate([earlier, moments])
        self._earlier, running = joined[-self.reach :], joined.cumsum(axis=0)
        means, squares = ((running[self.reach :] - running[: -self.reach]) / self.reach).swapaxes(0, 1)
        squared_g = np.square(means).sum(axis=2).max(axis=1).clip(self.least_g**2)
        return np.asarray((squares - np.square(means)).max(axis=(1, 2)) <= STILL_BELOW**2 * squared_g + 1e-12)


def least_windows(hop_seconds: float) -> int:
    """Return how many still windows in a row show that a sensor is not worn."""
    return math.ceil(LEAST_SECONDS / hop_seconds)


def unworn_runs(is_still: Array, hop_seconds: float) -> Array:
    """Return the (first, end) of each run of still windows that is long enough."""
    runs = np.flatnonzero(np.diff(is_still, prepend=False, append=False)).reshape(-1, 2)
    return np.asarray(runs[np.diff(runs)[:, 0] >= least_windows(hop_seconds)])


def is_worn(is_still: Array, hop_seconds: float) -> Array:
    """Mark the windows outside those runs."""
    worn = np.ones(len(is_still), bool)
    for first, end in unworn_runs(is_still, hop_seconds):
        worn[first:end] = False
    return worn
