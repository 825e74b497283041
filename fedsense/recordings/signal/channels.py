"""Naming the channels of several sensors, and finding those that the user asks for."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from common import limits
from common.errors import FedsenseError, did_you_mean
from common.names import fold, listing, natural_key
from fedsense.recordings.column_names import name_words
from fedsense.recordings.layout.sensor_names import measures_motion
from fedsense.recordings.signal.resampling import MAX_UPSAMPLING


@dataclass(frozen=True)
class Sensor:
    """One sensor of a recording. `prefix` is what its logger puts before each column's name."""

    name: str | None
    columns: tuple[str, ...]
    rate: float
    prefix: str = ""


def leader(sensors: Sequence[Sensor]) -> int:
    """Return the sensor at whose times the others are read: the fastest of those that measure motion."""
    return max(
        range(len(sensors)),
        key=lambda at: (
            measures_motion(sensors[at].name or ""),
            sensors[at].rate,
            "acc" in fold(sensors[at].name or ""),
            -at,
        ),
    )


def is_too_slow(sensor: Sensor, sensors: Sequence[Sensor]) -> bool:
    """Return whether a sensor would add more gaps than signal."""
    return MAX_UPSAMPLING * sensor.rate < sensors[leader(sensors)].rate


def default_channels(sensors: Sequence[Sensor], owner: str) -> tuple[str, ...]:
    """Return a recording's channels, with their sensors' names in front if they need them."""
    usable = [sensor for sensor in sensors if not is_too_slow(sensor, sensors)]
    counts = Counter(fold(column) for sensor in sensors for column in sensor.columns)
    is_bare = any(name_words(column)[:1] in (("x",), ("y",), ("z",)) for column in counts)
    needs_sensor = len(sensors) > 1 and (is_bare or max(counts.values()) > 1)
    names = [f"{s.name}_{column}" if needs_sensor else column for s in usable for column in s.columns]
    if len(names) > limits.MAX_CHANNELS:
        raise FedsenseError(
            f"{owner} has {len(names)} channels, and the limit is {limits.MAX_CHANNELS}. List the ones to "
            "use, as in channels=x,y,z"
        )
    if any(len(name) > limits.MAX_NAME_LENGTH for name in names):
        raise FedsenseError(
            f"{owner} has a column name of over {limits.MAX_NAME_LENGTH} characters, the limit."
        )
    return tuple(sorted(names, key=lambda name: natural_key(name)[0]))


def places_of(name: str, sensors: Sequence[Sensor]) -> list[tuple[int, int]]:
    """Return each (sensor, column) that a channel's name may mean."""
    return [
        (number, place)
        for number, sensor in enumerate(sensors)
        for place, column in enumerate(sensor.columns)
        if fold(name) in (fold(column), fold(sensor.prefix + column), fold(f"{sensor.name}_{column}"))
    ]


def for_each_sensor(channels: Sequence[str], sensors: Sequence[Sensor]) -> tuple[str, ...]:
    """Return the channels that the user lists. A column that several sensors have means each of them."""
    shared = [place for name in channels if len(places := places_of(name, sensors)) > 1 for place in places]
    names = [f"{sensors[number].name}_{sensors[number].columns[column]}" for number, column in shared]
    others = [name for name in channels if len(places_of(name, sensors)) <= 1]
    return (*sorted(names, key=lambda name: natural_key(name)[0]), *others)


def locate(
    channels: Sequence[str], sensors: Sequence[Sensor], owner: str, columns: Sequence[str]
) -> list[tuple[int, int]]:
    """Return each channel's (sensor, column). `columns` are all that the files have, for the message."""
    found = []
    for name in channels:
        places = places_of(name, sensors)
        if len(places) > 1:
            names = [f"{sensors[number].name}_{sensors[number].columns[place]}" for number, place in places]
            raise FedsenseError(
                f"{owner} has several sensors with a channel '{name}'. In channels, say which: "
                f"{listing(names)}."
            )
        if not places:
            own = [f"{s.name}_{c}" for s in sensors for c in s.columns if len(sensors) > 1] or list(
                filter(None, columns)
            )
            hint = did_you_mean(name, map(fold, own))
            if any(fold(name).endswith(f"_{fold(column)}") for column in columns):
                hint = " If each sensor has its own file, give their folder."
            raise FedsenseError(
                f"{owner} has no channel '{name}'.{hint} Its columns are: {listing(own, 16)}."
            )
        found.append(places[0])
    return found
