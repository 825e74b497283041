"""From rows at any times to an even signal: short holes are filled, and long ones are gaps."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from common.arrays import Array
from common.data.recordings.rows import RowReader, Rows
from common.errors import FedsenseError

MIN_GAP_STEPS = 2.5  # so that slow sensors are not all gaps
MAX_UPSAMPLING = 20
FILTER_FROM = 1.5  # times the target rate; above it, fast motion would fold into slow
FILTER_ORDER = 4


@dataclass(frozen=True)
class Piece:
    """Evenly spaced rows. They continue the last piece unless `follows_gap`."""

    rows: Rows
    follows_gap: bool


def filled(blocks: Iterable[Rows], max_gap: float) -> Iterator[Rows]:
    """Interpolate each channel's holes of up to `max_gap` microseconds, and drop the rows of longer ones."""
    waiting: Rows | None = None  # rows whose holes the next block may close
    known_times = known_values = None  # each channel's last reading before those rows
    for block in blocks:
        rows = block if waiting is None else waiting + block
        if known_times is None or known_values is None:
            known_times, known_values = np.full(rows.values.shape[1], -np.inf), np.zeros(rows.values.shape[1])
        is_known = ~np.isnan(rows.values)
        values, ready = rows.values.copy(), len(rows)
        for channel in np.flatnonzero(~is_known.all(axis=0)):
            times = np.concatenate([[known_times[channel]], rows.times[is_known[:, channel]], [np.inf]])
            readings = np.concatenate(
                [[known_values[channel]], rows.values[is_known[:, channel], channel], [0]]
            )
            holes = np.flatnonzero(~is_known[:, channel])
            before = is_known[:, channel].cumsum()[holes]
            if rows.times[-1] - times[-2] <= max_gap:
                ready = min(ready, holes[before == len(times) - 2].min(initial=ready))
            short = times[before + 1] - times[before] <= max_gap
            holes, before = holes[short], before[short]
            share = (rows.times[holes] - times[before]) / np.maximum(times[before + 1] - times[before], 1)
            values[holes, channel] = readings[before] + share * (readings[before + 1] - readings[before])
        if ready:
            last = ready - 1 - is_known[:ready][::-1].argmax(axis=0)
            has_reading = is_known[:ready].any(axis=0)
            known_times = np.where(has_reading, rows.times[last], known_times)
            known_values = np.where(has_reading, rows.values[last, np.arange(len(last))], known_values)
        waiting = rows[ready:]
        complete = np.flatnonzero(~np.isnan(values[:ready]).any(axis=1))
        if len(complete):
            yield replace(rows, values=values)[complete]


class _Segment:
    """Resamples the rows between two gaps by linear interpolation, on a grid from the first row."""

    def __init__(self, first: Rows, step: float, low_pass: Array | None) -> None:
        self._start, self._step, self._low_pass = first.times[0], step, low_pass
        self._emitted = 0
        self.last = first[:1]
        if low_pass is not None:
            from scipy.signal import sosfilt_zi

            self._memory = sosfilt_zi(low_pass)[:, :, None] * first.values[0]

    def push(self, rows: Rows) -> Piece:
        if self._low_pass is not None:
            from scipy.signal import sosfilt

            # A causal filter, since a live stream has no future.
            smooth, self._memory = sosfilt(self._low_pass, rows.values, axis=0, zi=self._memory)
            rows = replace(rows, values=smooth.astype(np.float32))
        rows = self.last + rows
        self.last = rows[-1:]
        grid = self._start + np.rint(
            np.arange(self._emitted, (rows.times[-1] - self._start) // self._step + 2) * self._step
        )
        grid = grid[grid <= rows.times[-1]]
        after = np.searchsorted(rows.times, grid).clip(1)
        early = (rows.times[after] - grid) / np.maximum(rows.times[after] - rows.times[after - 1], 1)
        values = rows.values[after] + early.astype(np.float32)[:, None] * (
            rows.values[after - 1] - rows.values[after]
        )
        follows_gap, self._emitted = self._emitted == 0, self._emitted + len(grid)
        return Piece(Rows(grid, values, rows.labels[after - (early > 0)]), follows_gap)


def resampled(
    reader: RowReader, blocks: Iterable[Rows], rate: float, max_gap_seconds: float
) -> Iterator[Piece]:
    """Yield a file's rows at `rate` Hz."""
    own_rate = 1e6 / reader.step
    if rate > MAX_UPSAMPLING * own_rate:
        raise FedsenseError(
            f"{reader.table.name} has {own_rate:.3g} rows a second, too few to give {rate:g} Hz. "
            "Check time-unit and sample-rate."
        )
    low_pass = None
    if own_rate > FILTER_FROM * rate:
        from scipy.signal import butter

        low_pass = butter(FILTER_ORDER, 0.45 * rate, fs=own_rate, output="sos")
    max_gap = max(1e6 * max_gap_seconds, MIN_GAP_STEPS * reader.step)
    segment: _Segment | None = None
    for rows in filled(blocks, max_gap):
        cuts = [0, *np.flatnonzero(np.diff(rows.times) > max_gap) + 1, len(rows)]
        for start, end in itertools.pairwise(cuts):
            if segment is None or rows.times[start] - segment.last.times[0] > max_gap:
                segment = _Segment(rows[start:end], 1e6 / rate, low_pass)
            if len((piece := segment.push(rows[start:end])).rows):
                yield piece
