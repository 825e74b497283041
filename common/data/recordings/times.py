"""Reading a time column: dates in the usual spellings, or numbers in s, ms, us or ns."""

import re
import warnings

import numpy as np
import pandas as pd

from common.arrays import Array
from common.data.recordings.cells import as_numbers, as_words, cell_error
from common.data.recordings.clock import MICROSECONDS, Clock
from common.data.recordings.columns import UNIT_WORDS, name_words
from common.data.recordings.dialect import NUMBER
from common.data.recordings.tables import Table
from common.errors import FedsenseError
from common.settings import Settings

DAY_AND_MONTH = r"^(\d{1,2})([./-])(\d{1,2})[./-](\d{4}|\d{2})\b"
EPOCH_SECONDS = (1e9, 4e9)  # 2001 to 2096


class TimeReader:
    """Gives each row's time in whole microseconds since the first, so that every spelling gives the
    same windows.
    """

    def __init__(self, table: Table, columns: list[int], settings: Settings) -> None:
        self._table, self._columns = table, columns
        words = self._words(table.head).dropna()
        if words.empty:
            raise cell_error(
                table,
                table.head.index[0],
                columns[-1],
                "the times are empty. To ignore them, set time-column=none.",
            )
        self.is_text = not NUMBER.fullmatch(words.iloc[0])
        if self.is_text:
            self._is_day_first = _is_day_first(words, table, settings)
            self._first = self._dates(table.head).dropna().iloc[0]
            with warnings.catch_warnings(action="ignore"):
                zone = pd.to_datetime(self._respelled(words.iloc[:1]).iloc[0]).tzinfo
            self.clock = Clock(self._first.tz_convert(zone).floor("us").isoformat())
        else:
            numbers = as_numbers(table, table.head, columns[0])
            numbers = numbers[~np.isnan(numbers)]
            self._origin = float(numbers[0])
            self.clock = Clock(
                self._origin, settings.time_unit or _unit(numbers, table, columns[0], settings)
            )

    def read(self, frame: pd.DataFrame) -> Array:
        """Return the rows' times as float64; NaN where the cell is empty."""
        if self.is_text:
            elapsed = (self._dates(frame) - self._first) / pd.Timedelta(microseconds=1)
            return np.asarray(np.rint(elapsed.to_numpy(np.float64)))
        numbers = as_numbers(self._table, frame, self._columns[0])
        return np.asarray(np.rint((numbers - self._origin) * MICROSECONDS[self.clock.unit]))

    def _words(self, frame: pd.DataFrame) -> pd.Series:
        first, *rest = (as_words(frame[column]) for column in self._columns)
        return first.str.cat(rest[0], sep=" ") if rest else first

    def _respelled(self, words: pd.Series) -> pd.Series:
        order = r"\4-\3-\1" if self._is_day_first else r"\4-\1-\3"
        words = words.str.replace(r"^(\d{1,2}[./-]\d{1,2}[./-])(\d{2})\b", r"\g<1>20\2", regex=True)
        words = words.str.replace(DAY_AND_MONTH, order, regex=True).str.replace(
            r"(:\d\d),(\d)", r"\1.\2", regex=True
        )
        # A time of day alone must not take today's date.
        return words.str.replace(r"^(\d{1,2}:\d\d:)", r"1970-01-01 \1", regex=True)

    def _dates(self, frame: pd.DataFrame) -> pd.Series:
        if frame[self._columns[0]].dtype.kind == "M" and len(self._columns) == 1:
            return pd.to_datetime(frame[self._columns[0]], utc=True).dt.as_unit("ns")
        words = self._words(frame)
        dates = pd.to_datetime(words, format="ISO8601", utc=True, errors="coerce")
        for form in ("ISO8601", "mixed"):  # the second is slow, and is for month names and AM or PM
            if (dates.isna() & words.notna()).any():
                dated = self._respelled(words)
                dates = pd.to_datetime(
                    dated.where(dated.str.contains(r"\d{4}")), format=form, utc=True, errors="coerce"
                )
        is_bad = words.notna() & ~dates.dt.year.between(1678, 2261)
        for row in frame.index[is_bad][:1]:
            problem = (
                f"'{words[row][:40]}' is not a time. Write it like 2024-03-01T14:05:09.120, or as a number."
            )
            raise cell_error(self._table, row, self._columns[-1], problem)
        return dates.dt.as_unit("ns")


def _is_day_first(words: pd.Series, table: Table, settings: Settings) -> bool:
    match = re.match(DAY_AND_MONTH, words.iloc[0])
    if settings.date_order or not match:
        return settings.date_order != "month-first"
    first, second = int(match[1]), int(match[3])
    if match[2] == "." or first > 12 or second > 12:
        return second <= 12
    raise FedsenseError(
        f"{table.name}, row {words.index[0]}: '{match[0]}' could have the day or the month first. "
        "Set date-order=day-first or date-order=month-first."
    )


def _unit(numbers: Array, table: Table, column: int, settings: Settings) -> str:
    """Tell the unit from the column's name, else from the size of the steps between rows."""
    for word in name_words(table.names[column]):
        if word in UNIT_WORDS:
            return UNIT_WORDS[word]
    steps = np.diff(numbers)
    if not (steps > 0).any():
        return "s"
    step = float(np.median(steps[steps > 0]))
    seconds = {unit: step * size / 1e6 for unit, size in MICROSECONDS.items()}
    # Units are 1,000 apart, so at most one gives a rate between 1 and 1,000 Hz.
    fitting = [unit for unit, length in seconds.items() if 1.001e-3 < length < 0.999]
    dated = [
        u for u, size in MICROSECONDS.items() if EPOCH_SECONDS[0] < numbers[0] * size / 1e6 < EPOCH_SECONDS[1]
    ]
    told = [
        u for u, length in seconds.items() if settings.sample_rate and 0.5 < length * settings.sample_rate < 2
    ]
    if units := told or fitting or [unit for unit in dated if 1e-5 < seconds[unit] < 100]:
        return units[0]
    raise FedsenseError(
        f"{table.name}, column '{table.names[column]}': steps of {step:g} "
        "do not show the unit. Set time-unit to "
        "s, ms, us or ns; or, if the column only counts rows, set time-column=none and sample-rate."
    )
