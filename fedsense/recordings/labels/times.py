"""What a table's starts and ends mean on one recording."""

from dataclasses import dataclass
from datetime import tzinfo
from typing import NamedTuple

import numpy as np
import pandas as pd

from common.arrays import Array
from fedsense.recordings.clock import MICROSECONDS, epoch_unit
from fedsense.recordings.clocks.dates import NOT_A_DATE, DateReader
from fedsense.recordings.clocks.times import DAY
from fedsense.recordings.index import RecordingFacts
from fedsense.recordings.labels.diaries import days_later, is_overnight, time_words
from fedsense.recordings.labels.ranges import RangeTable
from fedsense.recordings.table.dialect import NUMBER
from fedsense.recordings.true_time import offset_at, wall_offsets

SHORTEST_ROWS = 8  # no window is shorter, so neither is every range


@dataclass(frozen=True)
class Setting:
    """A recording, as its labels need it. Times are in microseconds on its own clock.

    `first_date` is that of its first dated row, and `study_start` that of its wearer's, if there are any.
    """

    facts: RecordingFacts
    rate: float
    extent: float
    first_date: float | None
    study_start: float | None
    zone: tzinfo
    date_order: str | None


class RangeTimes(NamedTuple):
    """In microseconds: in UTC if they `are_true`, and else on the recording's own clock."""

    starts: Array
    ends: Array
    reading: str
    are_true: bool = False
    have_dates: bool = False


def times_of(table: RangeTable, setting: Setting) -> RangeTimes:
    is_numbers = NUMBER.fullmatch(table.ranges[0].cells["start"])
    return _from_numbers(table, setting) if is_numbers else _from_dates(table, setting)


def _from_numbers(table: RangeTable, setting: Setting) -> RangeTimes:
    facts = setting.facts
    clock = facts.clock
    starts = table.numbers("start")
    ends = table.numbers("end") if "end" in table.roles else starts + table.numbers("duration")
    if table.may_count_rows and facts.counts_rows and not np.append(starts % 1, ends % 1).any():
        step = 1e6 / (facts.rows_a_step * setting.rate)
        return RangeTimes(
            clock.position + step * starts, clock.position + step * (ends + 1), "rows, counted from 0"
        )
    if table.is_our_own and not isinstance(clock.origin, str):
        size = MICROSECONDS[clock.unit]
        origin = 1e6 * clock.start
        return RangeTimes(
            origin + size * starts,
            origin + size * ends,
            f"{clock.unit} on the recording's clock",
            have_dates=clock.is_dated and not origin,
        )
    dated_unit = epoch_unit(starts[0]) if setting.first_date else None
    if dated_unit:
        size = MICROSECONDS[dated_unit]
        return RangeTimes(
            size * starts, size * ends, f"dates in {dated_unit}", are_true=True, have_dates=True
        )
    if clock.is_dated:
        unit = table.unit or "s"
        origin = clock.position
        midnight = origin - (origin + 1e6 * (clock.own_offset or 0)) % DAY
        if clock.own_offset == 0:
            midnight = origin - (origin + 1e6 * offset_at(origin / 1e6, setting.zone)) % DAY
        # BORIS's live observations count from midnight.
        if table.is_elapsed and 1e6 * starts.min() > setting.extent and 1e6 * ends.max() > origin - midnight:
            return RangeTimes(midnight + 1e6 * starts, midnight + 1e6 * ends, "s from midnight")
        is_own = False
    else:
        # Text stands for a time of day here, and counts seconds from midnight.
        own_unit = "s" if isinstance(clock.origin, str) else clock.unit
        is_fleeting = (ends - starts).max() * MICROSECONDS[own_unit] * setting.rate < SHORTEST_ROWS * 1e6
        unit = table.unit or ("s" if table.is_elapsed or is_fleeting else own_unit)
        first = starts.min() * MICROSECONDS[unit]
        last = ends.max() * MICROSECONDS[unit]
        is_own = last > clock.position
        if table.is_elapsed or unit != own_unit:  # from the start, unless they plainly follow the origin
            is_own = is_own and first + 1e6 >= clock.position > last - first
    origin = 0 if is_own else clock.position
    reading = f"{unit} on the recording's clock" if is_own else f"{unit} from the first row"
    return RangeTimes(origin + starts * MICROSECONDS[unit], origin + ends * MICROSECONDS[unit], reading)


