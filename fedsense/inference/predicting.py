"""Predicting over a recording or a live stream."""

import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from common.errors import FedsenseError
from common.models.heads import Predictor
from common.options import Overrides
from common.settings import Settings
from common.store.model_file import StoredModel
from fedsense.inference.prediction import Prediction
from fedsense.inference.reading import reading_settings, stream_windows
from fedsense.inference.sources import Opened, RecordingSource, open_recordings
from fedsense.inference.unit_watch import UnitWatch


class Span(NamedTuple):
    """A prediction in microseconds, over `windows` windows."""

    start: float
    end: float
    label: str
    confidence: float
    windows: int = 1


def merged(spans: Iterable[Span]) -> Iterator[Span]:
    """Join touching spans of one label, averaging their confidence.

    Unlike ones meet halfway through their overlap.
    """
    current: Span | None = None
    for span in spans:
        touches = current is not None and span.start <= current.end + 1
        if current and touches and span.label == current.label:
            count = current.windows + 1
            confidence = current.confidence + (span.confidence - current.confidence) / count
            current = Span(current.start, span.end, span.label, confidence, count)
            continue
        if current:
            boundary = (span.start + current.end) / 2
            yield current._replace(end=boundary) if touches else current
            span = span._replace(start=boundary) if touches else span
        current = span
    if current:
        yield current


def _warn(text: str) -> None:
    warnings.warn(text, stacklevel=2)


def predict_recording(
    label: Predictor, stored: StoredModel, source: RecordingSource, overrides: Overrides, *, merge: bool
) -> Iterator[Prediction]:
    """Yield predictions, a recording at a time. `label` gives windows their labels and confidences."""
    settings = reading_settings(stored, overrides)
    short, is_answered = [], False
    for opened in open_recordings(source, settings, stored.federation.layout.sample_rate, _warn):
        spans, span = _spans(label, opened, settings, UnitWatch(stored, opened.name, _warn)), None
        for span in merged(spans) if merge else spans:
            clock = opened.signal.clock
            prediction = Prediction(clock.at(span.start), clock.at(span.end), span.label, span.confidence)
            prediction.recording = None if opened.is_alone else opened.name
            yield prediction
        is_answered |= span is not None
        if span is None:
            rate = opened.signal.rate or 1
            short.append(
                f"{opened.name} is shorter than a window: the model needs {settings.window} rows at {rate:g} "
                f"Hz ({settings.window / rate:g} s) without a gap."
            )
    if not is_answered:
        raise FedsenseError(short[0])
    for text in short:
        _warn(text)


def _spans(label: Predictor, opened: Opened, settings: Settings, units: UnitWatch) -> Iterator[Span]:
    for windows, starts in stream_windows(opened, settings):
        units.look_at(windows)
        length = settings.window * 1e6 / opened.signal.rate
        columns = (array.tolist() for array in (starts, *label(windows)))
        for start, name, confidence in zip(*columns, strict=True):
            yield Span(start, start + length, name, confidence)
