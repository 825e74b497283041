"""A link that stalls, and then delivers faster than the sensor samples until it has caught up."""

import numpy as np

from common.arrays import Array
from fedsense.recordings.notes import Log
from fedsense.recordings.rows import Rows

STALL = 1e6  # microseconds; the spreader of bursts sees to a shorter one
CALM_ROWS = 32  # at the usual pace, which show that a backlog is over
LEAST_ROWS = 16  # before a stall, from which the usual pace is told


def _drained(times: Array, step: float, is_last: bool) -> int | None:
    """Return how many rows came too fast after a stall, or None if they still do."""
    steps = np.minimum(np.diff(times), 4 * step)
    totals = np.append(0, steps.cumsum())
    calm = np.flatnonzero(totals[CALM_ROWS:] - totals[:-CALM_ROWS] >= 0.95 * CALM_ROWS * step)
    if not (len(calm) or is_last):
        return None
    lateness = (times - step * np.arange(len(times)))[: calm[0] + CALM_ROWS if len(calm) else None]
    count = int((lateness <= lateness.min() + step / 4).argmax())
    is_backlog = lateness[0] - lateness[count] >= max(STALL / 2, 10 * step)
    return count if is_backlog and (len(calm) or steps.mean() < step / 3) else 0


def mend(times: Array, before: float, step: float, *, is_last: bool) -> tuple[Array, list[int], int]:
    """Return the times at which rows were sampled, where each backlog began, and how many rows are final."""
    starts, done = list[int](), 0
    stalls = np.flatnonzero(np.diff(times, prepend=before) > max(STALL, 10 * step)).tolist()
    times = times.copy() if stalls else times
    for at in (at for at in stalls if at >= done):
        last = times[at - 1] if at else before
        if last == -np.inf:
            continue
        # No link delivers for longer than this without catching up.
        ahead = times[at : at + int(20 * (times[at] - last) / step) + CALM_ROWS]
        count = _drained(ahead[: 2 * CALM_ROWS], step, False)
        if count != 0 and (count := _drained(ahead, step, is_last or at + len(ahead) < len(times))) is None:
            return times, starts, at
        lost = times[at + count] - last - (count + 1) * step
        slack = max(3 * step, 0.03 * count * step)
        if count and lost > -slack:  # or else the sensor went on at a higher rate
            first = times[at + count] - count * step if lost > slack else last + step
            times[at : at + count + 1] = np.rint(np.linspace(first, times[at + count], count + 1))
            starts.append(at)
            done = at + count
    return times, starts, len(times)


def usual_step(times: Array) -> float | None:
    """Return the step before the first stall, if there is one and the rows before it came steadily."""
    steps = np.diff(times)
    stalls = np.flatnonzero(steps > STALL)
    if not len(stalls) or len(steps := steps[: stalls[0]]) < LEAST_ROWS or steps.mean() <= 0:
        return None
    return float(steps.mean()) if abs(np.median(steps) / steps.mean() - 1) < 0.25 else None


class Backlog:
    """Holds the rows after a stall until their pace shows whether they were late or others were lost."""

    def __init__(self, step: float, channels: int, log: Log) -> None:
        self._step, self._log = step, log
        self._held, self._last = Rows.none(channels), -np.inf

    def push(self, new: Rows, *, is_last: bool) -> Rows:
        rows = self._held + new
        if not len(rows):
            return rows
        times, starts, ready = mend(rows.times, self._last, self._step, is_last=is_last)
        self._log.note("burst", rows.numbers[starts], "rows arrived in a burst, and are spread out evenly.")
        self._held, self._last = rows[ready:], times[ready - 1] if ready else self._last
        return rows.at(times)[:ready]
