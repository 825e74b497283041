"""Predicting over a file, a folder, a DataFrame or a live stream."""

from collections.abc import Callable, Iterator
from functools import partial
from os import PathLike
from pathlib import Path
from typing import IO, Any

import pandas as pd

from common.options import Overrides
from common.store.model_file import StoredModel
from fedsense.model.answering import Answerer
from fedsense.model.live import LiveStream
from fedsense.model.over_time import Judge
from fedsense.model.prediction import Prediction
from fedsense.model.reading import open_study, reading_settings
from fedsense.model.spans import Span, merged
from fedsense.recordings.clock import Clock
from fedsense.recordings.study import Location

RecordingSource = Location | IO[Any] | pd.DataFrame
Arrange = Callable[[Iterator[Span]], Iterator[Span]]
# A span in the times of a recording's clock, and that recording's name if its source holds others.
Answer = tuple[Span, Clock, str | None]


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
    for span, clock, recording in _answers(
        judge, stored, source, overrides, smooth, merged if merge else None
    ):
        prediction = Prediction(clock.at(span.start), clock.at(span.end), span.label, span.confidence)
        prediction.recording = recording
        yield prediction


def durations(
    judge: Judge, stored: StoredModel, source: RecordingSource, overrides: Overrides, smooth: float
) -> Iterator[tuple[str, float]]:
    """Yield each window's label, and the seconds that it stands for."""
    for span, _, _ in _answers(judge, stored, source, overrides, smooth, partial(merged, join=False)):
        yield span.label, (span.end - span.start) / 1e6


def _answers(
    judge: Judge,
    stored: StoredModel,
    source: RecordingSource,
    overrides: Overrides,
    smooth: float,
    arrange: Arrange | None,
) -> Iterator[Answer]:
    answerer = Answerer(judge, stored, reading_settings(stored, overrides), smooth, over_time=bool(arrange))
    if not isinstance(source, str | PathLike | pd.DataFrame):
        yield from _of_stream(answerer, source, arrange)
    elif isinstance(source, str | PathLike) and (Path(source).is_fifo() or Path(source).is_char_device()):
        with Path(source).open("rb") as stream:
            yield from _of_stream(answerer, stream, arrange)
    else:
        yield from _of_study(answerer, source, overrides, arrange)


def _of_stream(answerer: Answerer, source: IO[Any], arrange: Arrange | None) -> Iterator[Answer]:
    stream = LiveStream(source, answerer.settings, answerer.stored.federation.layout.sample_rate)
    spans = stream.spans(answerer)
    for span in arrange(spans) if arrange else spans:
        yield span, stream.signal.clock, None
    stream.raise_if_stopped()


def _of_study(
    answerer: Answerer, source: Location | pd.DataFrame, overrides: Overrides, arrange: Arrange | None
) -> Iterator[Answer]:
    study = open_study(answerer.stored, source, overrides, takes_any_layout=True)
    for _, signal in study.signals(needs_labels=False):
        is_alone = len(study.people) == len(signal.index.findings.recordings) == 1
        spans = answerer.of_signal(signal)
        for span in arrange(spans) if arrange else spans:
            parts = list(signal.in_files(span.segment, span.start, span.end))
            if not arrange:  # a window stays whole, in the file in which it begins
                parts = [parts[0]._replace(end=parts[0].start + span.end - span.start)]
            for recording, start, end, _ in parts:
                yield (
                    span._replace(start=start, end=end),
                    recording.clock,
                    None if is_alone else recording.name,
                )
