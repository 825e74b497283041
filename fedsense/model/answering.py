"""A model's answer for each window of a signal. Predicting, scoring and the diary all ask here."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass

from common.arrays import Array, blocks
from common.device_data import BLOCK_VALUES, Samples, Times
from common.errors import FedsenseError
from common.settings import Settings
from common.store.model_file import StoredModel
from fedsense.model.over_time import Batches, Judge, alone, in_bouts
from fedsense.model.spans import Span, smoothed
from fedsense.model.unit_watch import UnitWatch
from fedsense.recordings.index import UNWORN
from fedsense.recordings.notes import warn
from fedsense.recordings.signal import Signal
from fedsense.recordings.wear import NOT_WORN

MAX_SMOOTHING_SECONDS = 3600
UNLIKE_FROM, LEAST_JUDGED = 0.6, 30  # a share of the windows, and their number
UNLIKE = (
    "{:.0%} of {} is unlike the training data. Either those activities were not taught, or the sensor was "
    "worn on another part of the body or turned another way. If it was, the other answers mean little too."
)


@dataclass(frozen=True)
class Answerer:
    """Its answers are smoothed over `smooth` seconds; else, `over_time`, in bouts; else each window's own."""

    judge: Judge
    stored: StoredModel
    settings: Settings
    smooth: float = 0
    over_time: bool = True

    def __post_init__(self) -> None:
        if not 0 <= self.smooth <= MAX_SMOOTHING_SECONDS:
            raise FedsenseError(
                f"smooth must be from 0 to {MAX_SMOOTHING_SECONDS:,} seconds, not {self.smooth}."
            )

    @property
    def gives_bouts(self) -> bool:
        return self.over_time and not self.smooth

    def spans(self, batches: Batches, rate: float, name: str | None = None) -> Iterator[Span]:
        """Yield a span for each window. With their source's `name`, warn if they do not suit the model."""
        if name:
            batches = UnitWatch(self.stored, name).watching(batches)
        if self.gives_bouts:
            spans = in_bouts(self.judge, self.stored, batches, self.settings, rate)
        else:
            spans = alone(self.judge, self.stored, batches, rate)
        count = 0
        strange = 0.0
        for span in smoothed(spans, self.smooth * 1e6) if self.smooth else spans:
            count += 1
            strange += span.strange
            yield span
        if name and count >= LEAST_JUDGED and strange > UNLIKE_FROM * count:
            warn(UNLIKE.format(strange / count, name))

    def of_signal(self, signal: Signal) -> Iterator[Span]:
        """Yield a span for each window, in its segment's times. Those that were not worn need no model."""
        index = signal.index
        windows = signal.windows(self.settings.window, self.settings.hop)
        is_worn = index.labels[index.stretch_of(windows.first_rows)] != UNWORN
        worn = windows.take(is_worn)
        unworn = windows.times.take(~is_worn)
        length = self.settings.window * 1e6 / index.rate
        places = zip(unworn.starts.tolist(), unworn.segments.tolist(), strict=True)
        return heapq.merge(
            self.spans(in_batches(worn, worn.times), index.rate, signal.name),
            (Span(start, start + length, NOT_WORN, 1.0, segment) for start, segment in places),
            key=lambda span: span.segment,
        )


def in_batches(windows: Samples, times: Times) -> Iterator[tuple[Array, Times]]:
    """Read windows a few megabytes at a time."""
    for block in blocks(len(windows), BLOCK_VALUES // (windows.shape[1] * windows.shape[2])):
        yield windows[block], times.take(block)
