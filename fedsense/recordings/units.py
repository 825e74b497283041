"""The units of acceleration and of rotation: which a column is in, and which a run converts to."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from common.arrays import Array
from common.sensors import STANDARD_GRAVITY
from fedsense.recordings.axes import ACCELERATIONS, Meaning

G = STANDARD_GRAVITY
ACCELERATION = {"g": G, "m/s2": 1.0, "mg": G / 1000, "g/64": G / 64}
ROTATION = {"rad/s": 1.0, "deg/s": math.pi / 180}
WITH_GRAVITY, NO_GRAVITY = "with-gravity", "no-gravity"
CHOICES = (ACCELERATION, ROTATION, (WITH_GRAVITY, NO_GRAVITY))
SPELLINGS = {
    "m/s2": r"m ?[/_] ?\(?s(ec)?(\^?2|²|/s)|(?<![a-z])(m[ _]?s\^?-?2|mps2|mss)(?![a-z])",
    "mg": r"(?<![a-z])mg(?![a-z])",
    "g": r"[(\[]g[)\]]|[ _]g$|^g$",
    "deg/s": r"(deg\w*?|°) ?[/_]? ?s(ec)?(?![a-z])|(?<![a-z])dps",
    "rad/s": r"rad(ians?)? ?[/_]? ?s(ec)?(?![a-z])",
}
PULL_SECONDS, PULL_RANGE, STEADY_SHARE = 2, (0.5, 1.6), 0.4
LIVELY = 0.15  # an accelerometer's deviation, as a share of gravity
# No gyroscope reaches the first in rad/s. In deg/s, lively motion is far above the second.
BEYOND_RADIANS, SMALL_FOR_DEGREES = 40, 15


@dataclass(frozen=True)
class Gauge:
    """What is known of a column. `has_gravity` is None unless the values or the logger tell."""

    meaning: Meaning | None = None
    unit: str | None = None
    has_gravity: bool | None = None
    sign: int = 1
    is_lively: bool = False
    peak: float = 0.0


def stated_unit(text: str, choices: Iterable[str]) -> str | None:
    """Return the unit that a column's name, or the cell under it, gives."""
    return next((u for u in choices if u in SPELLINGS and re.search(SPELLINGS[u], text.casefold())), None)


def unit_of_pull(size: float) -> str | None:
    """Return the unit in which a size is about that of gravity."""
    return next(
        (u for u, one in ACCELERATION.items() if PULL_RANGE[0] <= size * one / G <= PULL_RANGE[1]), None
    )


def _pull(values: Array, rate: float) -> tuple[float, float]:
    """Return the size of three axes' mean if it is a steady pull, and else 0; and the share that sways."""
    values = values[~np.isnan(values).any(axis=1) & values.any(axis=1)]
    if not (length := min(len(values), max(int(PULL_SECONDS * rate), 8))):
        return 0, 0
    parts = values[: len(values) // length * length].reshape(-1, length, 3).astype(np.float64)
    pulls, sizes = (
        np.linalg.norm(parts.mean(axis=1), axis=1),
        np.sqrt(np.square(parts).sum(axis=2).mean(axis=1)),
    )
    pull, sway = np.sort(pulls)[len(pulls) // 2], np.sqrt(np.maximum(sizes**2 - pulls**2, 0)).max()
    return (float(pull), float(sway / pull)) if (pulls > STEADY_SHARE * sizes).mean() >= 0.5 else (0, 0)


def gauges_of(
    meanings: Sequence[Meaning | None],
    texts: Sequence[Sequence[str]],
    values: Array,
    rate: float,
    usual: Sequence[str],
    *,
    lacks_gravity: bool,
    is_inverted: bool,
) -> tuple[Gauge, ...]:
    """Judge each column by its `texts`, its logger's `usual` units, and its first values."""
    triads: dict[tuple[str, str], list[int]] = {}
    for at, meaning in enumerate(meanings):
        if meaning:
            triads.setdefault(meaning[:2], []).append(at)
    gauges = [Gauge(meaning) for meaning in meanings]
    for (kind, place), group in triads.items():
        units = ROTATION if kind == "gyro" else ACCELERATION if kind in (*ACCELERATIONS, "") else {}
        unit = next(filter(None, (stated_unit(text, units) for text in texts[group[0]])), None)
        unit = unit or next((each for each in usual if each in units and kind and not place), None)
        found = Gauge(unit=unit)
        if kind == "gyro":
            found = replace(
                found,
                peak=float(np.quantile(abs(np.nan_to_num(values[:, group])), 0.99)) if len(values) else 0,
            )
        elif units and kind != "linear" and len(group) == 3:
            pull, sway = _pull(values[:, group], rate)
            # A moment's lean must not overrule what is stated.
            if (shown := unit_of_pull(pull)) and (
                shown == unit or not unit or len(values) >= PULL_SECONDS * rate
            ):
                found = Gauge(unit=shown, has_gravity=True, is_lively=sway > LIVELY)
        if lacks_gravity and (kind, place) == ("acc", "") and not found.has_gravity:
            found = replace(found, has_gravity=False)
        sign = -1 if is_inverted and kind in ACCELERATIONS and not place else 1
        for at in group:
            gauges[at] = replace(found, meaning=meanings[at], sign=sign)
    return tuple(gauges)


def completed(gauges: Sequence[Gauge], known: Mapping[Meaning, str]) -> list[Gauge]:
    """Give a recording's columns the units that its other sensors show, or the device's other files."""
    is_lively = any(each.is_lively for each in gauges)
    pulled = {each.unit for each in gauges if each.has_gravity}

    def unit(gauge: Gauge) -> str | None:
        if gauge.unit or not gauge.meaning:
            return gauge.unit
        if gauge.meaning.kind == "gyro":
            if gauge.peak > BEYOND_RADIANS or known.get(gauge.meaning) == "deg/s":
                return "deg/s"
            if is_lively and 0.2 < gauge.peak < SMALL_FOR_DEGREES:
                return "rad/s"
        is_part = gauge.meaning.kind == "linear" and len(pulled) == 1
        return next(iter(pulled)) if is_part else known.get(gauge.meaning)

    return [replace(gauge, unit=unit(gauge)) for gauge in gauges]


def units_of(gauges: Sequence[Gauge]) -> tuple[str, ...]:
    """Return some columns' units, as the setting words them."""
    words = [each.unit for each in gauges if each.unit]
    plain = [
        each.has_gravity for each in gauges if each.meaning and each.meaning[:2] in (("acc", ""), ("", ""))
    ]
    return commonest_units([words, [WITH_GRAVITY] * (True in plain) + [NO_GRAVITY] * (False in plain)])


def commonest_units(each: Iterable[Iterable[str]]) -> tuple[str, ...]:
    """Return the commonest unit of each kind. Gravity can be added, so it is kept if any has it."""
    votes = Counter(word for words in each for word in words)
    votes[NO_GRAVITY] *= not votes[WITH_GRAVITY]
    return tuple(best for choices in CHOICES if votes[best := max(choices, key=votes.__getitem__)])


def differ(own: Sequence[str], wanted: Sequence[str]) -> bool:
    """Return whether data in some units must be converted to be in others."""
    return any(len({*own, *wanted} & {*choices}) > 1 for choices in CHOICES)


def conversion(unit: str | None, wanted: Sequence[str]) -> tuple[float, str | None]:
    """Return the factor from a unit to the wanted one of its kind, and that one if it is another."""
    for sizes in (ACCELERATION, ROTATION):
        if unit in sizes and (target := next((each for each in wanted if each in sizes), unit)) != unit:
            return sizes[unit] / sizes[target], target
    return 1.0, None
