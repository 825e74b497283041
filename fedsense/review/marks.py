"""The labels that are made on the page. Each folder of recordings gets a table of its own."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from common.errors import FedsenseError
from common.settings import Settings
from common.store.atomic import sync_folder, write_atomically
from fedsense.recordings.files import RecordingFile
from fedsense.recordings.label_book import LabelBook
from fedsense.recordings.labels.coverage import Coverage
from fedsense.recordings.labels.matching import reviewed_shares
from fedsense.recordings.labels.overlay import Overlay, Placed
from fedsense.recordings.labels.ranges import RangeTable
from fedsense.recordings.labels.reading import read_ranges
from fedsense.recordings.signal import Signal
from fedsense.recordings.true_time import laps_of
from fedsense.spreadsheet import write_rows

FILE_NAME = "reviewed-labels.csv"
HEADER = ("recording", "start", "end", "label", "chosen by", "cluster", "restarts")
ROLES = ("recording", "start", "end", "label", "chosen", "cluster", "lap")
HAND, CHANCE, MODEL = "hand", "chance", "model"  # who chose a stretch. What a model chose does not score
Cells = dict[str, str]


class Change(NamedTuple):
    """A table's content before and after. None stands for no file."""

    path: Path
    before: bytes | None
    after: bytes | None

    def apply(self) -> None:
        if content_of(self.path) != self.before:
            raise FedsenseError(f"{self.path} has been changed elsewhere, so this was not done.")
        if self.after is None:
            self.path.unlink()
        else:
            write_atomically(self.path, self.after)
        sync_folder(self.path.parent)

    def undone(self) -> "Change":
        return Change(self.path, self.after, self.before)


def content_of(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


def table_at(path: Path) -> RangeTable | None:
    if not path.exists():
        return None
    table = read_ranges(RecordingFile(path, str(path), ""), Settings())
    if table.roles != ROLES:
        raise FedsenseError(f"{path} must have these columns and no others: {', '.join(HEADER)}.")
    return table


class Marks:
    """One participant's. They are read from the disk each time, so that all tabs and servers agree."""

    def __init__(self, signal: Signal, settings: Settings) -> None:
        self._signal = signal
        self._settings = settings
        self._files = [[signal.files[at] for at in facts.files] for facts in signal.index.findings.recordings]
        self._paths = [files[0].path.with_name(FILE_NAME) for files in self._files]

    def placed(self) -> list[Placed]:
        return [each for path in dict.fromkeys(self._paths) for each in self._placed(table_at(path))]

    def _placed(self, table: RangeTable | None) -> Iterator[Placed]:
        book = LabelBook()
        overlay = Overlay(self._signal.index, self._settings, book, Coverage([table] if table else [], book))
        for number, files in enumerate(self._files):
            yield from overlay.placed(number, reviewed_shares(table, files)) if table else ()

    def changes(self, ranges: Sequence[tuple[int, int]], cells: Cells) -> list[Change]:
        """Return what it takes to give some rows a label, in place of any that was made before."""
        by_path: dict[Path, list[tuple[int, int]]] = {}
        for first, end in ranges:
            recording = self._signal.index.recordings[self._signal.index.stretch_of(first)]
            by_path.setdefault(self._paths[recording], []).append((first, end))
        return [self._change(path, own, cells) for path, own in by_path.items()]

    def _change(self, path: Path, ranges: list[tuple[int, int]], cells: Cells) -> Change:
        before = content_of(path)
        table = table_at(path)
        placed = list(self._placed(table))
        touched = {
            p.span.source.row for p in placed if any(p.first < end and first < p.end for first, end in ranges)
        }
        rows = [each.cells for each in table.ranges if each.row not in touched] if table else []
        for first, end, span in (each for each in placed if each.span.source.row in touched):
            edges = np.array([first, *np.ravel(ranges).clip(first, end), end]).reshape(-1, 2)
            rows += self._rows(
                [(start, stop) for start, stop in edges.tolist() if start < stop], span.source.cells
            )
        rows += self._rows(ranges, cells)
        text = io.StringIO()
        write_rows(text, [HEADER, *([_cell(row, role) for role in ROLES] for row in rows)])
        return Change(path, before, text.getvalue().encode("utf-8-sig"))  # which Excel reads as UTF-8

    def _rows(self, ranges: list[tuple[int, int]], cells: Cells) -> list[Cells]:
        """Return a row for each range, in its recording's own times. Those that meet become one."""
        index = self._signal.index
        rows: list[Cells] = []
        for first, end in ranges:
            stretch = int(index.stretch_of(first))
            own = np.flatnonzero(index.recordings[: stretch + 1] == index.recordings[stretch])
            facts, start = index.time_of(first)
            times = (facts.clock.at(round(start + count * 1e6 / index.rate)) for count in (0, end - first))
            row = cells | dict(zip(("start", "end"), map(str, times), strict=True))
            row["recording"] = self._files[index.recordings[stretch]][0].name_beside
            row["lap"] = str(laps_of(index.starts[own], index.durations[own])[-1] or "")
            if rows and rows[-1] | {"start": rows[-1]["end"], "end": row["end"]} == row:
                row["start"] = rows.pop()["start"]
            rows.append(row)
        return rows


def _cell(row: Cells, role: str) -> str | float:
    """A time before a clock's zero is a number, and needs no guard."""
    cell = row.get(role, "")
    return float(cell.replace(",", ".")) if role in ("start", "end") and cell.startswith("-") else cell
