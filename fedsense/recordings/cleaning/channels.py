"""Naming the channels of several sensors, and finding those that the user asks for."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from common import limits
from common.errors import FedsenseError, did_you_mean
from common.names import fold, listing, natural_key
from common.sensors import AS_RECORDED
from fedsense.recordings import units
from fedsense.recordings.axes import Meaning, meanings, terms_for
from fedsense.recordings.cleaning.resampling import MAX_UPSAMPLING
from fedsense.recordings.column_names import name_words
from fedsense.recordings.layout.sensor_names import measures_motion
from fedsense.recordings.units import Gauge


@dataclass(frozen=True)
class Sensor:
    """One sensor of a recording. `prefix` is what its logger puts before each column's name."""

    name: str | None
    columns: tuple[str, ...]
    rate: float
    prefix: str = ""
    gauges: tuple[Gauge, ...] = ()  # one for each column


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


class ChannelPart(NamedTuple):
    """A sensor's column, times a factor. A channel is one such part, or the sum of two."""

    sensor: int
    column: int
    factor: float
    gauge: Gauge
    change: str  # in words, or empty


def _own_axis(gauge: Gauge) -> Meaning | None:
    """A bare x is an accelerometer's only if it feels gravity."""
    if gauge.meaning and (gauge.meaning.kind or gauge.has_gravity):
        return gauge.meaning.with_gravity(gauge.has_gravity is not False)
    return None


def locate(
    channels: Sequence[str],
    sensors: Sequence[Sensor],
    wanted_units: Sequence[str],
    known: Mapping[Meaning, str],
    owner: str,
    columns: Sequence[str] = (),
) -> list[list[ChannelPart]]:
    """Return each channel's parts: by its name, or else by its meaning.

    `known` has the units that the device's other files show, and `columns` all of the files', for a message.
    """
    places = [(number, at) for number, sensor in enumerate(sensors) for at in range(len(sensor.columns))]
    gauges = units.completed([gauge for sensor in sensors for gauge in sensor.gauges], known)
    axes, wants_gravity = [_own_axis(gauge) for gauge in gauges], units.NO_GRAVITY not in wanted_units
    minds_gravity = units.WITH_GRAVITY in wanted_units or not wants_gravity
    exact = [[places.index(place) for place in places_of(name, sensors)] for name in channels]
    found, taken = [], {named[0] for named in exact if len(named) == 1}
    for name, meaning, named in zip(channels, meanings(channels), exact, strict=True):
        terms = [(named[0], 1)] if len(named) == 1 else []
        is_plain = meaning and meaning.kind in ("acc", "") and not meaning.place
        is_other = (
            terms and is_plain and minds_gravity and gauges[named[0]].has_gravity is (not wants_gravity)
        )
        if meaning and (is_other or not terms):
            terms = terms_for(meaning.with_gravity(wants_gravity), axes)
            if len(terms) == 1 and terms[0][0] in taken and not is_other:
                terms = []
            taken.update(at for at, _ in terms if len(terms) == 1)
        if not terms:
            is_other = is_other or (
                is_plain and any(gauge.has_gravity is (not wants_gravity) for gauge in gauges)
            )
            raise (
                _other_gravity(owner, wants_gravity)
                if is_other
                else _no_channel(name, sensors, owner, columns)
            )
        parts = []
        for at, sign in terms:
            (number, column), (factor, target) = places[at], units.conversion(gauges[at].unit, wanted_units)
            own_sign = 1 if AS_RECORDED in wanted_units else gauges[at].sign
            changes = {
                f"from {gauges[at].unit} to {target}": target,
                "to the usual sign": own_sign < 0,
                f"with gravity {'added' if wants_gravity else 'taken off'}": len(terms) > 1,
            }
            change = ", ".join(text for text, is_made in changes.items() if is_made)
            parts.append(ChannelPart(number, column, factor * sign * own_sign, gauges[at], change))
        found.append(parts)
    return found


def units_after(parts: Sequence[Sequence[ChannelPart]]) -> tuple[str, ...]:
    """Return the units that some channels have when no others are asked for."""
    return units.units_of(
        [each[0].gauge for each in parts if len(each) == 1]
        + [
            Gauge(Meaning("acc", "", "x"), each[0].gauge.unit, each[1].factor * each[0].factor > 0)
            for each in parts
            if len(each) > 1
        ]
    )


def _other_gravity(owner: str, wants_gravity: bool) -> FedsenseError:
    own, others = ("lacks", "has") if wants_gravity else ("includes", "lacks")
    return FedsenseError(
        f"{owner}: its acceleration {own} gravity, and the training data's {others} it. Record the Gravity "
        "sensor too, and give the folder or the archive that holds both."
    )


def _no_channel(name: str, sensors: Sequence[Sensor], owner: str, columns: Sequence[str]) -> FedsenseError:
    if len(places := places_of(name, sensors)) > 1:
        names = [f"{sensors[number].name}_{sensors[number].columns[place]}" for number, place in places]
        return FedsenseError(
            f"{owner} has several sensors with a channel '{name}'. In channels, say which: {listing(names)}."
        )
    own = [f"{s.name}_{c}" for s in sensors for c in s.columns if len(sensors) > 1]
    own = own or list(filter(None, columns))
    hint = did_you_mean(name, map(fold, own))
    if any(fold(name).endswith(f"_{fold(column)}") for column in columns):
        hint = " If each sensor has its own file, give their folder."
    return FedsenseError(f"{owner} has no channel '{name}'.{hint} Its columns are: {listing(own, 16)}.")
