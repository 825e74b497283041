"""A signal's bouts on the wearer's own time: a model's answers or only the wear, and sleep over those."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from common.arrays import Array
from fedsense.model.answering import Answerer
from fedsense.model.diary.epochs import stretch_starts, tracks_of
from fedsense.model.diary.sleep import SLEEP
from fedsense.model.prediction import UNKNOWN_LABEL
from fedsense.model.spans import Span, merged
from fedsense.recordings.index import FIRST_ROW, START_TIME, UNWORN, RecordingFacts, SignalIndex
from fedsense.recordings.signal import Signal
from fedsense.recordings.wear import NOT_WORN


class Bout(NamedTuple):
    """`span` is in its recording's own times. Adding `shift` to its seconds gives those of its `track`."""

    recording: RecordingFacts
    span: Span
    track: int
    shift: float
    stretch: int  # of its recording, from which its times go on

    def rows(self, index: SignalIndex) -> tuple[int, int]:
        first, start = index.stretches[self.stretch, [FIRST_ROW, START_TIME]].tolist()
        times = (self.span.start, self.span.end)
        begin, end = (
            min(first + round((time - start) * index.rate / 1e6), index.row_count) for time in times
        )
        return begin, end


def _covering(signal: Signal, answerer: Answerer | None, worn: str) -> Iterator[Span]:
    """What is left after a segment's last window goes to that one, and a segment without any is unknown."""
    index = signal.index
    is_unworn = (index.labels[index.begins_segment] == UNWORN).tolist()
    spans = merged(answerer.of_signal(signal)) if answerer else iter(())
    span = next(spans, None)
    for segment, (start, end) in enumerate(signal.segment_ranges()):
        own = []
        while span and span.segment == segment:
            own.append(span)
            span = next(spans, None)
        if is_unworn[segment]:
            yield Span(start, end, NOT_WORN, 1.0, segment, strange=np.nan)
        elif own:
            yield from (*own[:-1], own[-1]._replace(end=end))
        else:
            yield Span(
                start, end, *((UNKNOWN_LABEL, 0.0) if answerer else (worn, np.nan)), segment, strange=np.nan
            )


def bouts_of(signal: Signal, answerer: Answerer | None, worn: str) -> Iterator[Bout]:
    """Yield bouts that cover the whole signal. Without a model, the time that was `worn` has that label."""
    index = signal.index
    tracks = tracks_of(index).tolist()
    shifts = (stretch_starts(index) - index.stretches[:, START_TIME] / 1e6).tolist()
    for span in _covering(signal, answerer, worn):
        for recording, start, end, stretch in signal.in_files(span.segment, span.start, span.end):
            yield Bout(
                recording, span._replace(start=start, end=end), tracks[stretch], shifts[stretch], stretch
            )


def with_sleep(bouts: Iterable[Bout], sleep: dict[int, Array]) -> Iterator[Bout]:
    """Cut each track's (start, end) times asleep out of the worn bouts. Like ones that meet become one."""
    last: Bout | None = None
    for bout in bouts:
        span = bout.span
        edges = sleep.get(bout.track, np.empty(0)).ravel() * (span.label != NOT_WORN)
        first, last_edge = np.searchsorted(edges, np.array([span.start, span.end]) / 1e6 + bout.shift)
        own = np.rint(1e6 * (edges[first:last_edge] - bout.shift))
        cuts = [span.start, *own[(own > span.start + 1e3) & (own < span.end - 1e3)].tolist(), span.end]
        for start, end in pairwise(cuts):
            part = span._replace(start=start, end=end)
            if np.searchsorted(edges, (start + end) / 2e6 + bout.shift) % 2:
                part = part._replace(label=SLEEP, confidence=1.0, strange=np.nan)
            goes_on = last and last.recording is bout.recording and last.span.end == start
            if last and goes_on and last.span.label == part.label:
                last = last._replace(span=last.span._replace(end=end))
                continue
            yield from [last] if last else ()
            last = bout._replace(span=part)
    yield from [last] if last else ()
