"""Rows that were sampled evenly, but stamped in bursts: on arrival, or once for a packet."""

import numpy as np

from common.arrays import Array
from fedsense.recordings.clocks.ordering import LONG_STEP
from fedsense.recordings.clocks.pace import MAX_PACKET_PERIOD, ClockPace, crowded_below
from fedsense.recordings.notes import Log
from fedsense.recordings.rows import Rows

MEMORY_ROWS = 128  # over which the share of crowded rows is taken
# Bursts are spread from this share on: in a file that begins with bursts, and in one that does not.
SHARE_TO_GO_ON, SHARE_TO_BEGIN = 0.2, 0.47
STALL = 0.2e6  # a burst that holds this many microseconds of samples is spread even if it is the only one
LOOKAHEAD = 2e6  # late rows catch up within this time; lost ones never do
MAX_STRETCH = 0.05  # of a step, while the times follow a clock that drifts


class Spreader:
    """Spaces the rows of one stretch a step apart, for as long as that keeps close to their stamps.

    A stamp is never earlier than its sample, so the least late of the next bursts says where this one ends.
    `lead` is how far the last sample of a burst lies after its stamp.
    """

    def __init__(self, pace: ClockPace, lead: float, channels: int, log: Log) -> None:
        self._pace, self._step, self._lead, self._log = pace, pace.step, lead, log
        self._share = 0 if pace.is_noisy else SHARE_TO_GO_ON if pace.burst else SHARE_TO_BEGIN
        self._ahead = max(int(LOOKAHEAD / pace.step), int(2.5 * pace.burst))
        self._longest = int(1.2 * MAX_PACKET_PERIOD / pace.step)
        self._held = Rows.none(channels)
        self._was_crowded = np.full(MEMORY_ROWS, bool(pace.burst))
        self._last_stamp = self._last_time = -np.inf

    def push(self, new: Rows, *, is_last: bool) -> Rows:
        rows = self._held + new
        if not len(rows):
            return rows
        steps = np.diff(rows.times, prepend=self._last_stamp)
        is_crowded = steps < crowded_below(self._step)
        history = np.concatenate([self._was_crowded, is_crowded])
        if history.any() or self._pace.is_noisy:
            times, ready = self._spread(rows, steps, history, is_last=is_last)
        else:
            times, ready = rows.times, len(rows) - int(not is_last and steps[-1] > LONG_STEP * self._step)
        self._held = Rows.joined([rows[ready:]])
        if not ready:
            return rows[:0]
        times = np.maximum.accumulate(np.maximum(times[:ready], self._last_time))
        self._was_crowded = history[ready : ready + MEMORY_ROWS].copy()
        self._last_stamp, self._last_time = rows.times[ready - 1], times[-1]
        return rows[:ready].at(times)

    def _spread(self, rows: Rows, steps: Array, history: Array, *, is_last: bool) -> tuple[Array, int]:
        """Return the rows' times, and how many of them are final."""
        step, count = self._step, len(rows)
        starts = np.flatnonzero(~history[MEMORY_ROWS:])
        if not len(starts):  # the rest of a burst that was let through
            return rows.times, count
        ends = np.append(starts[1:], count)
        sizes, totals = ends - starts, np.append(0, history.cumsum())
        is_usual = totals[starts + MEMORY_ROWS] - totals[starts] >= self._share * MEMORY_ROWS
        may_be_late = is_usual | (steps[starts] > LONG_STEP * step)
        has_room = np.maximum(steps[starts], np.append(steps[starts[1:]], 0)) >= sizes * step / 2
        is_stall = (sizes * step >= STALL) & (sizes > 2) & has_room
        is_spread = (
            may_be_late
            & (sizes <= self._longest)
            & np.where(sizes * step < STALL, is_usual, is_stall | (is_usual & bool(self._pace.burst)))
        )
        is_open = is_spread & (ends + self._ahead >= count)
        is_open[-1] |= may_be_late[-1] and sizes[-1] <= self._longest
        done = len(starts) if is_last else int(np.append(is_open, True).argmax())
        self._note_standstills(rows, starts[:done][sizes[:done] > self._longest])

        times = rows.times.copy()
        lateness = np.full(count + self._ahead + 1, np.inf)
        lateness[ends - 1] = rows.times[ends - 1] - step * (ends - 1)
        for start, end in zip(
            starts[:done][is_spread[:done]].tolist(), ends[:done][is_spread[:done]].tolist(), strict=True
        ):
            # The burst that is still arriving ends later than it seems to, so it is not counted.
            least = lateness[end - 1 : end + self._ahead].min()
            before = max(times[start - 1], self._last_time) if start else self._last_time
            times[start:end] = self._place(
                end - start, before, least + step * (end - 1) + self._lead, end == count
            )
        if is_spread[:done].any() and not self._pace.burst:
            text = "rows arrived in a burst, and are spread out evenly."
            self._log.note("burst", rows.numbers[starts[:done][is_spread[:done]]], text)
        return times, int(np.append(starts, count)[done])

    def _place(self, size: int, before: float, last: float, is_end: bool) -> Array:
        """Return the times of a burst that follows `before`, and whose stamps say that it ends at `last`."""
        step, usual = self._step, max(self._pace.burst, 1) * self._step
        drift = np.rint(last - before - size * step)
        # With no later burst to compare with, one that is late or short cannot be told from a loss.
        if drift > max(2.5 * step, (1.2 if is_end else 0.6) * usual):
            return np.asarray(np.rint(last - step * np.arange(size)[::-1]))
        most = size * step * (MAX_STRETCH if drift > -LOOKAHEAD / 2 - usual else 0.6)
        change = min(max(abs(drift) - step, 0), most) * np.sign(drift) * (not is_end)
        return np.asarray(np.rint(before + (step + change / size) * np.arange(1, size + 1)))

    def _note_standstills(self, rows: Rows, starts: Array) -> None:
        stuck = starts[rows.times[starts] == rows.times[starts + self._longest]] if len(starts) else starts
        self._log.note(
            "stuck", rows.numbers[stuck], "the time stands still, so the rows are left out until it moves."
        )
