"""A live stream's answers. It is cleaned by the stages that a file is, and cut as its rows arrive."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, groupby
from typing import IO, Any

from common.arrays import Array, blocks
from common.device_data import BLOCK_VALUES, Times
from common.errors import FedsenseError
from common.settings import Settings
from fedsense.model.answering import Answerer
from fedsense.model.over_time import Pace
from fedsense.model.spans import Span
from fedsense.recordings import wear
from fedsense.recordings.cleaning.even import EvenSignal
from fedsense.recordings.cleaning.resampling import Piece
from fedsense.recordings.cleaning.sources import SensorSource
from fedsense.recordings.notes import Log, warn
from fedsense.recordings.rows import Rows
from fedsense.recordings.table.delimited import TextTable
from fedsense.recordings.table.streams import Feed
from fedsense.recordings.windows import Stretches, Windows


class LiveStream:
    """Ctrl-C or a fault in the source ends its windows, so that those which await an answer still get it."""

    def __init__(self, source: IO[Any], settings: Settings, rate: float | None) -> None:
        self._settings = settings
        self._feed = Feed(source)
        log = Log("The stream", warn)
        self._table = TextTable(
            self._feed.chunks(), log, settings, is_stream=True, is_live=self._feed.is_live
        )
        self.signal = EvenSignal(log.name, settings, rate)
        self._stop: BaseException | None = None

    def spans(self, answerer: Answerer) -> Iterator[Span]:
        """Yield a span for each window."""
        windows = self.windows()
        first = next(windows, None)  # only now is the rate known
        if first is None:
            self.raise_if_stopped()
            rate = self.signal.rate or 1
            raise FedsenseError(
                f"The stream is shorter than a window: the model needs {self._settings.window} rows at "
                f"{rate:g} Hz ({self._settings.window / rate:g} s) without a gap."
            )
        pace = Pace.of(answerer.stored, self._settings, self.signal.rate)
        are_still = deque[bool]()

        def batches() -> Iterator[tuple[Array, Times]]:
            for batch in chain([first], windows):
                samples = batch[:]
                if answerer.gives_bouts:
                    are_still.extend(pace.stillness.of(samples).tolist())
                yield samples, batch.times

        spans = answerer.spans(batches(), self.signal.rate, "The stream")
        yield from _with_not_worn(spans, are_still, pace.hop) if answerer.gives_bouts else spans

    def raise_if_stopped(self) -> None:
        if self._stop:
            raise self._stop

    def _pieces(self) -> Iterator[Piece]:
        try:
            yield from self.signal.from_one(SensorSource(self._table, self._settings))
        except (KeyboardInterrupt, FedsenseError) as stop:
            self._stop = stop

    def windows(self) -> Iterator[Windows]:
        """Yield the windows in batches, each as soon as its last row has been read."""
        window = self._settings.window
        hop = self._settings.hop
        held: Rows | None = None
        gaps = 0
        offset = 0  # of the next window in `held`; past its end when the stride is longer than a window
        for piece in self._pieces():
            if held is None or piece.follows_gap:
                held = piece.rows
                offset = 0
            else:
                held += piece.rows
            gaps += piece.follows_gap
            found = Windows.cut(
                held.values, Stretches.whole(0, 0, gaps, offset), window, hop, self.signal.rate
            )
            found = replace(found, times=replace(found.times, starts=held.times[found.first_rows]))
            for block in blocks(len(found), BLOCK_VALUES // (window * len(self._settings.channels))):
                yield found.take(block)
            used = offset + len(found) * hop
            offset = max(used - len(held), 0)
            held = held[used:]
            self._feed.await_lines(int((offset + window - len(held)) * self.signal.rows_a_step))


def _with_not_worn(spans: Iterator[Span], are_still: deque[bool], hop: float) -> Iterator[Span]:
    """Hold still windows back until the sensor moves, or has been still for too long to be worn."""
    for is_still, run in groupby(spans, lambda _: are_still.popleft()):
        held: list[Span] = []
        for count, span in enumerate(run, 1):
            held.append(span)
            if not is_still:
                yield held.pop()
            elif count >= wear.least_windows(hop):
                yield from (each._replace(label=wear.NOT_WORN, confidence=1.0) for each in held)
                held.clear()
        yield from held