def _from_dates(table: RangeTable, setting: Setting) -> RangeTimes:
    clock = setting.facts.clock
    count = len(table.ranges)
    roles = [role for role in ("start", "end") if role in table.roles]
    has_day = setting.first_date is not None or isinstance(clock.origin, str)
    words = [word for role in roles for word in time_words(table, role, has_day=has_day)]
    reader = DateReader(words, setting.date_order, f"{table.file.name}, row {table.ranges[0].row}")
    dates = reader.read(pd.Series(words, dtype="string"))
    for at in np.flatnonzero(dates == NOT_A_DATE)[:1]:
        raise table.error(table.ranges[at % count], f"'{words[at][:40]}' is not a time.")
    if not (reader.is_time_of_day or has_day) or (clock.is_time_of_day and dates.min() > 1000 * 366 * DAY):
        raise table.error(
            table.ranges[0], "it gives dates, but the recording's clock has none. Use its own times."
        )
    times = (dates // 1000).astype(np.float64)
    times += DAY * np.array([days_later(each.cells[role]) for role in roles for each in table.ranges])
    starts = times[:count]
    ends = times[count:] if "end" in roles else starts + 1e6 * table.numbers("duration")
    for at in np.flatnonzero(ends < starts):
        cells = table.ranges[at].cells
        ends[at] += DAY * is_overnight(
            cells["start"], cells.get("end", ""), (ends[at] - starts[at] + DAY) / 3.6e9
        )
    stated_zone = reader.zone(words[0])
    if table.is_our_own and not stated_zone:
        return RangeTimes(
            starts, ends, "dates", have_dates=not reader.is_time_of_day and bool(setting.first_date)
        )
    days = _days_to_add(table, starts, ends, setting, is_undated=reader.is_time_of_day and has_day)
    starts = starts + DAY * days
    ends = ends + DAY * days
    if setting.first_date is None:
        return RangeTimes(starts, ends, "times of day" if reader.is_time_of_day else "dates")
    reading = "dates, from times of day" if reader.is_time_of_day else "dates"
    lacks_zone = setting.zone.utcoffset(None) is not None and setting.facts.header.offset is None
    if stated_zone and lacks_zone and clock.own_offset is None:  # the recording has only the wall's time
        offset = 1e6 * offset_at(starts[0] / 1e6, stated_zone)
        return RangeTimes(starts + offset, ends + offset, reading, have_dates=True)
    if not stated_zone:
        starts, ends = (_true(each, setting.zone) for each in (starts, ends))
        reading += " in UTC" * (lacks_zone and not isinstance(clock.origin, str))
    return RangeTimes(starts, ends, reading, are_true=True, have_dates=True)


def _true(walls: Array, zone: tzinfo) -> Array:
    return np.asarray(walls - 1e6 * np.array([wall_offsets(wall / 1e6, zone)[0] for wall in walls.tolist()]))


def _days_to_add(
    table: RangeTable, starts: Array, ends: Array, setting: Setting, *, is_undated: bool
) -> Array:
    """Times of day alone lie around the recording's start. A day's page may run on past midnight."""
    if "evening" in table.roles:
        return np.asarray(starts % DAY < DAY / 2)
    if "night" in table.roles and setting.study_start:
        nights = table.numbers("night") - (starts % DAY >= DAY / 2)
        return np.asarray(_on_the_wall(setting.study_start, setting) // DAY + nights)
    days = np.zeros(len(starts))
    if is_undated:
        origin = (
            _on_the_wall(setting.first_date, setting) if setting.first_date else setting.facts.clock.position
        )
        return np.asarray(-((ends - origin + DAY / 4) // DAY))
    for at in range(1, len(starts) if "date" in table.roles or "day" in table.roles else 0):
        if starts[at] // DAY == starts[at - 1] // DAY:
            is_on_page = table.ranges[at].cells.get("inherits") or ends[at - 1] // DAY > starts[at - 1] // DAY
            pause = starts[at] + DAY - ends[at - 1]
            runs_on = is_on_page and starts[at] < starts[at - 1] and -6e7 <= pause < DAY / 2
            days[at] = days[at - 1] + bool(runs_on)
    return days


def _on_the_wall(time: float, setting: Setting) -> float:
    is_true = setting.facts.clock.own_offset is not None
    return time + is_true * 1e6 * offset_at(time / 1e6, setting.zone)
