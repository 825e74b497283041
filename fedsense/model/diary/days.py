"""One wearer's bouts and epochs as days that add up."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, tzinfo

import numpy as np

from common.arrays import Array
from fedsense.recordings.wear import NOT_WORN

NO_DATA = "no-data"
# Times are in seconds. A piece that `goes_on` is of the same bout as the one before, after a short hole.
BOUT = np.dtype([("start", "f8"), ("end", "f8"), ("label", "i2"), ("strange", "f4"), ("goes_on", "?")])
LONGEST_PAUSE = 60  # days. Across a longer one, as after a clock's reset, the empty days are not listed.
INTENSITIES = ("inactive", "light", "moderate", "vigorous")
# In mg, for adults (Hildebrand et al., 2014 and 2017). The wrist's are rounded, as in GGIR.
CUT_POINTS = {"wrist": (40, 100, 400), "hip": (47.4, 69.1, 258.7)}


@dataclass(frozen=True)
class LabelTotal:
    label: str
    minutes: float
    bouts: int
    longest_bout_minutes: float


@dataclass(frozen=True)
class Day:
    """A date or, without a `zone`, an undated recording. Its `bouts` leave no hole, and number `labels`."""

    date: str
    zone: tzinfo | None
    labels: tuple[str, ...]
    bouts: Array
    totals: list[LabelTotal]
    epochs: Array

    def is_valid(self, hours: float) -> bool:
        return round(self.hours_worn, 2) >= hours and self.hours_worn > 0

    @property
    def hours_worn(self) -> float:
        return sum(each.minutes for each in self.totals if each.label not in (NOT_WORN, NO_DATA)) / 60

    @property
    def strange_share(self) -> float:
        """The share of the time with a model's answer that is unlike its training data."""
        judged = self.bouts[~np.isnan(self.bouts["strange"])]
        lengths = judged["end"] - judged["start"]
        return float(lengths @ judged["strange"] / max(lengths.sum(), 1e-9))

    def measures(self, placement: str | None) -> dict[str, float]:
        """Return those that its placement allows, over the worn time."""
        seconds = self.epochs["seconds"].astype(np.float64)
        if not len(seconds):
            return {}
        found = {"enmo_mg": seconds @ self.epochs["enmo"] / seconds.sum()}
        if placement in CUT_POINTS:
            levels = np.searchsorted(CUT_POINTS[placement], self.epochs["enmo"], side="right")
            minutes = np.bincount(levels, seconds, len(INTENSITIES)) / 60
            found |= {f"{name}_minutes": own for name, own in zip(INTENSITIES, minutes, strict=True)}
        return {name: round(float(value), 2) for name, value in found.items()}


def midnight(day: date, zone: tzinfo) -> float:
    """Return the moment at which a day begins, in seconds since 1970."""
    return datetime.combine(day, time(), zone).timestamp()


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


def dated_days(bouts: Array, epochs: Array, labels: tuple[str, ...], zone: tzinfo) -> Iterator[Day]:
    """Yield each day from the first bout to the last. They are in order, and NO_DATA is the last label."""
    day = datetime.fromtimestamp(bouts["start"][0], zone).date()
    while midnight(day, zone) + 1e-3 < bouts["end"][-1]:
        begin = midnight(day, zone)
        first = np.searchsorted(bouts["end"], begin + 1e-3)
        following = datetime.fromtimestamp(bouts["start"][first], zone).date()
        if (following - day).days > LONGEST_PAUSE:
            day = following
            continue
        end = midnight(day + timedelta(1), zone)
        own = bouts[first : np.searchsorted(bouts["start"], end)].copy()
        own["start"] = own["start"].clip(begin)
        own["end"] = own["end"].clip(max=end)
        own = _filled(own, begin, end, len(labels) - 1)
        within = slice(*np.searchsorted(epochs["start"], [begin - 1e-3, end - 1e-3]))
        yield Day(day.isoformat(), zone, labels, own, _totals(own, labels), epochs[within])
        day += timedelta(1)


def undated_day(name: str, bouts: Array, epochs: Array, labels: tuple[str, ...]) -> Day:
    """Return a recording, from its first bout to its last."""
    own = _filled(bouts, bouts["start"][0], bouts["end"][-1], len(labels) - 1)
    return Day(name, None, labels, own, _totals(own, labels), epochs)


def _filled(bouts: Array, begin: float, end: float, no_data: int) -> Array:
    holes = np.zeros(len(bouts) + 1, BOUT)
    holes["start"] = np.append(begin, bouts["end"])
    holes["end"] = np.append(bouts["start"], end)
    holes["label"] = no_data
    holes["strange"] = np.nan
    filled = np.concatenate([bouts, holes[holes["end"] - holes["start"] > 1e-3]])
    return filled[np.argsort(filled["start"], kind="stable")]


def _totals(bouts: Array, labels: tuple[str, ...]) -> list[LabelTotal]:
    minutes = (bouts["end"] - bouts["start"]) / 60
    present = np.unique(bouts["label"])
    members = bouts["label"] == present[:, None]
    # Rounding the running total makes the rounded minutes add up too.
    sums = np.diff((members @ minutes).cumsum().round(2), prepend=0).round(2)
    totals = []
    for label, whole, own in zip(present, sums, members, strict=True):
        lengths = np.bincount(np.cumsum(~bouts["goes_on"][own]), minutes[own])
        longest = min(round(float(lengths.max()), 2), float(whole))
        totals.append(LabelTotal(labels[label], float(whole), int(np.count_nonzero(lengths)), longest))
    return totals
