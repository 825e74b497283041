"""Cutting a signal into windows that know their time. Training, scoring and predicting all cut here."""

from dataclasses import dataclass, replace

import numpy as np

from common.arrays import Array
from common.device_data import Samples, Times


@dataclass(frozen=True)
class Stretches:
    """Runs of rows that no window may leave, each with its first row and that row's `Times`."""

    first_rows: Array
    times: Times

    @classmethod
    def whole(cls, start: float = 0, recording: int = 0, segment: int = 0, first_row: int = 0) -> "Stretches":
        """Return one stretch, to the signal's end."""
        return cls(
            np.array([first_row]), Times(np.array([start], float), np.array([recording]), np.array([segment]))
        )


@dataclass(frozen=True)
class Windows:
    """Windows of a (rows, channels) signal, which may lie on disk. They are read when indexed."""

    signal: Samples
    length: int
    first_rows: Array
    stretches: Array  # the number of each one's stretch
    times: Times

    @classmethod
    def cut(cls, signal: Samples, stretches: Stretches, length: int, stride: int, rate: float) -> "Windows":
        """Return each stretch's windows, from its first row on. What is left at its end is dropped."""
        room = np.diff(stretches.first_rows, append=len(signal)) - length
        counts = np.maximum(room // stride + 1, 0)
        numbers = np.repeat(np.arange(len(counts)), counts)
        offsets = (np.arange(len(numbers)) - (counts.cumsum() - counts)[numbers]) * stride
        times = stretches.times.take(numbers)
        times = replace(times, starts=times.starts + offsets * (1e6 / rate))
        return cls(signal, length, stretches.first_rows[numbers] + offsets, numbers, times)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), self.signal.shape[1], self.length

    def __len__(self) -> int:
        return len(self.first_rows)

    def __getitem__(self, index: Array | slice) -> Array:
        """Return some as float32 of shape (n, channels, length)."""
        rows = np.asarray(self.signal[self.first_rows[index][:, None] + np.arange(self.length)])
        return np.ascontiguousarray(rows.transpose(0, 2, 1), dtype=np.float32)

    def take(self, index: Array | slice) -> "Windows":
        """Return some of the windows, still unread."""
        return Windows(
            self.signal, self.length, self.first_rows[index], self.stretches[index], self.times.take(index)
        )
