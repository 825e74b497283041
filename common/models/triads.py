"""Which channels are the three axes of one sensor."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher

import numpy as np

from common.arrays import Array
from common.errors import FedsenseError
from common.names import fold, listing
from common.sensors import may_feel_gravity, sensors
from common.settings import Settings

NO_GRAVITY = -1
ATTITUDE = re.compile(r"roll|pitch|yaw|azimuth|heading|attitude|orientation|euler|quat|^q[wxyz0-3]$")


def find_triads(channels: Sequence[str], settings: Settings) -> Array:
    """Return a row for each triad: its three channels, and the row of the triad that shows it gravity."""
    named = _as_named(channels, settings.triads) if settings.triads else sensors(channels)
    found = {name: group for name, group in named.items() if len(group) == 3 and not ATTITUDE.search(name)}
    names = list(found)
    with_gravity = [name for name in names if may_feel_gravity(name)] or names[: bool(settings.triads)]
    if settings.orientation == "any" and not with_gravity:
        raise FedsenseError(
            "orientation=any needs the three axes of an accelerometer that feels gravity, and finds none by "
            f"name among: {listing(channels, 12)}. Name each sensor's axes, that one's first: "
            "triads=acc_x,acc_y,acc_z,gyro_x,gyro_y,gyro_z"
        )

    def gravity_for(name: str) -> int:
        """With several units, such as hand_acc and ankle_acc, a sensor's own has the most alike name."""
        alike = [SequenceMatcher(None, name, other).ratio() for other in with_gravity]
        return names.index(with_gravity[int(np.argmax(alike))]) if alike else NO_GRAVITY

    return np.array([[*found[name], gravity_for(name)] for name in names], np.int64).reshape(-1, 4)


def _as_named(channels: Sequence[str], named: Sequence[str]) -> dict[str, list[int]]:
    places = {fold(name): place for place, name in enumerate(channels)}
    if strangers := [name for name in named if fold(name) not in places]:
        raise FedsenseError(
            f"triads names {listing(strangers)}, but the channels are: {listing(channels, 20)}."
        )
    if len(named) % 3 or len(set(map(fold, named))) < len(named):
        raise FedsenseError("triads must name three channels for each sensor, and each channel once.")
    return {
        next(iter(sensors(named[at : at + 1]))) + f" {at}": [places[fold(n)] for n in named[at : at + 3]]
        for at in range(0, len(named), 3)
    }


def loose_channels(triads: Array, count: int) -> list[int]:
    """Return the channels that are in no triad."""
    return [channel for channel in range(count) if channel not in triads[:, :3]]
