"""Predicting over a recording or a live stream."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial

from common.arrays import Array
from common.errors import FedsenseError
from common.options import Overrides
from common.settings import Settings
from common.store.model_file import StoredModel
from fedsense.model.diary import Span, merged, smoothed
from fedsense.model.prediction import Prediction
from fedsense.model.reading import reading_settings, stream_windows
from fedsense.model.sources import Opened, RecordingSource, open_recordings
from fedsense.model.unit_watch import UnitWatch

MAX_SMOOTHING_SECONDS = 3600
_SAID = ContextVar[list[str]]("said")
# Gives windows their labels and confidences.
Labeller = Callable[[Array], tuple[Array, Array]]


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
    label: Labeller,
    stored: StoredModel,
    source: RecordingSource,
    overrides: Overrides,
    *,
    merge: bool,
    smooth: float = 0,
) -> Iterator[Prediction]:
    """Yield predictions, a recording at a time."""
    for opened, span in _answered(label, stored, source, overrides, smooth, merged if merge else iter):
        clock = opened.signal.clock
        prediction = Prediction(clock.at(span.start), clock.at(span.end), span.label, span.confidence)
        prediction.recording = None if opened.is_alone else opened.name
        yield prediction


def durations(
    label: Labeller, stored: StoredModel, source: RecordingSource, overrides: Overrides, smooth: float
) -> Iterator[tuple[str, float]]:
    """Yield each window's label, and the seconds that it stands for."""
    for _, span in _answered(label, stored, source, overrides, smooth, partial(merged, join=False)):
        yield span.label, (span.end - span.start) / 1e6


def _answered(
    label: Labeller,
    stored: StoredModel,
    source: RecordingSource,
    overrides: Overrides,
    smooth: float,
    arrange: Callable[[Iterator[Span]], Iterator[Span]],
) -> Iterator[tuple[Opened, Span]]:
    settings = reading_settings(stored, overrides)
    short, is_answered = [], False
    for opened in open_recordings(source, settings, stored.federation.layout.sample_rate, warn):
        spans, span = window_spans(label, stored, opened, settings, smooth), None
        for span in arrange(spans):
            yield opened, span
        is_answered |= span is not None
        if span is None:
            short.append(too_short(opened, settings))
    if not is_answered:
        raise FedsenseError(short[0])
    for text in short:
        warn(text)


def too_short(opened: Opened, settings: Settings) -> str:
    """Say why a recording gave no window."""
    rate = opened.signal.rate or 1
    return (
        f"{opened.name} is shorter than a window: the model needs {settings.window} rows at {rate:g} "
        f"Hz ({settings.window / rate:g} s) without a gap."
    )


def window_spans(
    label: Labeller, stored: StoredModel, opened: Opened, settings: Settings, smooth: float
) -> Iterator[Span]:
    """Return a span for each window of a recording, smoothed over some seconds."""
    if not 0 <= smooth <= MAX_SMOOTHING_SECONDS:
        raise FedsenseError(f"smooth must be from 0 to {MAX_SMOOTHING_SECONDS:,} seconds, not {smooth}.")

    def spans() -> Iterator[Span]:
        units = UnitWatch(stored, opened.name, warn)
        for windows in stream_windows(opened, settings):
            units.look_at(samples := windows[:])
            length = settings.window * 1e6 / opened.signal.rate
            columns = (
                array.tolist() for array in (windows.times.starts, *label(samples), windows.times.segments)
            )
            for start, name, confidence, segment in zip(*columns, strict=True):
                yield Span(start, start + length, name, confidence, segment)

    return smoothed(spans(), smooth * 1e6) if smooth else spans()
