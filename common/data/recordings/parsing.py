"""Reading a device's files once, into one even signal on disk and an index of it."""

import statistics
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import BinaryIO

import numpy as np

from common.arrays import Array
from common.data.recordings import units
from common.data.recordings.files import RecordingFile
from common.data.recordings.index import FileFacts, SignalIndex
from common.data.recordings.resampling import resampled
from common.data.recordings.rows import LabelBook, RowReader, Rows, typical_step
from common.data.recordings.tables import EmptyTableError, open_table
from common.errors import FedsenseError
from common.names import fold, listing
from common.settings import Settings

COMMON_RATES = (
    10,
    12.5,
    20,
    25,
    30,
    32,
    40,
    50,
    52,
    60,
    64,
    80,
    100,
    104,
    120,
    125,
    128,
    200,
    250,
    256,
    400,
    500,
    1000,
)
RATE_TOLERANCE = 0.03
RATE_ROWS = 2000


def nominal_rate(step: float) -> float:
    """Return the rate that a sensor with this many microseconds between rows was probably set to."""
    rate = 1e6 / step
    nearest = min(COMMON_RATES, key=lambda common: abs(common - rate))
    return float(nearest if abs(nearest / rate - 1) <= RATE_TOLERANCE else f"{rate:.3g}")


def probe(file: RecordingFile, settings: Settings) -> tuple[tuple[str, ...], float]:
    """Return a file's channels and its own rate, from its first rows."""
    with open_table(file.path, file.name, settings) as table:
        reader = RowReader(table, settings)
        times = np.empty(0)
        for rows in reader.rows() if reader.columns.time else ():
            if len(times := np.append(times, rows.times)) >= RATE_ROWS:
                break
        return tuple(reader.columns.channels), nominal_rate(typical_step(times) or reader.step)


def commonest_channels(channel_lists: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    """Return the channels that most files or devices have. A tie goes to the longer list."""
    votes = Counter(tuple(map(fold, channels)) for channels in channel_lists)
    return max(channel_lists, key=lambda channels: (votes[tuple(map(fold, channels))], len(channels)))


def parse_device(files: Sequence[RecordingFile], settings: Settings, output: BinaryIO) -> SignalIndex:
    """Write the files' signal to `output` as float32 rows, at `sample-rate` or else at their median rate."""
    probes = {}
    for file in files:
        with suppress(EmptyTableError):
            probes[file] = probe(file, settings)
    if not probes:
        raise FedsenseError(f"{listing(file.name for file in files)}: there are no rows of numbers.")
    channels = commonest_channels([found for found, _ in probes.values()])
    for file, (found, _) in probes.items():
        if extra := [name for name in found if fold(name) not in map(fold, channels)]:
            raise FedsenseError(
                f"{file.name} has channels that the device's other files lack: {listing(extra)}. "
                f"To leave them out, set channels={','.join(channels)}"
            )
    rate = settings.sample_rate or statistics.median_low(rate for _, rate in probes.values())
    writer = _SignalWriter(output, settings.replace(channels=channels), rate)
    facts = [
        writer.add(number, file, probes[file][1]) if file in probes else FileFacts(name=file.name)
        for number, file in enumerate(files)
    ]
    stretches = np.concatenate([np.empty((0, 4), np.int64), *writer.stretches])
    return SignalIndex(channels, tuple(writer.book.names), rate, writer.row_count, facts, stretches)


class _SignalWriter:
    def __init__(self, output: BinaryIO, settings: Settings, rate: float) -> None:
        self._output, self._settings, self._rate = output, settings, rate
        self._sensors = units.sensors(settings.channels)
        self.book = LabelBook()
        self.stretches: list[Array] = []
        self.row_count = 0

    def add(self, number: int, file: RecordingFile, own_rate: float) -> FileFacts:
        settings, first_row = self._settings, self.row_count
        segments, label = 0, None
        magnitudes, empty_cells = np.zeros(len(self._sensors)), np.zeros(len(settings.channels), np.int64)
        rises = np.ones(len(settings.channels), bool)

        def tally(rows: Rows) -> Rows:
            empty_cells[:] += np.isnan(rows.values).sum(axis=0)
            rises[:] &= (np.diff(rows.values, axis=0) > 0).all(axis=0)
            return rows

        try:
            default_label = self.book.number(file.label)
        except FedsenseError as error:
            raise FedsenseError(f"{file.name}: {error}") from None
        with open_table(file.path, file.name, settings) as table:
            reader = RowReader(table, settings)
            for piece in resampled(
                reader, map(tally, reader.rows(self.book, default_label)), self._rate, settings.max_gap
            ):
                rows = piece.rows
                begins = np.append(piece.follows_gap or rows.labels[0] != label, np.diff(rows.labels) != 0)
                at = np.flatnonzero(begins)
                columns = (self.row_count + at, rows.labels[at], np.full(len(at), number), rows.times[at])
                self.stretches.append(np.stack(columns, axis=1).astype(np.int64))
                self._output.write(rows.values.tobytes())
                magnitudes += units.magnitude_sums(rows.values, self._sensors)
                self.row_count += len(rows)
                segments, label = segments + piece.follows_gap, rows.labels[-1]
        row_count = self.row_count - first_row
        return FileFacts(
            name=file.name,
            clock=reader.clock,
            own_rate=own_rate,
            rows=row_count,
            gaps=max(segments - 1, 0),
            empty_cells={
                name: int(count) for name, count in zip(settings.channels, empty_cells, strict=True) if count
            },
            rising=[
                name for name, flag in zip(settings.channels, rises, strict=True) if flag and row_count > 100
            ],
            magnitudes=dict(zip(self._sensors, (magnitudes / row_count).tolist(), strict=True))
            if row_count
            else {},
        )
