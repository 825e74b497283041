"""diary.html: each wearer's days, for a reader who is no engineer. It fits a phone."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from itertools import cycle, groupby
from typing import NamedTuple

import numpy as np

from common.arrays import Array
from fedsense.model.diary.days import INTENSITIES, NO_DATA, Day
from fedsense.model.diary.diary import Diary
from fedsense.model.diary.sleep import SLEEP, Night
from fedsense.model.diary.wearer import Wearer
from fedsense.model.prediction import UNKNOWN_LABEL
from fedsense.recordings.wear import NOT_WORN
from fedsense.report.pages import page
from fedsense.report.wording import counted

# The first seven are Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#882255", "#999933", "#117733")
PLAIN_COLOURS = {UNKNOWN_LABEL: "#9ca3af", NOT_WORN: "#1f2937", NO_DATA: "#d1d5db", SLEEP: "#332288"}
MOST_OPEN_DAYS, MOST_TIMES, LEAST_FOLDED = 30, 12, 3
MARKS = 360  # across a day's data. Bouts that lie closer are drawn as one
FULL_ENMO = 400  # mg, at the top of the lane


class Lane(NamedTuple):
    """A label in a day. `path` draws it in seconds since midnight, and `times` lists its longest bouts."""

    label: str
    minutes: str
    path: str
    times: str


class ShownDay(NamedTuple):
    title: str
    remarks: Sequence[str] = ()
    facts: str = ""
    lanes: Sequence[Lane] = ()
    movement: str = ""
    is_dated: bool = True


@dataclass
class ShownWearer:
    name: str
    recorded: int
    valid: int
    hours: float
    remarks: list[str]
    facts: list[str]
    days: list[ShownDay] = field(default_factory=list)


def _minutes(minutes: float) -> str:
    return f"{minutes:,.0f}" if minutes >= 10 else f"{minutes:.1f}"


def _duration(hours: float) -> str:
    """Rounded down, so that it never contradicts a verdict."""
    hours = round(hours, 2)
    return f"{math.floor(10 * hours + 1e-9) / 10:.1f} h" if hours >= 1 else f"{math.floor(60 * hours)} min"


def _clock(day: Day, at: float) -> str:
    if day.zone:
        return f"{datetime.fromtimestamp(at, day.zone):%H:%M}"
    return "{:.0f}:{:02.0f}".format(*divmod(int(at - day.bouts["start"][0]), 60))


def _on_the_clock(day: Day, times: Array) -> Array:
    """Return seconds since midnight as the wall shows them, on a day of 23 or 25 hours too."""
    begin = day.bouts["start"][0]
    change = 86_400 - (day.bouts["end"][-1] - begin) if day.zone else 0
    return np.asarray(times - begin + change * (times - begin > 7200))


def _lane(day: Day, number: int, minutes: float, closest: float) -> Lane:
    own = day.bouts[day.bouts["label"] == number]
    joined = []
    for reach in (closest, min(closest, 60) if day.zone else 1):
        is_first = np.append(True, own["start"][1:] - own["end"][:-1] > reach)
        joined.append(np.c_[own["start"][is_first], own["end"][np.roll(is_first, -1)]])
    marks, bouts = joined
    longest = np.sort(np.argsort(-np.diff(bouts)[:, 0], kind="stable")[:MOST_TIMES])
    times = ", ".join(f"{_clock(day, start)}\u2013{_clock(day, end)}" for start, end in bouts[longest])
    times += f", and {len(bouts) - MOST_TIMES:,} shorter" * (len(bouts) > MOST_TIMES)
    path = "".join(f"M{start:.0f} 0H{end:.0f}V1H{start:.0f}z" for start, end in _on_the_clock(day, marks))
    return Lane(day.labels[number], _minutes(minutes), path, times)


def _movement(day: Day, closest: float) -> str:
    step = max(2 * closest, 5)
    slots, members = np.unique(_on_the_clock(day, day.epochs["start"]) // step, return_inverse=True)
    means = np.bincount(members, day.epochs["enmo"]) / np.bincount(members)
    heights = np.rint(100 * np.sqrt((means / FULL_ENMO).clip(0, 1)))
    return "".join(
        f"M{at * step:.0f} 100v-{own:.0f}h{step:.0f}V100z" for at, own in zip(slots, heights, strict=True)
    )


class DiaryPage:
    """Keeps of each wearer only what is drawn."""

    def __init__(self, diary: Diary) -> None:
        self._diary = diary
        self._wearers: list[ShownWearer] = []
        self._zones: set[str] = set()
        self._extents: dict[bool, list[float]] = {True: [], False: []}  # of dated days, and of others

    def add(self, wearer: Wearer) -> None:
        options = self._diary.options
        recorded = [day for day in wearer.days if day.totals[0].label != NO_DATA]
        flagged = [wearer.flag_of(day) for day in recorded if wearer.flag_of(day)]
        remarks = [*filter(None, [wearer.exclusion(options)])]
        remarks += [f"{counted(len(flagged), 'day')} flagged: {flagged[0]}"] if flagged else []
        facts = [f"Worn on: {wearer.placement or 'not known'}."] * bool(recorded)
        facts += [f"{name}: {fit}." for name, fit in wearer.fits.items()]
        hours = sum(day.hours_worn for day in recorded)
        shown = ShownWearer(
            str(wearer.person), len(recorded), len(wearer.valid_days(options)), hours, remarks, facts
        )
        for is_empty, days in groupby(wearer.days, lambda day: day.totals[0].label == NO_DATA):
            own = list(days)
            if is_empty and len(own) >= LEAST_FOLDED:
                shown.days.append(
                    ShownDay(f"{_title(own[0])} to {_title(own[-1])}", [f"{len(own)} days without data"])
                )
            else:
                shown.days += [
                    ShownDay(_title(day), ["no data"]) if is_empty else self._day(wearer, day) for day in own
                ]
        self._wearers.append(shown)

    def _day(self, wearer: Wearer, day: Day) -> ShownDay:
        data = day.bouts[day.bouts["label"] != day.labels.index(NO_DATA)]
        extent = _on_the_clock(day, np.array([data["start"][0], data["end"][-1]]))
        self._extents[bool(day.zone)] += extent.tolist()
        self._zones |= {str(day.zone)} if day.zone else set()
        closest = float(np.ptp(extent)) / MARKS
        is_short = day.zone and not day.is_valid(self._diary.options.valid_hours)
        remarks = [*["too little for a valid day"] * bool(is_short), *filter(None, [wearer.flag_of(day)])]
        measures = day.measures(wearer.placement)
        facts = [f"Worn for {_duration(day.hours_worn)}."]
        facts += [f"Mean movement (ENMO) {measures['enmo_mg']:.0f} mg."] if measures else []
        if len(measures) > 1:
            facts.append(
                ", ".join(f"{_minutes(measures[f'{n}_minutes'])} min {n}" for n in INTENSITIES[1:]) + "."
            )
        facts += [_night(day, night) for night in wearer.nights if _ends_in(night, day)]
        totals = [each for each in day.totals if each.label != NO_DATA]
        lanes = [_lane(day, day.labels.index(each.label), each.minutes, closest) for each in totals]
        return ShownDay(_title(day), remarks, " ".join(facts), lanes, _movement(day, closest), bool(day.zone))

    def _scale(self, is_dated: bool) -> tuple[float, float, list[str]]:
        """Return the start, the length and the ticks that all such days share."""
        times = self._extents[is_dated] or [0, 86_400]
        unit = 3600 if is_dated else 60
        start = min(times) // unit
        length = 4 * math.ceil((max(times) / unit - start) / 4 - 1e-6) or 4
        start = 0 if length > 12 or not is_dated else min(start, 24 - length)
        length = 24 if is_dated and length > 12 else length
        ticks = [
            f"{at:02.0f}:00" if is_dated else f"{at:,.0f} min" for at in np.linspace(start, start + length, 5)
        ]
        return start * unit, length * unit, ticks

    def text(self, warnings: Sequence[str]) -> str:
        diary = self._diary
        wearers = self._wearers
        usual = statistics.median_high(each.recorded for each in wearers)
        for each in wearers:
            each.remarks += [f"{counted(each.recorded, 'day')}, where most have {usual}"] * (
                0 < each.recorded < 0.75 * usual
            )
        needy = sum(bool(each.remarks) for each in wearers)
        worn = _duration(sum(each.hours for each in wearers))
        lead = f"{counted(len(wearers), 'wearer')} wore a sensor for {worn} in all."
        lead += f" {needy:,} of them {'needs' if needy == 1 else 'need'} a look." * bool(needy)
        spare = cycle(COLOURS)
        return page(
            "diary",
            "Activity diary",
            lead,
            wearers=sorted(wearers, key=lambda each: not each.remarks),
            is_open=sum(each.recorded for each in wearers) <= MOST_OPEN_DAYS,
            scales={is_dated: self._scale(is_dated) for is_dated in (True, False)},
            colours={label: PLAIN_COLOURS.get(label) or next(spare) for label in diary.labels},
            zones=sorted(self._zones),
            is_zone_named=bool(diary.study.settings.timezone),
            stored=diary.stored,
            options=diary.options,
            warnings=list(dict.fromkeys(warnings)),
        )


def _title(day: Day) -> str:
    return f"{date.fromisoformat(day.date):%a} {day.date}" if day.zone else day.date


def _ends_in(night: Night, day: Day) -> bool:
    is_within = day.bouts["start"][0] < night.sleep[-1, 1] <= day.bouts["end"][-1] + 1
    return bool(is_within and (day.zone or night.date == day.date))


def _night(day: Day, night: Night) -> str:
    times = f"{_clock(day, night.sleep[0, 0])} to {_clock(day, night.sleep[-1, 1])}"
    return f"The night before: {times}, with {_duration(night.minutes / 60)} of sleep."
