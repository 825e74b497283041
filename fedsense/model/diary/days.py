"""One wearer's bouts as days that add up."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, tzinfo

import numpy as np

from common.arrays import Array
from fedsense.model.diary.local_time import midnight
from fedsense.recordings.files import Person
from fedsense.recordings.wear import NOT_WORN

NO_DATA = "no-data"
# Times are in seconds. A piece that `goes_on` is of the same bout as the one before, after a short hole.
BOUT = np.dtype([("start", "f8"), ("end", "f8"), ("label", "i2"), ("strange", "f4"), ("goes_on", "?")])
SLOTS = 240  # of a day's timeline
ZOOMED_BELOW = 6 * 3600  # seconds
LONGEST_PAUSE = 60  # days. Across a longer one, as after a clock's reset, the empty days are not listed.


@dataclass(frozen=True)
class LabelTotal:
    label: str
    minutes: float
    bouts: int
    longest_bout_minutes: float


@dataclass(frozen=True)
class Day:
    """A date or, if the clock gives none, a recording. `slots` has the prevailing label from tick to tick."""

    person: Person
    date: str
    totals: list[LabelTotal]
    strange_share: float
    slots: Array
    ticks: tuple[str, ...]
    is_dated: bool = True

    def is_valid(self, hours: float) -> bool:
        return round(self.hours_worn, 2) >= hours

    @property
    def hours_worn(self) -> float:
        return sum(each.minutes for each in self.totals if each.label not in (NOT_WORN, NO_DATA)) / 60


def in_order(bouts: Array, slack: float) -> tuple[Array, float]:
    """Return bouts that count no moment twice, and the seconds that did overlap.

    A hole of up to `slack` seconds does not end a bout, though it is no part of its time.
    """
    bouts = bouts[np.argsort(bouts["start"], kind="stable")]
    whole = (bouts["end"] - bouts["start"]).sum()
    bouts["start"][1:] = np.maximum(bouts["start"][1:], np.maximum.accumulate(bouts["end"])[:-1])
    bouts = bouts[bouts["end"] > bouts["start"]]
    twice = float(whole - (bouts["end"] - bouts["start"]).sum())
    holes = bouts["start"][1:] - bouts["end"][:-1]
    bouts["goes_on"][1:] = (holes <= slack) & (np.diff(bouts["label"]) == 0)
    return bouts, twice


def dated_days(person: Person, bouts: Array, labels: tuple[str, ...], zone: tzinfo) -> Iterator[Day]:
    """Yield each day from the first bout to the last. They are in order, and NO_DATA is the last label."""
    day = datetime.fromtimestamp(bouts["start"][0], zone).date()
    while (first := np.searchsorted(bouts["end"], (begin := midnight(day, zone)) + 1e-3)) < len(bouts):
        following = datetime.fromtimestamp(bouts["start"][first], zone).date()
        if (following - day).days > LONGEST_PAUSE:
            day = following
            continue
        end = midnight(day + timedelta(1), zone)
        own = bouts[first : np.searchsorted(bouts["start"], end)].copy()
        own["start"], own["end"] = own["start"].clip(begin), own["end"].clip(max=end)
        is_short = len(own) and own["end"][-1] - own["start"][0] < ZOOMED_BELOW
        shown = (own["start"][0], own["end"][-1]) if is_short else (begin, end)
        ticks = [f"{datetime.fromtimestamp(at, zone):%H:%M}" for at in np.linspace(shown[0], shown[1], 5)]
        ticks[-1] = "24:00" if shown[1] == end else ticks[-1]
        yield _day(person, day.isoformat(), _filled(own, begin, end, len(labels) - 1), labels, shown, ticks)
        day += timedelta(1)


def undated_day(person: Person, name: str, bouts: Array, labels: tuple[str, ...]) -> Day:
    """Return a recording, from its first bout to its last."""
    shown = bouts["start"][0], bouts["end"][-1]
    ticks = [
        f"{minutes:,.1f} min".replace(".0", "") for minutes in np.linspace(0, (shown[1] - shown[0]) / 60, 5)
    ]
    return replace(
        _day(person, name, _filled(bouts, *shown, len(labels) - 1), labels, shown, ticks), is_dated=False
    )


def _filled(bouts: Array, begin: float, end: float, no_data: int) -> Array:
    holes = np.zeros(len(bouts) + 1, BOUT)
    holes["start"], holes["end"], holes["label"] = (
        np.append(begin, bouts["end"]),
        np.append(bouts["start"], end),
        no_data,
    )
    return np.sort(np.concatenate([bouts, holes[holes["end"] - holes["start"] > 1e-3]]), order="start")


def _day(
    person: Person,
    name: str,
    bouts: Array,
    labels: tuple[str, ...],
    shown: tuple[float, float],
    ticks: list[str],
) -> Day:
    minutes, present = (bouts["end"] - bouts["start"]) / 60, np.unique(bouts["label"])
    members = bouts["label"] == present[:, None]
    # Rounding the running total makes the rounded minutes add up too.
    sums = np.diff((members @ minutes).cumsum().round(2), prepend=0).round(2)
    totals = []
    for label, whole, own in zip(present, sums, members, strict=True):
        lengths = np.bincount(np.cumsum(~bouts["goes_on"][own]), minutes[own])
        longest = min(round(float(lengths.max()), 2), float(whole))
        totals.append(LabelTotal(labels[label], float(whole), int(np.count_nonzero(lengths)), longest))
    edges, times = np.linspace(*shown, SLOTS + 1), np.append(bouts["start"][0], bouts["end"])
    in_slots = [np.diff(np.interp(edges, times, np.append(0, (own * minutes).cumsum()))) for own in members]
    worn = minutes * ~np.isin(bouts["label"], [labels.index(NOT_WORN), len(labels) - 1])
    strange = float(worn @ bouts["strange"] / max(worn.sum(), 1e-9))
    return Day(person, name, totals, strange, present[np.argmax(in_slots, axis=0)], tuple(ticks))
