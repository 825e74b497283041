"""Placing rows by a counter, where a table has no times."""

import numpy as np

from common.arrays import Array


class RowCounter:
    """Tells how many rows were lost before each. `head` has the counter's first values."""

    def __init__(self, head: Array) -> None:
        steps = np.diff(head[~np.isnan(head)])
        self._step = float(np.median(steps[steps > 0]))
        # A packet's number stays for several rows, and a clock's ticks scatter.
        changes = np.flatnonzero(steps)
        self._rows_each = int(np.median(np.diff(changes))) if len(changes) > 1 else 1
        self._least = 2.5 if (steps[steps > 0] % self._step).any() else 1.5
        self._last, self._lowest, self._highest = np.nan, np.inf, -np.inf

    def lost_before(self, values: Array) -> Array:
        """Return a count for each value. NaN, for a row that is left out, stands for no loss."""
        lost, known = np.zeros(len(values), np.int64), np.flatnonzero(~np.isnan(values))
        if not len(known):
            return lost
        values = values[known]
        steps, self._last = np.nan_to_num(np.diff(values, prepend=self._last)), values[-1]
        lowest = np.minimum.accumulate(np.minimum(values, self._lowest))
        highest = np.maximum.accumulate(np.maximum(values, self._highest))
        self._lowest, self._highest = lowest[-1], highest[-1]
        # It wraps at a power of two if it has come near one, and else after the highest value so far.
        power = 2 ** np.ceil(np.log2(np.maximum(highest, 0) + 1))
        is_binary = (power - highest <= 8 * self._step) & (lowest != 1) | (power > 2**15) & (
            highest > 0.9 * power
        )
        period = np.where(is_binary, power, highest - lowest + self._step)
        is_wrap = (steps < 0) & (steps + period < period / 2)
        counts = np.where(is_wrap, steps + period, steps) / self._step
        lost[known] = np.where(counts > self._least, np.rint(counts) - 1, 0) * self._rows_each
        return lost
