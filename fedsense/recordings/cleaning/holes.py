"""Empty cells: short runs of them are filled, and long ones cost their rows."""

from dataclasses import replace

import numpy as np

from fedsense.recordings.rows import Rows


class HoleFiller:
    """Interpolates each channel's holes of up to `max_gap` microseconds, within one stretch."""

    def __init__(self, max_gap: float, channels: int) -> None:
        self._max_gap, self.filled_rows = max_gap, 0
        self._waiting = Rows.none(channels)  # rows whose holes the next block may close
        # Each channel's last reading before those rows.
        self._known_times, self._known_values = np.full(channels, -np.inf), np.zeros(channels)

    def push(self, new: Rows) -> Rows:
        rows = self._waiting + new
        is_known = ~np.isnan(rows.values)
        if is_known.all():
            if len(rows):
                self._known_times[:], self._known_values[:] = rows.times[-1], rows.values[-1]
            return rows
        values, ready = rows.values.copy(), len(rows)
        for channel in np.flatnonzero(~is_known.all(axis=0)):
            known = is_known[:, channel]
            times = np.concatenate([[self._known_times[channel]], rows.times[known], [np.inf]])
            readings = np.concatenate([[self._known_values[channel]], rows.values[known, channel], [0]])
            holes = np.flatnonzero(~known)
            before = known.cumsum()[holes]
            if rows.times[-1] - times[-2] <= self._max_gap:
                ready = min(ready, holes[before == len(times) - 2].min(initial=ready))
            short = times[before + 1] - times[before] <= self._max_gap
            holes, before = holes[short], before[short]
            share = (rows.times[holes] - times[before]) / np.maximum(times[before + 1] - times[before], 1)
            values[holes, channel] = readings[before] + share * (readings[before + 1] - readings[before])
        if ready:
            last = ready - 1 - is_known[:ready][::-1].argmax(axis=0)
            has_reading = is_known[:ready].any(axis=0)
            self._known_times[has_reading] = rows.times[last][has_reading]
            self._known_values[has_reading] = rows.values[last, np.arange(len(last))][has_reading]
        self._waiting = rows[ready:]
        is_open = np.isnan(values[:ready]).sum(axis=1) > 0
        self.filled_rows += int((~is_known[:ready].all(axis=1) & ~is_open).sum())
        return replace(rows, values=values)[:ready].without(is_open)
