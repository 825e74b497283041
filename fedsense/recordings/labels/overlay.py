"""Laying tables of times over a parsed signal. A later layer overrules an earlier one where it speaks."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from common.arrays import Array
from common.device_data import OTHER, UNLABELLED
from common.errors import FedsenseError
from common.settings import Settings
from fedsense.recordings.index import LABEL, TRUTH, SignalIndex
from fedsense.recordings.label_book import LabelBook
from fedsense.recordings.labels.coverage import Coverage
from fedsense.recordings.labels.labelling import LabelledSpan, refuse_rivals, spans_of, without_overlaps
from fedsense.recordings.labels.matching import Share
from fedsense.recordings.labels.times import RangeTimes, Setting, times_of
from fedsense.recordings.true_time import laps_of, zone_of

RESTARTED = (
    "{} falls on two parts of {}, whose clock goes back in between. If that is a change of the clocks, set "
    "timezone. Else give the ranges as first-row and last-row, or split the file there."
)


class Placed(NamedTuple):
    """Some rows of the signal, and the span that labels them."""

    first: int
    end: int
    span: LabelledSpan


def with_labels(
    index: SignalIndex,
    shares: Sequence[Sequence[Share]],
    settings: Settings,
    book: LabelBook,
    coverage: Coverage,
) -> SignalIndex:
    """`shares` has each recording's tables."""
    layers: dict[int, list[Placed]] = {}
    overlay = Overlay(index, settings, book, coverage)
    for number, own in enumerate(shares):
        try:
            for layer, group in groupby(sorted(own, key=lambda s: s.table.layer), lambda s: s.table.layer):
                layers.setdefault(layer, []).extend(overlay.placed(number, list(group)))
        except FedsenseError as error:
            index.findings.problems.append((index.findings.recordings[number].name, str(error)))
    for layer in sorted(layers):
        index = _relabelled(index, sorted(layers[layer], key=lambda each: each.first), book)
    return index


def _relabelled(index: SignalIndex, placed: list[Placed], book: LabelBook) -> SignalIndex:
    ranges = np.array([each[:2] for each in placed], np.int64).reshape(-1, 2)
    index, is_within = index.split(ranges)
    owners = np.searchsorted(ranges[:, 0], index.first_rows[is_within], side="right") - 1
    labels = np.array([each.span.number(book) for each in placed], np.int64)[owners]
    is_guess = np.array([each.span.is_guess for each in placed], bool)[owners]
    index.stretches[is_within, LABEL] = labels.clip(UNLABELLED)
    earlier = index.truths[is_within]
    index.stretches[is_within, TRUTH] = np.where(
        is_guess & ((labels != OTHER) | (earlier >= 0)), earlier, labels
    )
    return index


class Overlay:
    def __init__(self, index: SignalIndex, settings: Settings, book: LabelBook, coverage: Coverage) -> None:
        self._index = index
        self._settings = settings
        self._book = book
        self._coverage = coverage
        self._starts = index.starts
        self._moments = index.moments
        self._lengths = index.lengths
        self._is_dated = index.is_dated
        self._study_start = float(self._starts[self._is_dated].min()) if self._is_dated.any() else None

    def placed(self, number: int, shares: list[Share]) -> list[Placed]:
        """Return where some tables' ranges lie on one recording."""
        index = self._index
        facts = index.findings.recordings[number]
        own = np.arange(*np.searchsorted(index.recordings, [number, number + 1]))
        if not len(own):
            return []
        dates = self._starts[own][self._is_dated[own]]
        extent = float(np.ptp(self._starts[own]) + self._lengths[own[-1]] * 1e6 / index.rate)
        zone = zone_of(facts, self._settings.timezone)
        first_date = float(dates[0]) if len(dates) else None
        setting = Setting(
            facts, index.rate, extent, first_date, self._study_start, zone, self._settings.date_order
        )
        found = []
        for share in shares:
            times = times_of(share.table, setting)
            if not times.have_dates:
                refuse_rivals(share, facts.name)
            index.findings.forms.append((share.table.file.name, f"labels as ranges of time: {times.reading}"))
            spans = spans_of(share.table, np.rint(times.starts), np.rint(times.ends))
            placed = self._on_laps(spans, own, times, facts.name)
            self._coverage.add_times(
                setting, spans, times, [(p.span, (p.end - p.first) / index.rate) for p in placed]
            )
            found += placed
        if shares[1:]:
            rows = without_overlaps([replace(p.span, start=p.first, end=p.end) for p in found], self._book)
            found = [Placed(int(span.start), int(span.end), span) for span in rows]
        return found

    def _on_laps(self, spans: list[LabelledSpan], own: Array, times: RangeTimes, name: str) -> list[Placed]:
        """Where a clock goes back, a table that does so too says by its order which lap each range is of."""
        starts = (self._moments if times.are_true else self._starts)[own]
        laps = laps_of(starts, self._lengths[own] * 1e6 / self._index.rate)
        ends = starts + self._lengths[own] * 1e6 / self._index.rate
        if "lap" in spans[0].table.roles:
            return self._on_stated_laps(spans, own, starts, ends, laps)
        edges = np.array([(span.start, span.end - span.start) for span in spans])
        table_laps = laps_of(*edges.T) if laps[-1] else np.zeros(len(spans), int)
        is_ordered = spans[0].table.is_our_own or table_laps[-1] == laps[-1]
        found: list[Placed] = []
        lap = 0
        for number in range(table_laps[-1] + 1) if is_ordered else [None]:
            chosen = [span for span, at in zip(spans, table_laps, strict=True) if number in (at, None)]
            candidates = range(lap, laps[-1] + 1)
            if is_ordered and table_laps[-1] < laps[-1]:  # one that is too short has no rows
                first, last = chosen[0].start + 1e6, chosen[-1].end - 1e6
                holding = (
                    at for at in candidates if starts[laps == at][0] <= first and last <= ends[laps == at][-1]
                )
                lap = next(holding, lap)
            is_open = (
                laps == lap
                if is_ordered and (number or table_laps[-1] or "confidence" in spans[0].table.roles)
                else laps >= 0
            )
            for span in without_overlaps(chosen, self._book):
                hit = np.flatnonzero(is_open & (starts < span.end) & (ends > span.start))
                if len(hit) and laps[hit[0]] != laps[hit[-1]]:
                    raise FedsenseError(RESTARTED.format(span, name))
                found += self._rows(span, own[hit], starts[hit])
            lap += 1
        return found

    def _on_stated_laps(
        self, spans: list[LabelledSpan], own: Array, starts: Array, ends: Array, laps: Array
    ) -> list[Placed]:
        found = []
        for lap in range(laps[-1] + 1):
            stated = [span for span in spans if (span.source.cells["lap"] or "0") == str(lap)]
            for span in without_overlaps(stated, self._book):
                hit = np.flatnonzero((laps == lap) & (starts < span.end) & (ends > span.start))
                found += self._rows(span, own[hit], starts[hit])
        return found

    def _rows(self, span: LabelledSpan, stretches: Array, starts: Array) -> list[Placed]:
        # Half a microsecond keeps a row whose own time was given.
        offsets = (np.c_[[span.start, span.end]] - 0.5 - starts) * (self._index.rate / 1e6)
        rows = self._index.first_rows[stretches] + np.ceil(offsets).clip(0, self._lengths[stretches]).astype(
            int
        )
        return [Placed(first, end, span) for first, end in rows.T.tolist() if end > first]
