"""Reading a device's files once, into one even signal on disk and an index of it."""

import statistics
from collections import Counter
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from common import sensors as units
from common.arrays import Array
from common.errors import FedsenseError
from common.names import channel_difference, fold, listing
from common.settings import Settings
from fedsense.recordings.index import Findings, RecordingFacts, SignalIndex
from fedsense.recordings.label_book import LabelBook
from fedsense.recordings.labels.matching import share_out
from fedsense.recordings.labels.ranges import RangeTable, read_ranges
from fedsense.recordings.layout.files import RecordingFile
from fedsense.recordings.overlaps import overlaps
from fedsense.recordings.planning import Planned, plan_device
from fedsense.recordings.reading import RecordingReader

MIN_RISING_ROWS = 100


def commonest_channels(channel_lists: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    """Return the channels that most files or devices have. A tie goes to the longer list."""
    votes = Counter(tuple(map(fold, channels)) for channels in channel_lists)
    return max(channel_lists, key=lambda channels: (votes[tuple(map(fold, channels))], len(channels)))


def parse_device(files: Sequence[RecordingFile], settings: Settings, output: BinaryIO) -> SignalIndex:
    """Write the files' signal to `output` as float32 rows, at `sample-rate` or else at their median rate.

    One recording's problem does not hide another's: all are in the index's findings.
    """
    findings = Findings()
    plan = plan_device(files, settings, findings)
    tables = label_tables(plan.label_files, settings, findings)
    if not plan.recordings:
        if not findings.problems:
            names = listing(file.name for file in files)
            findings.problems.append(
                (names, f"{names}: there are no rows of numbers, so nothing is readable.")
            )
        return SignalIndex((), (), 1.0, 0, findings, np.empty((0, 4), np.int64), np.empty(0, np.int64))
    channels = commonest_channels([planned.channels for planned in plan.recordings])
    rate = settings.sample_rate or statistics.median_low(planned.rate for planned in plan.recordings)
    shares, strays = share_out(tables, [planned.recording for planned in plan.recordings])
    findings.warnings += strays
    writer, numbers = _SignalWriter(output, channels), {file.name: at for at, file in enumerate(files)}
    for planned, own in zip(plan.recordings, shares, strict=True):
        name = planned.recording.name
        files_of = planned.recording.files
        facts = RecordingFacts(name=name, files=[numbers[f.name] for f in files_of], own_rate=planned.rate)
        try:
            _require_channels(planned, channels)
            reader = RecordingReader(
                planned.recording, settings.replace(channels=channels), rate, writer.book, own
            )
            writer.add(len(findings.recordings), reader, facts)
            findings.warnings += reader.warnings()
            findings.forms += reader.forms
            findings.recordings.append(facts)
        except FedsenseError as error:
            findings.problems.append((name, str(error)))
    table = np.concatenate([np.empty((0, 5), np.int64), *writer.stretches])
    stretches, segments = table[:, :4], table[:, 4]
    if len(findings.recordings) > 1:
        warnings, forms = overlaps(findings.recordings, files, stretches, writer.row_count, rate)
        findings.warnings += warnings
        findings.forms += forms
    return SignalIndex(
        channels, tuple(writer.book.names), rate, writer.row_count, findings, stretches, segments
    )


def label_tables(files: list[RecordingFile], settings: Settings, findings: Findings) -> list[RangeTable]:
    """Read the tables of ranges, and note what is wrong with any."""
    tables = []
    for file in files:
        try:
            if fold(settings.label_file or "") == "none" or (settings.label_file and file.role != "labels"):
                findings.forms.append((file.name, "ranges that label-file does not name, not read"))
            else:
                tables.append(read_ranges(file, settings))
        except FedsenseError as error:
            (findings.warnings if file.role == "candidate" else findings.problems).append(
                (file.name, str(error))
            )
    return tables


def _require_channels(planned: Planned, channels: tuple[str, ...]) -> None:
    own, sensor = planned.channels, planned.recording.files[0].sensor
    if fold(f"{sensor}_{own[0]}") in map(fold, channels):  # the files of its other sensors are missing
        own = tuple(f"{sensor}_{name}" for name in own)
    if difference := channel_difference(own, channels):
        shared = [name for name in channels if fold(name) in map(fold, own)]
        advice = (
            f"To use those that all have, set channels={','.join(shared)}"
            if shared
            else "If the files are sensors of one recording, mark what differs with {sensor} in file-pattern."
        )
        raise FedsenseError(f"{planned.recording.name}: {difference}. {advice}")


class _SignalWriter:
    def __init__(self, output: BinaryIO, channels: tuple[str, ...]) -> None:
        self._output, self._channels = output, channels
        self._sensors = units.sensors(channels)
        self.book = LabelBook()
        self.stretches: list[Array] = []
        self.row_count = 0

    def add(self, number: int, reader: RecordingReader, facts: RecordingFacts) -> None:
        """Write a recording, and fill in its facts. One that fails midway leaves no stretch."""
        stretches, label, gaps = [], None, 0
        magnitudes, first = np.zeros(len(self._sensors)), None
        rises, is_flat = np.ones(len(self._channels), bool), np.ones(len(self._channels), bool)
        for piece in reader.pieces():
            rows, gaps = piece.rows, gaps + piece.follows_gap
            begins = np.append(piece.follows_gap or rows.labels[0] != label, np.diff(rows.labels) != 0)
            at = np.flatnonzero(begins)
            columns = (
                self.row_count + facts.rows + at,
                rows.labels[at],
                np.full(len(at), number),
                rows.times[at],
                np.full(len(at), gaps),
            )
            stretches.append(np.stack(columns, axis=1).astype(np.int64))
            self._output.write(rows.values.tobytes())
            magnitudes += [
                units.magnitudes(rows.values, g).sum(dtype=np.float64) for g in self._sensors.values()
            ]
            first = rows.values[0].copy() if first is None else first
            rises[rises] = (np.diff(rows.values[:, rises], axis=0) > 0).all(axis=0)
            is_flat[is_flat] = np.isclose(rows.values[:, is_flat], first[is_flat], rtol=1e-6, atol=0).all(
                axis=0
            )
            facts.rows += len(rows)
            label = rows.labels[-1]
        self.stretches += stretches
        self.row_count += facts.rows
        facts.clock, facts.gaps, facts.empty_cells = (
            reader.signal.clock,
            reader.signal.gaps,
            reader.signal.empty_cells,
        )
        if facts.rows:
            names = np.array(self._channels)
            facts.rising = names[rises].tolist() if facts.rows > MIN_RISING_ROWS else []
            facts.flat = names[is_flat].tolist()
            facts.magnitudes = dict(zip(self._sensors, (magnitudes / facts.rows).tolist(), strict=True))
