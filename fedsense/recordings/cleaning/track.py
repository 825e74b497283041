"""One sensor's rows of one file, from their stamps to sound rows at their true times."""

from dataclasses import dataclass, replace

import numpy as np

from common.arrays import Array
from common.errors import FedsenseError
from common.settings import Settings
from fedsense.recordings.cleaning.faults import (
    Doubles,
    IdleZeros,
    Spikes,
    accelerometers_of,
    repeats,
    repeats_by_chance,
)
from fedsense.recordings.cleaning.holes import HoleFiller
from fedsense.recordings.cleaning.resampling import MAX_UPSAMPLING
from fedsense.recordings.clock import Clock, epoch_unit
from fedsense.recordings.clocks import backlog
from fedsense.recordings.clocks.bursts import Spreader
from fedsense.recordings.clocks.ordering import ClockStretches, Sorter, Unwrapper
from fedsense.recordings.clocks.pace import RATE_TOLERANCE, ClockPace, crowded_below, pace_of, typical_step
from fedsense.recordings.column_names import is_axis
from fedsense.recordings.notes import Log
from fedsense.recordings.rows import Rows
from fedsense.recordings.table.columns import holds_counts

MIN_GAP_STEPS = 2.5  # so that slow sensors are not all gaps
SURVEY_ROWS = 2000
MIN_LIVE_ROWS = 16
MAX_RATE = 200_000
FIRST_SECONDS = 600  # of which the values are kept, to show their unit
BURSTY_SURVEY = 6e6  # microseconds of a live stream's bursts, from which its rate is told


@dataclass(frozen=True)
class TrackTiming:
    """What a table says of its clock. `rate` is a stated one, and `column` None if it has no times."""

    clock: Clock
    column: str | None
    rate: float | None
    wraps: list[float]
    stamps_first_row: bool = False  # of each packet, and leaves the others' cells empty


