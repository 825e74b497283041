"""Stamps that go back: counters that wrap, stray stamps, rows out of order, and clocks that were set."""

import heapq

import numpy as np

from common.arrays import Array
from fedsense.recordings.clocks.pace import ClockPace
from fedsense.recordings.notes import Log
from fedsense.recordings.rows import Rows

LONG_STEP = 1.5  # steps; the row after it may be early or late, so it waits to see what follows
WRAP_TOLERANCE = 0.01
RESENT = 5e6  # microseconds of rows that a logger may send again; more are a stretch of their own
NEIGHBOURS = 8  # on each side of a step back, which tell noisy stamps from a clock that was set
SLEW = 0.002  # the share of each step that goes to catching up with a clock that was set back
DROPPED = -1  # as a row's number
OUT_OF_LINE = "its time is out of line, so it is placed between its neighbours."


class Unwrapper:
    """Undoes the wrapping of a clock at one of `periods`."""

    def __init__(self, periods: list[float], origin: float) -> None:
        self._periods, self._origin = periods, origin
        self._last: float | None = None
        self._added = 0.0

    def push(self, rows: Rows) -> Rows:
        if not (self._periods and len(rows)):
            return rows
        steps = np.diff(rows.times, prepend=rows.times[0] if self._last is None else self._last)
        self._last, times = rows.times[-1], rows.times + self._added
        for at in np.flatnonzero(abs(steps) > self._periods[0] / 2):
            if period := self._period(rows.times[at] - steps[at], steps[at]):
                times[at:] += period
                self._added += period
        return rows.at(times)

    def _period(self, before: float, step: float) -> float:
        if len(self._periods) == 1 and step < -self._periods[0] / 2:  # a time of day, perhaps after a pause
            return self._periods[0]
        for period in self._periods:
            # A stray stamp, or a late row, can cross the wrap again.
            is_near = abs(abs(step) - period) <= WRAP_TOLERANCE * period
            if is_near and (before + self._origin <= period if step < 0 else self._added >= period):
                self._periods = [period]
                return period if step < 0 else -period
        return 0


