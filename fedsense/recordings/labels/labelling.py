"""Laying ranges on a recording's times or rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np
import pandas as pd

from common.arrays import Array
from common.device_data import UNLABELLED
from common.errors import FedsenseError
from common.names import listing
from fedsense.recordings.clock import MICROSECONDS, Clock, epoch_unit
from fedsense.recordings.clocks.dates import NOT_A_DATE, DateReader
from fedsense.recordings.clocks.times import DAY
from fedsense.recordings.label_book import LabelBook, label_name
from fedsense.recordings.labels.diaries import is_overnight, time_words
from fedsense.recordings.labels.matching import Share
from fedsense.recordings.labels.ranges import RangeTable
from fedsense.recordings.labels.tools import Range
from fedsense.recordings.table.dialect import NUMBER

NO_ANSWER = re.compile(r"unknown|not-worn|cluster-\d+")  # of `predict`
SHORTEST_ROWS = 8  # no window is shorter, so neither is every range


@dataclass(frozen=True)
class Span:
    start: float
    end: float
    label: str | None
    table: RangeTable
    source: Range

    def __str__(self) -> str:
        cells = self.source.cells
        start, end = (
            cells.get(f"{row}-row") or cells.get(time) for row, time in (("first", "start"), ("last", "end"))
        )
        extent = f"{start} to {end}" if end else f"from {start}"
        return f"{self.table.file.name}, row {self.source.row} ('{self.label}', {extent})"


class Labeller:
    """Gives places within its ranges their labels, and leaves the others theirs.

    `spans` are the ranges that have a label. `hits` counts the places within each of `merged`.
    """

    def __init__(self, spans: list[Span], book: LabelBook) -> None:
        self.spans = sorted(
            (each for each in spans if each.label and each.end > each.start), key=lambda s: s.start
        )
        self.merged: list[Span] = []  # `source` is the range that reaches furthest
        merged = self.merged
        for span in self.spans:
            if not merged or span.start >= merged[-1].end:
                merged.append(span)
            elif _number(span, book) != _number(merged[-1], book):
                raise FedsenseError(f"{merged[-1]} and {span} overlap, and disagree. Correct one of them.")
            elif span.end > merged[-1].end:
                merged[-1] = replace(span, start=merged[-1].start)
        self._starts = np.array([-np.inf, *(span.start for span in merged)])
        self._ends = np.array([-np.inf, *(span.end for span in merged)])
        self._labels = np.array([UNLABELLED, *(_number(span, book) for span in merged)])
        self.hits = np.zeros(len(merged), np.int64)

    def __call__(self, places: Array, labels: Array) -> Array:
        at = np.searchsorted(self._starts, places, side="right") - 1
        is_within = places < self._ends[at]
        self.hits += np.bincount(at[is_within], minlength=len(self._starts))[1:]
        return np.where(is_within, self._labels[at], labels)


def _number(span: Span, book: LabelBook) -> int:
    try:
        return book.number(span.label)
    except FedsenseError as error:
        raise _error(span.table, span.source, str(error)) from None


def _error(table: RangeTable, source: Range, problem: str) -> FedsenseError:
    return FedsenseError(f"{table.file.name}, row {source.row}: {problem}")


def _spans(table: RangeTable, starts: Array, ends: Array) -> list[Span]:
    for at in np.flatnonzero(ends < starts)[:1]:
        raise _error(table, table.ranges[at], "the range ends before it starts.")
    labels = [label_name(each.cells["label"]) for each in table.ranges]
    if "confidence" in table.roles:
        labels = [None if label and NO_ANSWER.fullmatch(label) else label for label in labels]
        # The windows that `predict` answers overlap, and meet halfway, as `--merge` would have them.
        lengths = ends - starts
        are_windows = (abs(np.diff(lengths)) <= 2) & (starts[1:] > starts[:-1]) & (starts[1:] < ends[:-1])
        middles = (starts[1:] + ends[:-1]) / 2
        starts, ends = starts.copy(), ends.copy()
        starts[1:][are_windows] = ends[:-1][are_windows] = middles[are_windows]
    return [
        Span(*each) for each in zip(starts, ends, labels, [table] * len(labels), table.ranges, strict=True)
    ]


def _numbers(table: RangeTable, role: str) -> Array:
    for each in table.ranges:
        if not NUMBER.fullmatch(each.cells[role]):
            raise _error(table, each, f"'{each.cells[role][:40]}' is not a number, as '{role}' must be.")
    return np.array(
        [float(each.cells[role].replace(",", ".").replace("\u2212", "-")) for each in table.ranges]
    )


def _refuse_rivals(share: Share, recording: str) -> None:
    if share.rivals:
        raise FedsenseError(
            f"{share.table.file.name} could label {listing([recording, *share.rivals], 3)}. Give it a column "
            "'recording' with each range's file, or name it after one, as in monday.labels.csv"
        )


def by_row(shares: Sequence[Share], recording: str, book: LabelBook) -> Labeller:
    """Return the labeller of rows, which count from 1. A range includes its last row."""
    spans = []
    for share in shares:
        _refuse_rivals(share, recording)
        first, last = _numbers(share.table, "first-row"), _numbers(share.table, "last-row")
        for at in np.flatnonzero((first < 1) | (first % 1 != 0) | (last % 1 != 0))[:1]:
            raise _error(share.table, share.table.ranges[at], "rows are whole numbers, and count from 1.")
        spans += _spans(share.table, first, np.where(last < first, last, last + 1))
    return Labeller(spans, book)


def by_time(
    shares: Sequence[Share],
    recording: str,
    book: LabelBook,
    clock: Clock,
    rate: float,
    date_order: str | None,
) -> tuple[Labeller, list[str]]:
    """Return the labeller of microseconds since the clock's origin, and how each table's times were taken."""
    spans, readings = [], []
    for share in shares:
        table = share.table
        is_numbers = NUMBER.fullmatch(table.ranges[0].cells["start"])
        starts, ends, reading = (
            _from_numbers(table, clock, rate) if is_numbers else _from_dates(table, clock, date_order)
        )
        if not (clock.is_dated and reading.startswith("dates")):
            _refuse_rivals(share, recording)
        spans += _spans(table, np.rint(starts), np.rint(ends))
        readings.append(reading)
    return Labeller(spans, book), readings


def _from_numbers(table: RangeTable, clock: Clock, rate: float) -> tuple[Array, Array, str]:
    starts = _numbers(table, "start")
    ends = _numbers(table, "end") if "end" in table.roles else starts + _numbers(table, "duration")
    if clock.is_dated:
        unit = epoch_unit(starts[0])
        is_own, unit = unit is not None, unit or table.unit or "s"
    else:
        # Text stands for a time of day here, and counts seconds from midnight.
        own_unit = "s" if isinstance(clock.origin, str) else clock.unit
        is_fleeting = (ends - starts).max() * MICROSECONDS[own_unit] * rate < SHORTEST_ROWS * 1e6
        unit = table.unit or ("s" if table.is_elapsed or is_fleeting else own_unit)
        first, last = starts.min() * MICROSECONDS[unit], ends.max() * MICROSECONDS[unit]
        is_own = last > clock.position
        if table.is_elapsed or unit != own_unit:  # from the start, unless they plainly follow the origin
            is_own = is_own and first + 1e6 >= clock.position > last - first
    origin = clock.position if is_own else 0
    reading = (
        f"dates in {unit}"
        if is_own and clock.is_dated
        else f"{unit} on the recording's clock"
        if is_own
        else f"{unit} from the first row"
    )
    return starts * MICROSECONDS[unit] - origin, ends * MICROSECONDS[unit] - origin, reading


def _from_dates(table: RangeTable, clock: Clock, date_order: str | None) -> tuple[Array, Array, str]:
    roles = [role for role in ("start", "end") if role in table.roles]
    has_day = clock.is_dated or isinstance(clock.origin, str)
    words = [word for role in roles for word in time_words(table, role, has_day=has_day)]
    reader = DateReader(words, date_order, f"{table.file.name}, row {table.ranges[0].row}")
    dates = reader.read(pd.Series(words, dtype="string"))
    for at in np.flatnonzero(dates == NOT_A_DATE)[:1]:
        raise _error(table, table.ranges[at % len(table.ranges)], f"'{words[at][:40]}' is not a time.")
    times, reading = (dates // 1000).astype(np.float64), "times of day" if reader.is_time_of_day else "dates"
    is_zoned, is_text = reader.zone(words[0]) is not None, isinstance(clock.origin, str)
    offset = datetime.fromisoformat(clock.origin).utcoffset() if isinstance(clock.origin, str) else None
    if not is_zoned and offset:
        times -= 1e6 * offset.total_seconds()
    elif is_zoned and is_text and offset is None:  # the recording has only the wall's time
        zone = reader.zone(words[0])
        times += (
            1e6
            * (
                pd.Timestamp(dates[0], tz="UTC").tz_convert(zone).utcoffset() or pd.Timedelta(0)
            ).total_seconds()
        )
    elif not is_zoned and not is_text and clock.is_dated:
        reading += " in UTC"
    times -= clock.position
    starts, ends = times[: len(table.ranges)], times[len(table.ranges) :]
    ends = ends if "end" in roles else starts + 1e6 * _numbers(table, "duration")
    for at in np.flatnonzero(ends < starts):
        ends[at] += DAY * is_overnight(table.ranges[at].cells["start"], table.ranges[at].cells.get("end", ""))
    if reader.is_time_of_day and has_day:
        days = (ends + DAY / 4) // DAY
        starts, ends = starts - DAY * days, ends - DAY * days
        reading = f"dates, from {reading}" if clock.is_dated else reading
    elif not (reader.is_time_of_day or clock.is_dated):
        raise _error(
            table, table.ranges[0], "it gives dates, but the recording's clock has none. Use its own times."
        )
    return starts, ends, reading