class Track:
    """Holds the first rows until they show the sensor's pace; `pace` is None until then."""

    def __init__(
        self,
        sensor: str | None,
        channels: list[str],
        timing: TrackTiming,
        log: Log,
        settings: Settings,
        *,
        is_live: bool,
    ) -> None:
        self.sensor, self.channels, self.timing = sensor, channels, timing
        self.pace: ClockPace | None = None
        self.kept = list(range(len(channels)))
        self.empty_cells = np.zeros(len(channels), np.int64)
        self._log, self._settings, self._is_live = log, settings, is_live
        self._unwrapper = Unwrapper(timing.wraps, timing.clock.position)
        self._first = Rows.none(len(channels))
        self._head_rows = self._live_rows = self._row_count = self.filled_rows = 0

    def push(self, rows: Rows, *, is_last: bool = False, is_shared: bool = False) -> list[Rows]:
        """Return the rows that are ready. Each block is in order, but may begin before the last ended.

        With `is_shared` the table has other sensors, and a column that this one leaves empty is theirs.
        """
        rows = self._unwrapper.push(rows)
        if self.pace is None:
            self._head_rows = self._head_rows or len(rows)
            rows = self._first = self._first + rows
            if (count := self._survey_rows(is_last)) is None:
                return []
            if is_shared:
                self.kept = np.flatnonzero(~np.isnan(rows.values[:count]).all(axis=0)).tolist()
                self.channels = [self.channels[at] for at in self.kept]
                self.empty_cells = self.empty_cells[self.kept]
            self._begin(replace(rows, values=rows.values[:, self.kept])[:count])
            self._first = Rows.none(0)
        if len(self.kept) < rows.values.shape[1]:
            rows = replace(rows, values=rows.values[:, self.kept])
        self._row_count += len(rows)
        if (is_empty := np.isnan(rows.values)).any():
            self.empty_cells += is_empty.sum(axis=0)
        return [block for block in self._mended(rows, is_last) if len(block)]

    @property
    def never_filled(self) -> list[str]:
        """The channels that have had no value so far."""
        return [
            name
            for name, count in zip(self.channels, self.empty_cells, strict=True)
            if count == self._row_count
        ]

    @property
    def max_gap(self) -> float:
        """The longest microseconds between rows that are not a gap."""
        assert self.pace is not None
        return max(1e6 * self._settings.max_gap, MIN_GAP_STEPS * self.pace.step)

    def _survey_rows(self, is_last: bool) -> int | None:
        """Return from how many rows the pace is told, or None if they have not all come."""
        rows = self._first
        if not self._is_live:
            return len(rows) if is_last or len(rows) >= SURVEY_ROWS or not self.timing.column else None
        self._live_rows = self._live_rows or max(self._head_rows, MIN_LIVE_ROWS)
        while self._live_rows <= len(rows):
            if self._live_rows >= SURVEY_ROWS or self._shows_pace(rows[: self._live_rows]):
                return self._live_rows
            self._live_rows += self._live_rows // 2
        return len(rows) if is_last else None

    def _shows_pace(self, rows: Rows) -> bool:
        times = rows.times[np.append(True, ~repeats(rows))]
        if (pace := pace_of(times)) is None:
            return False
        if pace.burst:
            return bool(np.ptp(times) >= max(BURSTY_SURVEY, 5 * pace.burst * pace.step))
        is_fast_enough = MAX_UPSAMPLING * pace.rate >= (self._settings.sample_rate or 0)
        steps = np.diff(times)
        may_be_bursts = (steps < crowded_below(steps.mean())).mean() > 0.3 or steps.mean() < 1500
        return is_fast_enough and not may_be_bursts

    def _begin(self, first: Rows) -> None:
        if self.timing.column and (usual := backlog.usual_step(first.times)):
            first = first.at(backlog.mend(first.times, -np.inf, usual, is_last=True)[0])
        self.pace, drops_doubles = self._survey(first)
        self.first_values = first.values[: int(FIRST_SECONDS * self.pace.rate) + 1]
        self._check_values(first.values, self.pace)
        count, step, log = len(self.channels), self.pace.step, self._log
        names = [f"{self.sensor}_{name}" if self.sensor else name for name in self.channels]
        self._doubles = Doubles(count, log) if drops_doubles else None
        self._sorter = Sorter(self.pace, self.max_gap, count, log)
        self._stretches = ClockStretches(step, self.max_gap, log)
        accelerometers = accelerometers_of(first, names)
        self._idle = IdleZeros(accelerometers, self.pace.rate, count, log)
        self._spikes = Spikes(first, self.channels, accelerometers, log)
        # A clock of whole seconds rounds down, so it stamps a burst's first row. Others stamp its last.
        is_coarse = not ((first.times + self.timing.clock.position) % 1e6).any()
        self._lead = (
            (self.pace.burst - 1) * step
            if self.pace.burst and (is_coarse or self.timing.stamps_first_row)
            else 0
        )
        self._begin_stretch()

    def _check_values(self, values: Array, pace: ClockPace) -> None:
        if pace.rate > MAX_RATE:
            raise FedsenseError(
                f"{self._log.name}, column '{self.timing.column}': the times give {pace.rate:,.0f} rows a "
                "second, which no motion sensor does. Check time-unit."
            )
        # Epochs of 10 s look like milliseconds, but their first stamp is a date in seconds.
        clock = self.timing.clock
        is_dated = not isinstance(clock.origin, str) and clock.unit != "s" and epoch_unit(clock.origin) == "s"
        is_slow = self.timing.column and (pace.rate <= 1 or is_dated) and len(values) > 8
        axes = [
            at
            for at, name in enumerate(self.channels)
            if is_slow and (is_axis(name) or "axis" in name.lower())
        ]
        if (
            axes
            and (values[:, axes] >= 0).all()
            and not (values[:, axes] % 1).any()
            and values[:, axes].max() > 2
        ):
            raise holds_counts(self._log.name)

    def _begin_stretch(self) -> None:
        assert self.pace is not None
        is_steady = self.timing.column and not self.pace.burst
        self._backlog = backlog.Backlog(self.pace.step, len(self.channels), self._log) if is_steady else None
        self._spreader = Spreader(self.pace, self._lead, len(self.channels), self._log)
        self._filler = HoleFiller(self.max_gap, len(self.channels))

    def _survey(self, first: Rows) -> tuple[ClockPace, bool]:
        """Return the pace, and whether a row that repeats the last is a double and not a still sensor's."""
        timing = self.timing
        if not timing.column:
            assert timing.rate is not None
            return ClockPace(1e6 / timing.rate, timing.rate), False
        head_step = typical_step(first.times[: self._head_rows])
        fallback = 1e6 / (timing.rate or self._settings.sample_rate or 1)
        # Where sensors take turns to fill a row's cells, the rows of one stamp are no burst.
        is_sparse = np.isnan(first.values).mean() > 0.25
        single = first[np.append(True, ~repeats(first))] if len(first) else first
        pace = pace_of(single.times, single.values, may_burst=not is_sparse)
        is_packed = len(first) > 3 * len(single) or (pace and pace.burst)
        if is_still := bool(is_packed and len(single) < len(first) and repeats_by_chance(first)):
            pace = pace_of(first.times, may_burst=not is_sparse)
        self._check(first if is_still else single, pace)
        if pace is None:
            return ClockPace(fallback, 1e6 / fallback), True
        if timing.rate and abs(timing.rate / pace.rate - 1) <= RATE_TOLERANCE:
            pace = replace(pace, rate=timing.rate)
        if pace.burst:
            # The rate that was set keeps the samples on the grid, and the spreader follows any drift.
            is_near = abs(pace.rate * pace.step / 1e6 - 1) < 0.01
            return replace(pace, step=1e6 / pace.rate if is_near else pace.step), not is_still
        # The filter is designed from the head's step, which a stream knows as soon as a file does.
        is_alike = head_step and not pace.is_lossy and abs(head_step / pace.step - 1) < 0.25
        return replace(pace, step=head_step if head_step and is_alike else pace.step), not is_still

    def _check(self, first: Rows, pace: ClockPace | None) -> None:
        steps, place = np.diff(first.times), f"{self._log.name}, column '{self.timing.column}'"
        if len(steps) < 8:
            return
        if np.count_nonzero(steps < 0) >= 0.4 * np.count_nonzero(steps) > 2:
            raise FedsenseError(
                f"{place}: time runs backwards in many rows, from row "
                f"{first.numbers[(steps < 0).argmax() + 1]}. Sort the rows; or, if they are of several "
                "sensors, set sensor-column."
            )
        if (steps == 0).mean() > 0.9 and not (pace and pace.burst):
            raise FedsenseError(
                f"{place}: the times repeat, and are too coarse to place the rows. "
                "Set time-column=none and sample-rate."
            )

    def _mended(self, rows: Rows, is_last: bool) -> list[Rows]:
        stretches = [rows]
        if self.timing.column:
            rows = self._doubles.push(rows) if self._doubles else rows
            stretches = self._stretches.push(self._sorter.push(rows, is_last=is_last))
        blocks = []
        for number, block in enumerate(stretches):
            if number:
                self._begin_stretch()
            ends = is_last or number < len(stretches) - 1
            block = self._backlog.push(block, is_last=ends) if self._backlog else block
            block = self._spreader.push(block, is_last=ends) if self.timing.column else block
            filled = self._filler.filled_rows
            blocks.append(self._filler.push(self._spikes.push(self._idle.push(block), is_last=ends)))
            self.filled_rows += self._filler.filled_rows - filled
        return blocks
