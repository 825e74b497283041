"""Reading a time column: dates, or numbers in s, ms, us or ns."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from common.arrays import Array
from common.errors import FedsenseError
from common.settings import Settings
from fedsense.recordings.clock import MICROSECONDS, Clock, epoch_unit
from fedsense.recordings.clocks.dates import DIGITS_ONLY, NOT_A_DATE, DateReader, nanoseconds
from fedsense.recordings.clocks.pace import pace_of
from fedsense.recordings.column_names import fraction_size, named_unit
from fedsense.recordings.loggers import fits
from fedsense.recordings.table.base import Table
from fedsense.recordings.table.cells import as_numbers, as_words, not_a_number
from fedsense.recordings.table.dialect import NUMBER

DAY = 86_400e6
PLAIN_NUMBER = re.compile(r"\d+\.?\d*")
COUNTER_BITS = (16, 24, 31, 32)
# The days from a spreadsheet's first day, and from MATLAB's, to 1970. Each is told from its range of dates.
SERIAL_DAYS = (25_569, 719_529)
MOTION_RATES = (0.2, 10_000)  # Hz


def date_order(table: Table, settings: Settings) -> str | None:
    """Return the order that the user or the file states."""
    stated = {"day-first": table.logger.day_first, "month-first": table.logger.month_first}
    return settings.date_order or next((order for order, mark in stated.items() if table.stated(mark)), None)


def stated_clock(table: Table, settings: Settings) -> Clock:
    """Return the clock of a table with no time column, which starts when its preamble says."""
    start = " ".join(table.stated(pattern) or "" for pattern in table.logger.start).strip()
    if not start or start.isdigit():
        return Clock(start=float(start or 0))
    (date,) = DateReader([start], date_order(table, settings), table.name).read(pd.Series([start]))
    if date == NOT_A_DATE:
        return Clock()
    return Clock(_iso(date, None)) if table.logger.is_set_once else Clock(start=date / 1e9)


class TimeReader:
    """Gives each row's stamp as a number since the first, in the clock's unit; dates count microseconds."""

    def __init__(self, table: Table, columns: list[int], settings: Settings) -> None:
        self._table, self._columns, self._settings = table, columns, settings
        self._fraction = fraction_size(*(table.names[column] for column in columns)) if columns[1:] else None
        self.name = table.names[columns[0 if self._fraction else -1]]
        cells = table.head[columns[0]]
        is_plain = len(columns) == 1 and all(
            isinstance(c, str) and PLAIN_NUMBER.fullmatch(c) for c in cells.tolist()
        )
        words = cells if is_plain else self._words(table.head).dropna()
        place = f"{table.name}, row {words.index[0] if len(words) else table.head.index[0]}"
        if words.empty:
            raise FedsenseError(
                f"{place}, column '{self.name}': the times are empty. To ignore them, set time-column=none."
            )
        samples = words.tolist()
        self.is_text = 2 * sum(bool(NUMBER.fullmatch(word)) for word in samples) <= len(samples) or (
            _are_dates_in_digits(samples)
        )
        self.is_settled, self._counts_days = True, False
        if self.is_text:
            self._dates = DateReader(samples, date_order(table, settings), place)
            dates = self._dates.read(words)
            if (dates == NOT_A_DATE).all():
                raise FedsenseError(f"{place}, column '{self.name}': {self.problem(samples[0])}")
            first = int((dates != NOT_A_DATE).argmax())
            self._first = int(dates[first])
            self.clock = Clock(
                _iso(self._first, self._dates.zone(samples[first])), is_time_of_day=self._dates.is_time_of_day
            )
        else:
            is_plain = is_plain and table.decimal == "."
            numbers = (
                pd.to_numeric(words.to_numpy()).astype(float)
                if is_plain
                else as_numbers(words, table.decimal)[0]
            )
            numbers = numbers[~np.isnan(numbers)]
            self._origin, self._first_part = float(numbers[0]), 0.0
            if self._fraction:
                self._first_part = float(np.nan_to_num(self.read(table.head.loc[words.index[:1]])[0][0]))
                self.clock, self._scale = Clock(round(self._origin + self._first_part, 6)), MICROSECONDS["s"]
                return
            if date := _serial_date(numbers):
                self.clock, self._scale, self._counts_days = Clock(_iso(date, None)), DAY, True
                return
            unit = table.time_unit or settings.time_unit or named_unit(self.name)
            self.clock, self.is_settled = Clock(self._origin, unit or "s"), unit is not None
            self._scale = MICROSECONDS[self.clock.unit]
            if unit:
                self._date_by_wall_clock(settings)

    def read(self, frame: pd.DataFrame) -> tuple[Array, Array]:
        """Return the stamps as float64, with NaN where there is none, and mark the garbled ones."""
        if not self.is_text:
            numbers, is_garbled = as_numbers(frame[self._columns[0]], self._table.decimal)
            if self._fraction:
                parts, is_bad = as_numbers(frame[self._columns[1]], self._table.decimal)
                return numbers - self._origin + (
                    parts * self._fraction - self._first_part
                ), is_garbled | is_bad
            return numbers - self._origin, is_garbled
        dates = self._read_dates(frame)
        is_unread = dates == NOT_A_DATE
        stamps = np.where(is_unread, np.nan, (np.where(is_unread, self._first, dates) - self._first) / 1000)
        if is_unread.any():
            is_unread[is_unread] = self._words(frame[is_unread]).notna().to_numpy()
        return stamps, is_unread

    def problem(self, cell: object) -> str:
        """Say what is wrong with a garbled stamp."""
        if not self.is_text:
            return not_a_number(cell, self._table.decimal)
        return f"'{str(cell)[:40]}' is not a time, such as 2024-03-01T14:05:09.120 or a number."

    def microseconds(self, stamps: Array) -> Array:
        """Return stamps in whole microseconds, so that every spelling gives the same windows."""
        if self._counts_days:  # whose last digits are rounding
            return np.asarray(np.round(stamps * DAY, -2))
        return np.asarray(np.rint(stamps if self.is_text else stamps * self._scale))

    @property
    def wraps(self) -> list[float]:
        """The microseconds after which this clock could start again from 0."""
        if self.is_text:
            return [DAY / 24 if self._dates.lacks_hours else DAY] if self._dates.is_time_of_day else []
        # A counter of milliseconds may have been saved as seconds.
        ticks = [size for size in MICROSECONDS.values() if 1 <= size <= max(self._scale, 1)]
        return sorted([DAY, *(2**bits * tick for bits in COUNTER_BITS for tick in ticks)])

    def settle(self, stamps: Array) -> None:
        """Tell the unit from one sensor's first stamps."""
        self.clock, self.is_settled = Clock(self._origin, self._unit(stamps)), True
        self._scale = MICROSECONDS[self.clock.unit]

    def _unit(self, stamps: Array) -> str:
        steps = np.diff(stamps)
        if not (steps > 0).any():
            return epoch_unit(self._origin) or "s"
        step, rate = float(np.median(steps[steps > 0])), self._settings.sample_rate
        seconds = {unit: step * size / 1e6 for unit, size in MICROSECONDS.items()}
        dated = [unit for unit in seconds if unit == epoch_unit(self._origin)]
        told = [unit for unit, length in seconds.items() if rate and 0.5 < length * rate < 2]
        # Units are 1,000 apart, so at most one gives a rate between 1 and 1,000 Hz.
        fitting = [unit for unit, length in seconds.items() if 1.001e-3 < length < 0.999]
        # Long runs of even steps are a sensor that sleeps in between, and no bursts in a smaller unit.
        is_even = fitting and (steps > 0).mean() > 0.6 and (steps > 8 * step).mean() < 1 / 64
        bursty = [
            unit
            for unit in dict.fromkeys([*dated, *MICROSECONDS])
            if (unit in dated or not is_even)
            and (pace := pace_of(np.rint(stamps * MICROSECONDS[unit])))
            and pace.burst
            and 1 < pace.rate <= (10_000 if unit in dated else 500)
        ]
        usual = [unit for unit in seconds if unit == self._table.logger.time_unit]
        plain = bursty or [unit for unit in dated if unit in fitting]
        # sample-rate is what to resample to, so it overrules the steps only if a motion sensor could have it.
        if (
            not plain
            and told
            and fitting
            and told != fitting
            and rate
            and MOTION_RATES[0] <= rate < MOTION_RATES[1]
        ):
            text = (
                f"its times are taken to be in {told[0]}, which fits sample-rate. If they are in "
                f"{fitting[0]}, set time-unit={fitting[0]}"
            )
            self._table.log.note("unit", self._table.head.index[:1], text, self.name)
            return told[0]
        if units := plain or fitting or told or usual or [u for u in dated if 1e-5 < seconds[u] < 100]:
            return units[0]
        raise FedsenseError(
            f"{self._table.name}, column '{self.name}': steps of {step:g} do not show the unit. Set "
            "time-unit to s, ms, us or ns; or, if the column only counts rows, set time-column=none and "
            "sample-rate."
        )

    def _date_by_wall_clock(self, settings: Settings) -> None:
        table = self._table
        for column in (at for at, name in enumerate(table.names) if fits(table.logger.wall_time, name)):
            words = as_words(table.head[column])
            reader = DateReader(words.dropna().tolist(), date_order(table, settings), table.name)
            dates, times = reader.read(words), self.microseconds(self.read(table.head)[0])
            if (is_known := (dates != NOT_A_DATE) & ~np.isnan(times)).any():
                # The row that reached the phone soonest was delayed least.
                start = np.sort(dates[is_known] - 1000 * times[is_known].astype(np.int64))[
                    is_known.sum() // 8
                ]
                self.clock = replace(
                    self.clock, origin=_iso(int(start), reader.zone(words[is_known].iloc[0]))
                )

    def _words(self, frame: pd.DataFrame) -> pd.Series:
        first, *rest = (as_words(frame[column]) for column in self._columns[: 1 if self._fraction else 2])
        return first.str.cat(rest[0], sep=" ") if rest else first

    def _read_dates(self, frame: pd.DataFrame) -> Array:
        cells = frame[self._columns[0]]
        if len(self._columns) == 1 and cells.dtype.kind == "M":
            return nanoseconds(pd.to_datetime(cells, utc=True))
        is_plain = len(self._columns) == 1 and cells.dtype == object and self._dates.is_iso
        return self._dates.read(cells if is_plain else self._words(frame))


def _iso(date: int, zone: object) -> str:
    moment = pd.Timestamp(date, tz="UTC").floor("us")
    return moment.tz_convert(zone).isoformat()  # type: ignore[arg-type]


def _serial_date(numbers: Array) -> int | None:
    """Return the first of some stamps in nanoseconds since 1970, if they count days."""
    step = (numbers[-1] - numbers[0]) / len(numbers)
    seconds = (86_400 * (numbers[0] - offset) for offset in SERIAL_DAYS if 0 < step < 2e-5)
    return next((round(1e4 * each) * 10**5 for each in seconds if epoch_unit(each) == "s"), None)


def _are_dates_in_digits(samples: list[str]) -> bool:
    """Nanoseconds since a phone started can look like a date for a while, but not row after row."""
    dates = [word for word in samples if re.match(DIGITS_ONLY, word)]
    return len(dates) >= 0.9 * len(samples) and 2 * len({word[:14] for word in dates}) <= len(dates) + 1
