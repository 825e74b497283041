"""Writing a participant's recordings as one file of rows, and noting their stretches and their facts."""

from typing import BinaryIO

import numpy as np

from common import sensors as units
from common.arrays import Array
from fedsense.recordings.cleaning.even import EvenSignal
from fedsense.recordings.index import RecordingFacts, Seconds
from fedsense.recordings.reading import RecordingReader

MIN_RISING_ROWS = 100


class SignalWriter:
    """`stretches` has the index's columns, and a last one that marks those after a gap."""

    def __init__(self, output: BinaryIO, channels: tuple[str, ...], rate: float) -> None:
        self._output = output
        self._channels = np.array(channels)
        self._rate = rate
        self._sensors = units.sensors(channels)
        self.stretches = [np.empty((0, 7), np.int64)]
        self.row_count = 0

    def add(self, number: int, reader: RecordingReader, facts: RecordingFacts) -> None:
        """Write a recording, and fill in its facts. One that fails midway leaves no stretch."""
        stretches: list[Array] = []
        label = first = None
        gap = 0.0
        last = np.inf
        magnitudes = np.zeros(len(self._sensors))
        rises = np.ones(len(self._channels), bool)
        is_flat = np.ones(len(self._channels), bool)
        self.drop_unfinished()
        for piece in reader.pieces():
            rows = piece.rows
            is_new = piece.follows_gap or not stretches
            if is_new:
                gap += max(rows.times[0] - last - 1e6 / self._rate, 0) / 1e6
            at = np.flatnonzero(np.append(is_new or rows.labels[0] != label, np.diff(rows.labels) != 0))
            firsts = self.row_count + facts.rows + at
            labels = rows.labels[at]
            columns = (
                firsts,
                labels,
                np.full(len(at), number),
                rows.times[at],
                0 * at,
                labels,
                (at == 0) & is_new,
            )
            stretches.append(np.stack(columns, axis=1).astype(np.int64))
            self._output.write(rows.values.tobytes())
            magnitudes += [
                units.magnitudes(rows.values, g).sum(dtype=np.float64) for g in self._sensors.values()
            ]
            first = rows.values[0].copy() if first is None else first
            rises[rises] = (np.diff(rows.values[:, rises], axis=0) > 0).all(axis=0)
            is_flat[is_flat] = np.isclose(rows.values[:, is_flat], first[is_flat], 1e-6, 0).all(axis=0)
            facts.rows += len(rows)
            label = rows.labels[-1]
            last = rows.times[-1]
        self.stretches += stretches
        self.row_count += facts.rows
        facts.clock = reader.signal.clock
        facts.gaps = reader.signal.gaps
        facts.empty_cells = reader.signal.empty_cells
        if facts.rows:
            facts.seconds = self._seconds(reader.signal, facts.rows, gap)
            facts.conversions = reader.signal.changes
            facts.rows_a_step = reader.signal.rows_a_step
            facts.counts_rows = reader.signal.counts_rows
            facts.rising = self._channels[rises].tolist() if facts.rows > MIN_RISING_ROWS else []
            facts.flat = self._channels[is_flat].tolist()
            facts.magnitudes = dict(zip(self._sensors, (magnitudes / facts.rows).tolist(), strict=True))

    def drop_unfinished(self) -> None:
        """Cut off the rows of a recording that failed midway."""
        self._output.truncate(self._output.seek(self.row_count * 4 * len(self._channels)))

    def _seconds(self, signal: EvenSignal, rows: int, gap: float) -> Seconds:
        whole = rows / self._rate
        filled = min(signal.filled_seconds, whole)
        measured = (whole - filled) * min(signal.slowest_rate / self._rate, 1)
        return Seconds(measured=measured, filled=filled, upsampled=whole - filled - measured, gap=gap)
