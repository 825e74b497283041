"""Noticing that a recording is in another unit than the model's training data."""

from collections.abc import Iterable, Iterator

import numpy as np

from common import sensors as units
from common.arrays import Array
from common.device_data import Times
from common.store.model_file import StoredModel
from fedsense.methods.scaling import channel_mean_squares
from fedsense.recordings.notes import warn
from fedsense.recordings.units import ACCELERATION

# Gravity keeps an accelerometer's magnitude within this factor, and its units are 9.8 or more apart.
GRAVITY_RATIO = 3.5
# Other sensors may be still or lively, so only far too much shows: degrees for radians are 57 times.
OTHER_RATIO = 15
OTHER_UNIT = "Convert it to the model's unit, or the answers mean little."
GRAVITY_SIZES = {unit: units.STANDARD_GRAVITY / size for unit, size in ACCELERATION.items()}


def _unit(size: float) -> str | None:
    low, high = units.USUAL_MAGNITUDE
    return next((unit for unit, gravity in GRAVITY_SIZES.items() if low <= size / gravity <= high), None)


def model_units(stored: StoredModel) -> tuple[str, ...]:
    """Return the units that a model takes. Where its run recorded none, its scaling may show gravity's."""
    stated, squares = stored.settings.units, channel_mean_squares(stored.federation, stored.settings)
    if squares is None or set(stated) - {units.AS_RECORDED}:
        return stated
    groups = units.sensors(stored.federation.layout.channels).items()
    pulls = [group for name, group in groups if len(group) == 3 and units.may_feel_gravity(name)]
    shown = {_unit(float(np.sqrt(squares[group].sum()))) for group in pulls}
    return (*stated, *filter(None, shown)) if len(shown) == 1 else stated


class UnitWatch:
    """Warns once for each sensor."""

    def __init__(self, stored: StoredModel, name: str) -> None:
        self._name = name
        squares = channel_mean_squares(stored.federation, stored.settings)
        self._watched = {
            sensor: (group, float(np.sqrt(squares[group].sum())))
            for sensor, group in units.sensors(stored.federation.layout.channels).items()
            if squares is not None and squares[group].any()
        }

    def watching(self, batches: Iterable[tuple[Array, Times]]) -> Iterator[tuple[Array, Times]]:
        for windows, times in batches:
            self._look_at(windows)
            yield windows, times

    def _look_at(self, windows: Array) -> None:
        for sensor, (group, usual) in list(self._watched.items()):
            size = float(
                np.median(np.sqrt(np.square(windows[:, group], dtype=np.float64).mean(axis=2).sum(axis=1)))
            )
            ratio, own, trained = size / usual, _unit(size), _unit(usual)
            shows_gravity = len(group) == 3 and units.may_feel_gravity(sensor) and trained
            if shows_gravity and own and not 1 / GRAVITY_RATIO < ratio < GRAVITY_RATIO:
                cause = f"seems to be in {own}, and the model was trained on {trained}"
            elif ratio > (2 * GRAVITY_RATIO if shows_gravity else OTHER_RATIO):
                cause = (
                    f"is {ratio:.0f} times as large as in the training data, as if it were in another unit"
                )
            else:
                continue
            del self._watched[sensor]
            warn(f"{self._name}: '{sensor}' {cause}. {OTHER_UNIT}")
