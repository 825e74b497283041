"""Rows that parse, but that no sensor measured: doubles, idle zeros and spikes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from common import sensors as units
from common.arrays import Array
from fedsense.recordings.notes import Log
from fedsense.recordings.rows import Rows

# A spike is this many times its sensor's peak so far. Gravity sets an accelerometer's scale, but a gyroscope
# may have been at rest, and a lone channel may be a train of pulses.
WITH_GRAVITY, WITH_AXES, ALONE = 20, 100, 1000
MAX_SPIKE_ROWS = 3
FIRST_ROWS = 16
# ActiGraph's loggers idle after 10 s within 40 mg either way.
STILL_SECONDS, STILL_RANGE = 5, 0.1
IDLE = "it reads exactly 0 after lying still, as an idle logger does. Such rows repeat the last one."
LOST = "it reads exactly 0, as no worn accelerometer does. Such rows are left out, and a long run is a gap."


def repeats(rows: Rows) -> Array:
    """Mark the rows, from the second, that have the time and the values of the one before."""
    marks = np.asarray(rows.times[1:] == rows.times[:-1])
    at = np.flatnonzero(marks)
    later, earlier = rows.values[at + 1], rows.values[at]
    marks[at] = ((later == earlier) | (np.isnan(later) & np.isnan(earlier))).all(axis=1)
    return marks


def repeats_by_chance(rows: Rows) -> bool:
    """Return whether rows also equal their neighbours when the stamp changes, as a still sensor's do."""
    at = np.flatnonzero(rows.times[1:] != rows.times[:-1])
    return not len(at) or bool((rows.values[at + 1] == rows.values[at]).all(axis=1).mean() > 0.02)


class Doubles:
    """Drops a row that was written twice."""

    def __init__(self, channels: int, log: Log) -> None:
        self._last, self._log = Rows.none(channels), log

    def push(self, rows: Rows) -> Rows:
        if not len(rows):
            return rows
        is_double = np.append(repeats(self._last + rows[:1]).any(), repeats(rows))
        self._last = Rows.joined([rows[-1:]])
        self._log.note("doubled", rows.numbers[is_double], "it repeats an earlier row, and is left out.")
        return rows.without(is_double)


def accelerometers_of(first: Rows, channels: Sequence[str]) -> list[list[int]]:
    """Return the groups of channels that feel gravity, by their names and their first rows."""
    groups = [
        group
        for sensor, group in units.sensors(channels).items()
        if len(group) >= 3 and units.may_feel_gravity(sensor) and _feels_gravity(first.values[:, group])
    ]
    if not groups and len(channels) >= 3 and first.values.any() and _feels_gravity(first.values):
        return [list(range(len(channels)))]
    return groups


class IdleZeros:
    """A worn accelerometer always feels gravity, so zeros are the logger's own.

    After a still moment it idles, and they stand for the last row. Amid movement they are lost rows.
    """

    def __init__(self, accelerometers: list[list[int]], rate: float, channels: int, log: Log) -> None:
        self._groups = accelerometers
        self._log = log
        self._reach = max(round(STILL_SECONDS * rate), 2)
        self._recent = np.empty((0, channels), np.float32)  # the last rows that were measured

    def push(self, rows: Rows) -> Rows:
        is_zero = np.zeros(len(rows), bool)
        for group in self._groups:
            at = np.flatnonzero(rows.values[:, group[0]] == 0)
            is_zero[at[(rows.values[at][:, group] == 0).all(axis=1)]] = True
        values = rows.values.copy() if is_zero.any() else rows.values
        done = 0
        for first, end in np.flatnonzero(np.diff(is_zero, prepend=False, append=False)).reshape(-1, 2):
            self._remember(values[done:first])
            done = end
            if self._lies_still():
                values[first:end] = self._recent[-1]
                is_zero[first:end] = False
                self._log.note("idle", rows.numbers[first:end], IDLE)
        self._remember(values[done:])
        self._log.note("zeros", rows.numbers[is_zero], LOST)
        return replace(rows, values=values).without(is_zero)

    def _remember(self, values: Array) -> None:
        self._recent = np.concatenate([self._recent, values[-self._reach :]])[-self._reach :]

    def _lies_still(self) -> bool:
        axes = self._recent[:, self._groups[0]]
        if len(axes) < self._reach:
            return False
        return bool(np.ptp(axes, axis=0).max() <= STILL_RANGE * np.linalg.norm(axes[-1]))


def _feels_gravity(values: Array) -> bool:
    awake = values[values.any(axis=1) & ~np.isnan(values).any(axis=1)][: 4 * FIRST_ROWS]
    if not len(awake):
        return True
    size = np.median(np.linalg.norm(awake, axis=1))
    return bool(size >= 0.5 and np.linalg.norm(np.median(awake, axis=0)) >= 0.5 * size)


class Spikes:
    """Drops a row or two that are far beyond anything before them and after them. An impact is not."""

    def __init__(
        self, first: Rows, channels: Sequence[str], accelerometers: list[list[int]], log: Log
    ) -> None:
        self._channels, self._log = channels, log
        self._groups = list(units.sensors(channels).values())
        self._ratios = np.array(
            [
                WITH_GRAVITY if group in accelerometers else WITH_AXES if len(group) >= 3 else ALONE
                for group in self._groups
            ]
        )
        sizes = np.sort(self._sizes(first.values[:FIRST_ROWS]), axis=0)
        # In any usual unit, 1 is no violent motion, however still the sensor has been.
        self._peaks = np.maximum(sizes[: max(len(sizes) - MAX_SPIKE_ROWS, 1)].max(axis=0, initial=0), 1)
        self._held = Rows.none(len(channels))

    def _sizes(self, values: Array) -> Array:
        sizes = np.abs(values.T, order="C")
        return np.asarray(np.fmax([np.fmax.reduce(sizes[group]) for group in self._groups], 0).T)

    def push(self, new: Rows, *, is_last: bool) -> Rows:
        rows = self._held + new
        sizes, is_spike, done, ready = self._sizes(rows.values), np.zeros(len(rows), bool), 0, len(rows)
        for at in np.flatnonzero((sizes > self._ratios * self._peaks).any(axis=1)).tolist():
            if at < done:
                continue
            self._peaks, done = np.maximum(self._peaks, sizes[done:at].max(axis=0, initial=0)), at
            if not (is_beyond := sizes[at] > self._ratios * self._peaks).any():
                continue
            later = sizes[at : at + MAX_SPIKE_ROWS + 1]
            is_back = (later <= 3 * self._peaks)[:, is_beyond].all(axis=1)
            is_cut_short = not is_back.any() and len(later) <= MAX_SPIKE_ROWS
            if is_cut_short and not is_last:
                ready = at
                break
            length = len(later) if is_cut_short else int(is_back.argmax())
            if length and (later[:length] > self._ratios * self._peaks).any(axis=1).all():
                is_spike[at : at + length], done = True, at + length
                self._tell(rows[at : at + length], self._groups[int(is_beyond.argmax())])
        self._peaks = np.maximum(self._peaks, sizes[done:ready].max(axis=0, initial=0))
        self._held = Rows.joined([rows[ready:]])
        return rows[:ready].without(is_spike[:ready])

    def _tell(self, rows: Rows, group: list[int]) -> None:
        channel = group[int(np.nanargmax(abs(rows.values[0, group])))]
        text = (
            f"{rows.values[0, channel]:g} is a spike, far beyond the values around it. The row is left out."
        )
        self._log.note("spike", rows.numbers, text, self._channels[channel])
