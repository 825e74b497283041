"""Writing a device's recordings as one file of rows, and noting their stretches and their facts."""

from typing import BinaryIO

import numpy as np

from common import sensors as units
from common.arrays import Array
from fedsense.recordings.index import RecordingFacts, Seconds
from fedsense.recordings.reading import RecordingReader

MIN_RISING_ROWS = 100


class SignalWriter:
    def __init__(self, output: BinaryIO, channels: tuple[str, ...], rate: float) -> None:
        self._output, self._channels, self._rate = output, channels, rate
        self._sensors = units.sensors(channels)
        self.stretches: list[Array] = []
        self.row_count = 0

    def add(self, number: int, reader: RecordingReader, facts: RecordingFacts) -> None:
        """Write a recording, and fill in its facts. One that fails midway leaves no stretch."""
        stretches, label, gaps, gap, last = [], None, 0, 0.0, np.inf
        self._output.seek(self.row_count * 4 * len(self._channels))
        magnitudes, first = np.zeros(len(self._sensors)), None
        rises, is_flat = np.ones(len(self._channels), bool), np.ones(len(self._channels), bool)
        for piece in reader.pieces():
            rows, gaps = piece.rows, gaps + piece.follows_gap
            gap, last = (
                gap + max(rows.times[0] - last - 1e6 / self._rate, 0) / 1e6 * piece.follows_gap,
                rows.times[-1],
            )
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
            names, whole, signal = np.array(self._channels), facts.rows / self._rate, reader.signal
            filled, own_share = min(signal.filled_seconds, whole), min(signal.slowest_rate / self._rate, 1)
            facts.seconds = Seconds(
                measured=(whole - filled) * own_share,
                filled=filled,
                upsampled=(whole - filled) * (1 - own_share),
                gap=gap,
            )
            facts.conversions, facts.counts_rows = signal.changes, signal.counts_rows
            facts.rising = names[rises].tolist() if facts.rows > MIN_RISING_ROWS else []
            facts.flat = names[is_flat].tolist()
            facts.magnitudes = dict(zip(self._sensors, (magnitudes / facts.rows).tolist(), strict=True))
