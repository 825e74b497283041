"""How much of each table's labels fell on a participant's signal. Labels that miss it stop a run."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import numpy as np

from common.arrays import Array
from common.names import fold
from fedsense.recordings.index import LabelAccount, Remark
from fedsense.recordings.label_book import LabelBook
from fedsense.recordings.labels.labelling import LabelledSpan, RowLabels
from fedsense.recordings.labels.ranges import RangeTable
from fedsense.recordings.labels.times import RangeTimes, Setting
from fedsense.recordings.layout.label_files import reach_of

FLEETING = 2.5  # seconds; a range this short labels no usual window
LEAST_SHARE = 0.8  # of the stated seconds, on the signal
UNIT_ADVICE = "If so, name the table's columns start_{0} and end_{0}, or give them in label-columns."
# The Sundays on which clocks change in Europe, North America and Australia, as months and their days.
CHANGES = {
    3: (*range(8, 15), *range(25, 32)),
    4: range(1, 8),
    10: (*range(1, 8), *range(25, 32)),
    11: range(1, 8),
}


class Coverage:
    """Gathers what the tables state, and what they label, over one participant's recordings."""

    def __init__(self, tables: Sequence[RangeTable], book: LabelBook) -> None:
        self._tables = tables
        self._book = book
        self._stated: dict[tuple[str, str], dict[tuple[int, float], float]] = {}
        self._labelled: Counter[tuple[str, str]] = Counter()
        self._rows_used: dict[tuple[str, int], tuple[str, float]] = {}
        self._problems: list[Remark] = []
        self._warnings: list[Remark] = []

    def _add(
        self,
        name: str,
        spans: Sequence[LabelledSpan],
        places_a_second: float,
        hits: Sequence[tuple[LabelledSpan, float]],
    ) -> None:
        for span in (span for span in spans if span.label and span.end > span.start):
            stated = self._stated.setdefault((span.table.file.name, span.label or ""), {})
            stated[span.source.row, round(span.end - span.start)] = (span.end - span.start) / places_a_second
        for span, seconds in hits:
            self._labelled[span.table.file.name, span.label or ""] += seconds  # type: ignore[assignment]
        if any(span.label for span in spans) and not any(seconds for _, seconds in hits):
            self._warnings.append((name, f"{name}: no range of {spans[0].table.file.name} falls within it."))

    def add_rows(self, name: str, labels: RowLabels, rate: float) -> None:
        self._add(
            name, labels.spans, rate, list(zip(labels.spans, (labels.hits / rate).tolist(), strict=True))
        )

    def add_times(
        self,
        setting: Setting,
        spans: Sequence[LabelledSpan],
        times: RangeTimes,
        hits: Sequence[tuple[LabelledSpan, float]],
    ) -> None:
        facts = setting.facts
        table = spans[0].table
        self._add(facts.name, spans, 1e6, hits)
        for span, _ in hits if "from times of day" in times.reading and "night" not in table.roles else ():
            earlier, moment = self._rows_used.setdefault(
                (table.file.name, span.source.row), (facts.name, span.start)
            )
            if abs(span.start - moment) > 1e6:
                text = (
                    f"{span} has no date, and falls on both {earlier} and {facts.name}. Add a column 'date'."
                )
                self._problems.append((table.file.name, text))
        own = (np.c_[times.starts, times.ends] - facts.clock.position) / 1e6
        cause = (
            None
            if times.have_dates or "rows" in times.reading
            else _other_unit(table, own, setting.extent / 1e6)
        )
        if cause:
            self._problems.append((table.file.name, f"{table.file.name}: on {facts.name}, {cause}"))
        may_run_on = facts.clock.own_offset is None and setting.zone.utcoffset(None) is not None
        if hits and times.are_true and may_run_on and setting.study_start:
            change = _change_between(setting.study_start, max(span.end for span, _ in hits))
            text = (
                f"{table.file.name}: the clocks may have changed on {change}. If {facts.name} ran on, the "
                "labels after that are an hour off. Set timezone, as in timezone=Europe/London."
            )
            self._warnings += [(table.file.name, text)] * bool(change)

    def accounts(self) -> list[LabelAccount]:
        return [
            LabelAccount(
                label=label,
                becomes=self._book.spellings.get(label),
                source=table,
                stated_seconds=round(sum(stated.values()), 3),
                seconds=round(self._labelled[table, label], 3),
            )
            for (table, label), stated in self._stated.items()
        ]

    def misses(self, *, is_alone: bool) -> tuple[list[Remark], list[Remark]]:
        """Return problems, and warnings. A table for several people need not speak of each.

        With `is_alone`, the folder is the device's own.
        """
        problems = list(self._problems)
        warnings = list(self._warnings)
        for table in self._tables:
            name = table.file.name
            keys = [key for key in self._stated if key[0] == name]
            stated = sum(sum(self._stated[key].values()) for key in keys)
            labelled = sum(self._labelled[key] for key in keys)
            is_below = fold(reach_of(table.file)).startswith(f"{fold(table.file.device)}/")
            is_own = table.has_owners or is_alone or is_below
            if not keys or name in dict(problems):
                continue
            if not labelled:
                text = (
                    f"{name}: none of its ranges falls on a recording of device {table.file.person}. Check "
                    "their dates, time zone and unit; or set label-file=none."
                )
                (problems if is_own else warnings).append((name, text))
            elif not LEAST_SHARE * stated - 1 <= labelled <= stated / LEAST_SHARE + 1:
                text = (
                    f"{name} states {stated:,.0f} s of labels for {table.file.person}, and {labelled:,.0f} s "
                    "lie on the signal. Check their dates, time zone and unit."
                )
                warnings.append((name, text))
        return problems, warnings


def _change_between(start: float, end: float) -> str | None:
    first, last = (datetime.fromtimestamp(each / 1e6 - 7200, UTC).date() for each in (start, end))
    days = (first + timedelta(count + 1) for count in range(min((last - first).days, 366)))
    return next(
        (str(day) for day in days if day.isoweekday() == 7 and day.day in CHANGES.get(day.month, ())), None
    )


def _other_unit(table: RangeTable, spans: Array, extent: float) -> str | None:
    """Say if ranges of bare numbers would fit a recording a thousand times better in another unit."""
    if table.unit or table.is_our_own or ":" in table.ranges[0].cells["start"]:
        return None
    first = spans.min()
    last = spans.max()
    if first < extent and 100 * extent < last <= 1100 * extent:
        cause = f"its ranges reach to {last:,.0f} s, and the signal lasts {extent:,.0f} s."
        return f"{cause} They seem to be in milliseconds. {UNIT_ADVICE.format('ms')}"
    if np.diff(spans).max() < FLEETING and first >= 0 and 1000 * last <= 1.1 * extent:
        cause = f"its ranges end after {last:g} s of {extent:,.0f} s, if they are in the clock's unit."
        return f"{cause} They seem to be in seconds. {UNIT_ADVICE.format('s')}"
    return None
