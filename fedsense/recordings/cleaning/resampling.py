"""From sound rows at any times to an even signal, which starts afresh after each gap."""

from dataclasses import dataclass, replace

import numpy as np

from common.arrays import Array
from common.errors import FedsenseError
from common.limits import MAX_FILLED_ROWS
from fedsense.recordings.rows import Rows

MAX_UPSAMPLING = 20
FILTER_FROM = 1.5  # times the target rate; above it, fast motion would fold into slow
FILTER_ORDER = 4


@dataclass(frozen=True)
class Piece:
    """Rows with no gap among them. They continue the last piece unless `follows_gap`."""

    rows: Rows
    follows_gap: bool


class Segmenter:
    """Cuts rows at their gaps, and filters those of a sensor much faster than `rate`."""

    def __init__(self, step: float, max_gap: float, rate: float) -> None:
        self._step, self._max_gap, self._last = step, max_gap, -np.inf
        self.missing = 0.0  # microseconds of rows that are lacking between the gaps
        self._low_pass: Array | None = None
        if 1e6 / step > FILTER_FROM * rate:
            from scipy.signal import butter

            self._low_pass = butter(FILTER_ORDER, 0.45 * rate, fs=1e6 / step, output="sos")

    def push(self, rows: Rows) -> list[Piece]:
        steps, self._last = np.diff(rows.times, prepend=self._last), rows.times[-1]
        holes = steps[(steps > 1.75 * self._step) & (steps <= self._max_gap)]
        self.missing += float((holes - self._step).sum())
        parts = rows.split(np.flatnonzero((steps > self._max_gap) | (steps < 0)))
        return [self._piece(part, number > 0) for number, part in enumerate(parts) if len(part)]

    def _piece(self, rows: Rows, follows_gap: bool) -> Piece:
        if self._low_pass is not None:
            from scipy.signal import sosfilt, sosfilt_zi

            if follows_gap:
                self._memory = sosfilt_zi(self._low_pass)[:, :, None] * rows.values[0]
            # A causal filter, since a live stream has no future.
            smooth, self._memory = sosfilt(self._low_pass, rows.values, axis=0, zi=self._memory)
            rows = replace(rows, values=smooth.astype(np.float32))
        return Piece(rows, follows_gap)


def interpolated(rows: Rows, times: Array) -> Rows:
    """Return the signal at `times`, which lie within those of two or more rows. Labels are the last row's."""
    first = int(np.searchsorted(rows.times, times[0])) if len(times) else 0
    same = rows[first : first + len(times)]
    if first and np.array_equal(same.times, times):
        # The arithmetic below, which may change a zero's sign. Receipts know a window by its bits.
        steps = rows.values[first - 1 : first - 1 + len(times)] - same.values
        return replace(same, values=same.values + 0 * steps)
    after = np.searchsorted(rows.times, times).clip(1, len(rows) - 1)
    later = rows.times[after]
    early = ((later - times) / np.maximum(later - rows.times[after - 1], 1)).clip(0, 1)
    values = rows.values.take(after, axis=0)
    values += early.astype(np.float32)[:, None] * (rows.values.take(after - 1, axis=0) - values)
    last = after - (early > 0)
    return Rows(times, values, rows.labels[last], rows.numbers[last])


class Resampler:
    """Interpolates linearly, on a grid from the first row after each gap.

    A row between two gaps is no signal, and is left out.
    """

    def __init__(self, name: str, rate: float) -> None:
        self._name, self._step = name, 1e6 / rate
        self._last, self._start, self._emitted = Rows.none(0), 0.0, 0
        self.lone_rows: list[int] = []

    def push(self, piece: Piece) -> Piece:
        if piece.follows_gap:
            self.lone_rows.append(int(piece.rows.numbers[0]))  # until another row follows it
            self._last, self._start, self._emitted = piece.rows[:1], piece.rows.times[0], 0
        rows = self._last + piece.rows
        self._last = Rows.joined([rows[-1:]])
        if rows.times[-1] == self._start:
            self._last = rows
            return Piece(rows[:0], False)
        count = (rows.times[-1] - self._start) // self._step + 2
        if count - self._emitted > MAX_UPSAMPLING * len(rows) + MAX_FILLED_ROWS:
            at = int(np.diff(rows.times).argmax()) + 1
            raise FedsenseError(
                f"{self._name}, row {rows.numbers[at]}: the clock jumps by "
                f"{(rows.times[at] - rows.times[at - 1]) / 1e6:,.0f} s. Filling that in would take over "
                f"{MAX_FILLED_ROWS:,} rows, the limit. Lower max-gap, so that it is a gap."
            )
        grid = self._start + np.rint(np.arange(self._emitted, count) * self._step)
        grid = grid[grid <= rows.times[-1]]
        follows_gap, self._emitted = self._emitted == 0, self._emitted + len(grid)
        if follows_gap:
            self.lone_rows.pop()
        return Piece(interpolated(rows, grid), follows_gap)
