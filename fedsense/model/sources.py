"""What can be predicted on: a file, a folder, a DataFrame or a stream, each as one or more even signals."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import IO, Any

import pandas as pd

from common.errors import FedsenseError
from common.names import grouped
from common.settings import Settings
from fedsense.recordings.files import RecordingFile, by_device
from fedsense.recordings.index import Findings
from fedsense.recordings.layout.grouping import Recording
from fedsense.recordings.layout.listing import find_recordings
from fedsense.recordings.layout.walking import is_folder
from fedsense.recordings.notes import Log
from fedsense.recordings.planning import plan_device
from fedsense.recordings.reading import RecordingReader
from fedsense.recordings.signal.even import EvenSignal
from fedsense.recordings.signal.resampling import Piece
from fedsense.recordings.signal.sources import Source
from fedsense.recordings.table.base import Table
from fedsense.recordings.table.delimited import TextTable
from fedsense.recordings.table.streams import Feed
from fedsense.recordings.table.typed import FrameTable

RecordingSource = str | PathLike[str] | IO[Any] | pd.DataFrame
Warn = Callable[[str], None]
READ_COLUMNS = ("device", "recording", "time")  # with which the frames of `fedsense.read` begin


@dataclass(frozen=True)
class Opened:
    """A recording that is being read. `is_alone` if its source holds no other."""

    name: str
    signal: EvenSignal
    pieces: Iterator[Piece]
    is_alone: bool = True
    feed: Feed | None = None


def open_recordings(
    source: RecordingSource, settings: Settings, rate: float | None, warn: Warn
) -> Iterator[Opened]:
    """Yield each recording at `rate` Hz. A model that does not know its rate takes the rows as they come."""
    if isinstance(source, str | PathLike):
        planned = _plan(Path(source).expanduser(), str(source), settings, warn)
        for each in planned:
            reader = RecordingReader(each, settings, rate)
            yield Opened(reader.name, reader.signal, reader.pieces(), len(planned) == 1)
            for _, text in reader.warnings():
                warn(text)
    elif isinstance(source, pd.DataFrame):
        yield from _frames(source, settings, rate, warn)
    else:
        feed, log = Feed(source), Log("The stream", warn)
        table = TextTable(feed.chunks(), log, settings, is_stream=True, is_live=feed.is_live)
        yield _opened(table, settings, rate, feed=feed)


def _opened(
    table: Table, settings: Settings, rate: float | None, *, is_alone: bool = True, feed: Feed | None = None
) -> Opened:
    signal, source = EvenSignal(table.name, settings, rate), Source(table, settings)
    return Opened(table.name, signal, signal.from_one(source), is_alone, feed)


def _plan(path: Path, name: str, settings: Settings, warn: Warn) -> list[Recording]:
    if not is_folder(path):
        return [Recording((RecordingFile(path, name, ""),))]
    findings, planned = Findings(), list[Recording]()
    listed = find_recordings(path, settings, is_part=True)
    for files in by_device(listed.files).values():
        plan = plan_device([file for file in files if file.role == "table"], settings, findings)
        planned += [each.recording for each in plan.recordings]
    if findings.problems:
        raise FedsenseError(grouped(findings.problems)[0])
    if not planned:
        raise FedsenseError(f"{name} has no recordings with rows of numbers.")
    for text in (*listed.remarks, *grouped(findings.warnings)):
        warn(text)
    return planned


def _frames(frame: pd.DataFrame, settings: Settings, rate: float | None, warn: Warn) -> Iterator[Opened]:
    parts = [("The DataFrame", frame)]
    if set(READ_COLUMNS) <= set(frame.columns) and frame["time"].dtype.kind == "f":
        settings = settings.replace(time_column="time", time_unit="s", sensor_column="none")
        groups = frame.groupby(["device", "recording"], sort=False, dropna=False)
        parts = [(str(rows["recording"].iloc[0]), rows) for _, rows in groups] or parts
    for name, rows in parts:
        table = FrameTable(rows, Log(name))
        yield _opened(table, settings, rate, is_alone=len(parts) == 1)
        for text in table.log.warnings():
            warn(text)