class Sorter:
    """Mends steps back that the rows around them explain. The rest are the clock's own."""

    def __init__(self, pace: ClockPace, max_gap: float, channels: int, log: Log) -> None:
        step = pace.step
        self._step, self._pace, self._log = step, pace, log
        self._reach = int(np.clip(1.2 * max_gap / step, 8, 512))  # rows to look back and ahead
        self._memory = max(int(RESENT / step), self._reach)
        self._rows = Rows.none(channels)
        self._given = 0  # of `_rows`, which are kept to look back on

    def push(self, new: Rows, *, is_last: bool) -> Rows:
        rows, reach = self._rows + new, self._reach
        steps = np.diff(rows.times, prepend=rows.times[:1])
        backs = np.flatnonzero(steps[self._given :] < 0) + self._given
        decided = len(rows) if is_last else len(rows) - reach
        pending = backs.tolist()
        rows = Rows.joined([rows]) if pending else rows
        while pending and pending[0] < decided:
            if rows.times[at := heapq.heappop(pending)] < rows.times[at - 1]:
                self._mend(rows, at)
                # Mending may move a step back to a later row.
                for later in np.flatnonzero(np.diff(rows.times[at : at + reach + 2]) < 0)[:1].tolist():
                    if pending[:1] != [at + 1 + later]:
                        heapq.heappush(pending, at + 1 + later)
        ready = len(rows)
        if not is_last:
            ready = min((at for at in pending if rows.times[at] < rows.times[at - 1]), default=ready)
            since = max(ready - reach, self._given)
            longs = np.flatnonzero(np.diff(rows.times[max(since - 1, 0) : ready]) > LONG_STEP * self._step)
            ready = max(since, 1) + int(longs[0]) if len(longs) else ready
        given, kept = rows[self._given : ready], max(ready - 2 * self._memory, 0)
        self._rows, self._given = Rows.joined([rows[kept:]]), ready - kept
        return given.without(given.numbers == DROPPED)

    def _mend(self, rows: Rows, at: int) -> None:
        times = rows.times
        ahead = times[at : at + self._reach]
        behind = int(np.append((ahead > times[at - 1]) | (ahead < ahead[0]), True).argmax())
        is_small = self._pace.burst and times[at - 1] - times[at] <= 4 * self._step
        may_leap = self._pace.is_noisy or not is_small
        if self._drop_resent(rows, at) or (may_leap and self._mend_leap(rows, at, behind)):
            return
        if is_small:  # all the stamps will be evened out
            self._note(rows, at, "stamp", OUT_OF_LINE)
            times[at : at + behind] = times[at - 1]
        else:
            self._mend_stray(rows, at)

    def _drop_resent(self, rows: Rows, at: int) -> bool:
        # Rows that were dropped before now have a later time, and must not count towards the distance.
        kept = np.flatnonzero(rows.numbers[max(at - 2 * self._memory, 0) : at] != DROPPED)[-self._memory :]
        kept += max(at - 2 * self._memory, 0)
        same = np.flatnonzero(
            (rows.times[kept] == rows.times[at]) & (rows.values[kept] == rows.values[at]).all(axis=1)
        )
        if not len(same):
            return False
        earlier = rows[kept[same[-1] :][: len(rows) - at]]
        later = rows[at : at + len(earlier)]
        is_same = (later.times == earlier.times) & (later.values == earlier.values).all(axis=1)
        end = at + int(np.append(is_same, False).argmin())
        self._log.note("doubled", rows.numbers[at:end], "it repeats an earlier row, and is left out.")
        rows.times[at:end], rows.numbers[at:end] = rows.times[at - 1], DROPPED
        return True

    def _mend_leap(self, rows: Rows, at: int, behind: int) -> bool:
        """Mend rows whose stamps leapt ahead of the one at `at`: they are wrong, or the rows came early."""
        times, step, first = rows.times, self._step, max(at - self._reach, 0)
        early = first + int(np.flatnonzero(times[first:at] <= times[at]).max(initial=-1)) + 1
        leap = times[early] - times[early - 1] if early > max(first, self._given - 1, 0) else 0
        if leap <= LONG_STEP * step:
            return False
        if times[at] - times[early - 1] >= (at - early + 0.5) * step and at - early <= 3:
            self._restamp(rows, early, at)
            return True
        if times[at - 1] - times[at] > 2 * self._reach * step or leap < (behind + 0.5) * step:
            return False
        span = np.arange(early - 1, min(at + behind + 1, len(rows)))
        order = span[np.argsort(times[span], kind="stable")]
        as_written, as_stamped = (
            np.nansum(abs(np.diff(rows.values[each], axis=0))) for each in (span, order)
        )
        if as_stamped > as_written:  # the signal is smoother as it stands, so the stamps are at fault
            return False
        self._note(rows, at, "order", "it is out of order, and is put in its place.")
        for array in rows.arrays():
            array[span] = array[order]
        return True

    def _mend_stray(self, rows: Rows, at: int) -> None:
        """Mend stamps that fell behind, if the clock then goes on as if they had been right."""
        first, step = max(at - self._reach, 0), self._step
        lateness = rows.times[first : at + self._reach]
        lateness = lateness - step * np.arange(len(lateness))
        before, after = lateness[: at - first], lateness[at - first :]
        is_later = rows.times[at : at + self._reach] > rows.times[at - 1]
        resumes = np.flatnonzero(
            is_later & (abs(after - before[-1]) < min((before[-1] - after[0]) / 2, 3 * step))
        )
        before, after = before[-NEIGHBOURS:], after[:NEIGHBOURS]
        is_noise = np.median(before) - np.median(after) < step + 2 * before.std()
        if len(resumes) or (is_noise and is_later.any()):
            self._restamp(rows, at, at + int(is_later.argmax() if is_noise else resumes[0]))

    def _restamp(self, rows: Rows, start: int, end: int) -> None:
        self._note(rows, start, "stamp", OUT_OF_LINE)
        rows.times[start - 1 : end + 1] = np.rint(
            np.linspace(rows.times[start - 1], rows.times[end], end - start + 2)
        )

    def _note(self, rows: Rows, at: int, kind: str, text: str) -> None:
        self._log.note(kind, rows.numbers[at : at + 1], text)


class ClockStretches:
    """Cuts where the clock goes far back. After a small step back the motion goes on, and so do the times."""

    def __init__(self, step: float, max_gap: float, log: Log) -> None:
        self._step, self._max_gap, self._log = step, max_gap, log
        self._last = -np.inf
        self._owed = self._since = 0.0

    def push(self, rows: Rows) -> list[Rows]:
        """Return the rows in order of time. Each block but the first begins a new stretch."""
        steps = np.diff(rows.times, prepend=self._last)
        self._last = rows.times[-1] if len(rows) else self._last
        backs = np.flatnonzero(steps < 0)
        parts = rows.split(backs)
        stretches = [[self._slewed(parts[0])]]
        for back, part in zip(-steps[backs], parts[1:], strict=True):
            text = f"the time goes back by {back / 1e6:g} s"
            if back <= self._max_gap:
                self._log.note("set", part.numbers[:1], f"{text}. The rows are taken to follow on.")
                self._owed = float(self._debt(part.times[0] + back) + back + self._step)
                self._since = part.times[0]
            else:
                self._log.note("back", part.numbers[:1], f"{text}, so a new stretch begins.")
                self._owed = 0
                stretches.append([])
            stretches[-1].append(self._slewed(part))
        return [Rows.joined(blocks) if len(blocks) > 1 else blocks[0] for blocks in stretches]

    def _debt(self, times: Array) -> Array:
        return np.asarray(np.rint(np.maximum(self._owed - SLEW * (times - self._since), 0)))

    def _slewed(self, rows: Rows) -> Rows:
        return rows.at(rows.times + self._debt(rows.times)) if self._owed else rows
