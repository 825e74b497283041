"""Predicting over a recording or a live stream."""

import io
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from os import PathLike
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from common.data.recordings.rows import RowReader
from common.data.recordings.tables import Table, TextTable, open_table
from common.errors import FedsenseError
from common.settings import Overrides
from common.store.model_file import StoredModel
from fedsense.model import Model, Prediction
from fedsense.recordings.reading import reading_settings, stream_windows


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


def predict_recording(
    model: Model,
    stored: StoredModel,
    source: str | PathLike[str] | BinaryIO,
    overrides: Overrides,
    *,
    merge: bool,
) -> Iterator[Prediction]:
    """Yield the model's predictions in time order."""
    settings = reading_settings(stored, overrides)
    opening: AbstractContextManager[Table]
    if isinstance(source, str | PathLike):
        opening = open_table(Path(source), str(source), settings)
    else:
        opening = nullcontext(
            TextTable(cast(io.BufferedIOBase, source), "The stream", settings, is_live=True)
        )
    with opening as table:
        reader = RowReader(table, settings)
        # A model trained on arrays may not know its rate, and then takes the rows as they come.
        rate = model.sample_rate or 1e6 / reader.step
        length = settings.window * 1e6 / rate
        spans: Iterator[Span] = (
            Span(start, start + length, label, confidence)
            for windows, starts in stream_windows(reader, rate, settings)
            for start, label, confidence in zip(
                *(array.tolist() for array in (starts, *model.predict_with_confidence(windows))), strict=True
            )
        )
        span = None
        for span in merged(spans) if merge else spans:
            yield Prediction(
                reader.clock.at(span.start), reader.clock.at(span.end), span.label, span.confidence
            )
        if span is None:
            raise FedsenseError(
                f"{table.name} is shorter than a window: the model needs "
                f"{settings.window} rows at {rate:g} Hz "
                f"({length / 1e6:g} s) without a gap."
            )
