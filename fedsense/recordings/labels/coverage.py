"""How much of each table's labels fell on a device's signal. Labels that miss it stop a run."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from common.arrays import Array
from common.names import fold
from fedsense.recordings.clock import Clock
from fedsense.recordings.index import LabelAccount, Remark
from fedsense.recordings.label_book import LabelBook
from fedsense.recordings.labels.labelling import Labeller
from fedsense.recordings.labels.ranges import RangeTable
from fedsense.recordings.layout.label_files import reach_of

FLEETING = 2.5  # seconds; a range this short labels no usual window
UNIT_ADVICE = "If so, name the table's columns start_{0} and end_{0}, or give them in label-columns."


class Coverage:
    """Gathers what the tables state, and what they label, over one device's recordings."""

    def __init__(self, tables: Sequence[RangeTable], book: LabelBook) -> None:
        self._tables, self._book = tables, book
        self._stated: dict[tuple[str, str], dict[tuple[int, float], float]] = {}
        self._labelled: Counter[tuple[str, str]] = Counter()
        self._rows_used: dict[tuple[str, int], tuple[str, float]] = {}
        self.problems: list[Remark] = []

    def add(self, name: str, labeller: Labeller, clock: Clock, rate: float, extent: float) -> None:
        """Enter a recording of `extent` seconds, in which the labeller saw `rate` places a second."""
        origin = clock.position if clock.is_dated else 0
        places_a_second = rate if any(span.table.counts_rows for span in labeller.spans) else 1e6
        for span in labeller.spans:
            stated = self._stated.setdefault((span.table.file.name, span.label or ""), {})
            stated[span.source.row, round(span.end - span.start)] = (span.end - span.start) / places_a_second
        for span, hits in zip(labeller.merged, labeller.hits.tolist(), strict=True):
            table = span.table.file.name
            self._labelled[table, span.label or ""] += hits / rate  # type: ignore[assignment]
            cells = span.source.cells
            is_undated = (
                ":" in cells.get("start", "")
                and len(cells["start"]) <= 15
                and "date" not in cells
                and "day" not in cells
            )
            if hits and is_undated and origin:
                earlier, moment = self._rows_used.setdefault(
                    (table, span.source.row), (name, origin + span.start)
                )
                if abs(origin + span.start - moment) > 1e6:
                    text = f"{span} has no date, and falls on both {earlier} and {name}. Add a column 'date'."
                    self.problems.append((table, text))
        for each in {id(span.table): span.table for span in labeller.spans}.values():
            own = np.array([(s.start, s.end) for s in labeller.spans if s.table is each]) / places_a_second
            if cause := _other_unit(each, own, extent):
                self.problems.append((each.file.name, f"{each.file.name}: on {name}, {cause}"))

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
        """Return problems, and warnings. A table for several devices need not speak of each.

        With `is_alone`, the folder is the device's own.
        """
        problems, warnings = list(self.problems), list[Remark]()
        for table in self._tables:
            name, keys = table.file.name, [key for key in self._stated if key[0] == table.file.name]
            if keys and not any(self._labelled[key] for key in keys) and name not in dict(self.problems):
                reach = fold(reach_of(table.file))
                is_own = (
                    "device" in table.roles or is_alone or reach.startswith(f"{fold(table.file.device)}/")
                )
                text = (
                    f"{name}: none of its ranges falls on a recording of device {table.file.device}. "
                    f"Check their "
                    "dates, time zone and unit; or set label-file=none."
                )
                (problems if is_own else warnings).append((name, text))
        return problems, warnings


def _other_unit(table: RangeTable, spans: Array, extent: float) -> str | None:
    """Say if ranges of bare numbers would fit a recording a thousand times better in another unit."""
    if table.unit or table.counts_rows or ":" in table.ranges[0].cells["start"]:
        return None
    first, last, longest = spans.min(), spans.max(), np.diff(spans).max()
    if first < extent and 100 * extent < last <= 1100 * extent:
        cause = f"its ranges reach to {last:,.0f} s, and the signal lasts {extent:,.0f} s."
        return f"{cause} They seem to be in milliseconds. {UNIT_ADVICE.format('ms')}"
    if longest < FLEETING and first >= 0 and 1000 * last <= 1.1 * extent:
        cause = f"its ranges end after {last:g} s of {extent:,.0f} s, if they are in the clock's unit."
        return f"{cause} They seem to be in seconds. {UNIT_ADVICE.format('s')}"
    return None
