"""Predicting over a recording or a live stream."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from itertools import chain

from common.arrays import Array
from common.device_data import Times
from common.errors import FedsenseError
from common.options import Overrides
from common.settings import Settings
from common.store.model_file import StoredModel
from common.wear import NOT_WORN
from fedsense.model.over_time import Judge, alone, in_bouts
from fedsense.model.prediction import Prediction
from fedsense.model.reading import reading_settings, stream_windows
from fedsense.model.sources import Opened, RecordingSource, open_recordings
from fedsense.model.spans import Span, merged, smoothed
from fedsense.model.unit_watch import UnitWatch
from fedsense.recordings.signal.resampling import Piece

MAX_SMOOTHING_SECONDS = 3600
_SAID = ContextVar[list[str]]("said")
UNLIKE_FROM, LEAST_JUDGED = 0.6, 30  # a share of the worn windows, and their number
UNLIKE = (
    "{:.0%} of {} is unlike the training data. Either those activities were not taught, or the sensor was "
    "worn on another part of the body or turned another way. If it was, the other answers mean little too."
)


def warn(text: str) -> None:
    """Tell the caller of something that does not stop the answers."""
    _SAID.get([]).append(text)
    warnings.warn(text, stacklevel=2)


@contextmanager
def noting_warnings() -> Iterator[list[str]]:
    """Yield a list that gets each warning of the block, whatever the caller's filters do with it."""
    token = _SAID.set([])
    try:
        yield _SAID.get()
    finally:
        _SAID.reset(token)


def predict_recording(
    judge: Judge,
    stored: StoredModel,
    source: RecordingSource,
    overrides: Overrides,
    *,
    merge: bool,
    smooth: float = 0,
) -> Iterator[Prediction]:
    """Yield predictions, a recording at a time."""
    for opened, span in _answered(judge, stored, source, overrides, smooth, merged if merge else None):
        clock = opened.signal.clock
        prediction = Prediction(clock.at(span.start), clock.at(span.end), span.label, span.confidence)
        prediction.recording = None if opened.is_alone else opened.name
        yield prediction


def durations(
    judge: Judge, stored: StoredModel, source: RecordingSource, overrides: Overrides, smooth: float
) -> Iterator[tuple[str, float]]:
    """Yield each window's label, and the seconds that it stands for."""
    for _, span in _answered(judge, stored, source, overrides, smooth, partial(merged, join=False)):
        yield span.label, (span.end - span.start) / 1e6


def _answered(
    judge: Judge,
    stored: StoredModel,
    source: RecordingSource,
    overrides: Overrides,
    smooth: float,
    arrange: Callable[[Iterator[Span]], Iterator[Span]] | None,
) -> Iterator[tuple[Opened, Span]]:
    settings = reading_settings(stored, overrides)
    short, is_answered, stops = [], False, list[BaseException]()
    for opened in open_recordings(source, settings, stored.federation.layout.sample_rate, warn):
        opened = replace(opened, pieces=_until_stopped(opened.pieces, stops))
        spans, span = window_spans(judge, stored, opened, settings, smooth, over_time=bool(arrange)), None
        for span in arrange(spans) if arrange else spans:
            yield opened, span
        if stops:
            raise stops[0]
        is_answered |= span is not None
        if span is None:
            short.append(too_short(opened, settings))
    if not is_answered:
        raise FedsenseError(short[0])
    for text in short:
        warn(text)


def _until_stopped(pieces: Iterator[Piece], stops: list[BaseException]) -> Iterator[Piece]:
    """End at Ctrl-C or at a fault in the source, so that the windows that wait for an answer still get it."""
    try:
        yield from pieces
    except (KeyboardInterrupt, FedsenseError) as stop:
        stops.append(stop)


def too_short(opened: Opened, settings: Settings) -> str:
    """Say why a recording gave no window."""
    rate = opened.signal.rate or 1
    return (
        f"{opened.name} is shorter than a window: the model needs {settings.window} rows at {rate:g} "
        f"Hz ({settings.window / rate:g} s) without a gap."
    )


def window_spans(
    judge: Judge,
    stored: StoredModel,
    opened: Opened,
    settings: Settings,
    smooth: float = 0,
    *,
    over_time: bool = True,
) -> Iterator[Span]:
    """Yield a span for each window of a recording: smoothed over some seconds, else in bouts, else alone."""
    if not 0 <= smooth <= MAX_SMOOTHING_SECONDS:
        raise FedsenseError(f"smooth must be from 0 to {MAX_SMOOTHING_SECONDS:,} seconds, not {smooth}.")
    units, cut = UnitWatch(stored, opened.name, warn), stream_windows(opened, settings)
    if (first := next(cut, None)) is None:  # only now is the rate known
        return

    def batches() -> Iterator[tuple[Array, Times]]:
        for windows in chain([first], cut):
            units.look_at(samples := windows[:])
            yield samples, windows.times

    if over_time and not smooth:
        spans = in_bouts(judge, stored, batches(), settings, opened.signal.rate)
    else:
        spans = alone(judge, stored, batches(), opened.signal.rate)
    worn, strange = 0, 0.0
    for span in smoothed(spans, smooth * 1e6) if smooth else spans:
        if span.label != NOT_WORN:
            worn, strange = worn + 1, strange + span.strange
        yield span
    if worn >= LEAST_JUDGED and strange > UNLIKE_FROM * worn:
        warn(UNLIKE.format(strange / worn, opened.name))
