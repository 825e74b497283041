"""Ranges as spans of a recording's rows or times, and the labels within them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from common.arrays import Array
from common.device_data import OTHER, UNLABELLED
from common.errors import FedsenseError
from common.names import fold, listing
from fedsense.recordings.label_book import LabelBook, label_name
from fedsense.recordings.labels.matching import Share
from fedsense.recordings.labels.ranges import RangeTable
from fedsense.recordings.labels.tools import Range

NO_ANSWER = re.compile(r"unknown|not-worn|cluster-\d+")  # of `predict`
NO_ACTIVITY = ("worn", "awake")  # of a diary without a model
NONE_OF_THESE, CLEARED = "none of these", "no label"


@dataclass(frozen=True)
class LabelledSpan:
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

    @property
    def is_guess(self) -> bool:
        """Whether a model gave the label, or chose the time to be labelled."""
        cells = self.source.cells
        return (
            bool(cells.get("confidence") or cells.get("cluster")) or fold(cells.get("chosen", "")) == "model"
        )

    def number(self, book: LabelBook) -> int:
        special = {NONE_OF_THESE: OTHER, CLEARED: UNLABELLED}
        try:
            return special.get(fold(self.label or "")) or book.number(self.label)
        except FedsenseError as error:
            raise self.table.error(self.source, str(error)) from None


def without_overlaps(spans: Sequence[LabelledSpan], book: LabelBook) -> list[LabelledSpan]:
    """Return the spans that have a label, in order, with like ones joined where they overlap."""
    merged: list[LabelledSpan] = []
    for span in sorted(
        (each for each in spans if each.label and each.end > each.start), key=lambda s: s.start
    ):
        if not merged or span.start >= merged[-1].end:
            merged.append(span)
        elif span.number(book) != merged[-1].number(book):
            raise FedsenseError(f"{merged[-1]} and {span} overlap, and disagree. Correct one of them.")
        elif span.end > merged[-1].end:
            merged[-1] = replace(span, start=merged[-1].start)
    return merged


def spans_of(table: RangeTable, starts: Array, ends: Array) -> list[LabelledSpan]:
    for at in np.flatnonzero(ends < starts)[:1]:
        raise table.error(table.ranges[at], "the range ends before it starts.")
    labels = [label_name(each.cells["label"]) for each in table.ranges]
    if table.is_our_own:
        for at, (label, each) in enumerate(zip(labels, table.ranges, strict=True)):
            if NO_ANSWER.fullmatch(label or "") or (
                label in NO_ACTIVITY and each.cells.get("confidence") == ""
            ):
                labels[at] = None
    if "confidence" in table.roles:
        # The windows that `predict` answers overlap, and meet halfway, as `--merge` would have them.
        are_windows = (
            (abs(np.diff(ends - starts)) <= 2) & (starts[1:] > starts[:-1]) & (starts[1:] < ends[:-1])
        )
        middles = (starts[1:] + ends[:-1]) / 2
        starts = starts.copy()
        ends = ends.copy()
        starts[1:][are_windows] = ends[:-1][are_windows] = middles[are_windows]
    return [
        LabelledSpan(*each)
        for each in zip(starts, ends, labels, [table] * len(labels), table.ranges, strict=True)
    ]


def refuse_rivals(share: Share, recording: str) -> None:
    if share.rivals:
        raise FedsenseError(
            f"{share.table.file.name} could label {listing([recording, *share.rivals], 3)}. Give it a column "
            "'recording' with each range's file, or name it after one, as in monday.labels.csv"
        )


class RowLabels:
    """Labels a table's rows, which count from 1. A range includes its last row.

    `hits` counts the rows within each of `spans`.
    """

    def __init__(self, shares: Sequence[Share], recording: str, book: LabelBook) -> None:
        spans = []
        for share in shares:
            refuse_rivals(share, recording)
            first = share.table.numbers("first-row")
            last = share.table.numbers("last-row")
            for at in np.flatnonzero((first < 1) | (first % 1 != 0) | (last % 1 != 0))[:1]:
                raise share.table.error(share.table.ranges[at], "rows are whole numbers, and count from 1.")
            spans += spans_of(share.table, first, np.where(last < first, last, last + 1))
        self.spans = without_overlaps(spans, book)
        self._starts = np.array([-np.inf, *(span.start for span in self.spans)])
        self._ends = np.array([-np.inf, *(span.end for span in self.spans)])
        self._labels = np.array([UNLABELLED, *(span.number(book) for span in self.spans)]).clip(UNLABELLED)
        self.hits = np.zeros(len(self.spans), np.int64)

    def __call__(self, places: Array, labels: Array) -> Array:
        at = np.searchsorted(self._starts, places, side="right") - 1
        is_within = places < self._ends[at]
        self.hits += np.bincount(at[is_within], minlength=len(self._starts))[1:]
        return np.where(is_within, self._labels[at], labels)
