"""Reading dates and times of day, as loggers and spreadsheets spell them."""

import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime, tzinfo

import numpy as np
import pandas as pd

from common.arrays import Array
from common.errors import FedsenseError
from fedsense.recordings.table.cells import as_words

DAY_AND_MONTH = r"^(\d{1,2})([./-])(\d{1,2})[./-](\d{4}|\d{2})\b"
TIME_OF_DAY = r"^(\d{1,2}:\d\d?:)"
_DAY, _CLOCK = r"((?:19|20)\d\d)(0[1-9]|1[0-2])([0-2]\d|3[01])", r"([01]\d|2[0-3])([0-5]\d)([0-5]\d)"
# YYYYMMDDhhmmss, and its fraction with or without a mark.
DIGITS_ONLY = rf"^{_DAY}[ _]?{_CLOCK}[.,_]?(\d{{3}}|\d{{6}}|(?<=[.,])\d+)?$"
MINUTES_ONLY = r"^(\d+):([0-5]\d)[.,](\d+)$"  # as a spreadsheet shows a time with a fraction
NOT_A_DATE = np.iinfo(np.int64).min  # as NumPy stores NaT

Rule = tuple[str, str | Callable[[re.Match[str]], str]]
# Each brings a spelling nearer to ISO 8601.
LOGGERS_RULES: list[Rule] = [
    (DIGITS_ONLY, r"\1-\2-\3 \4:\5:\6.\g<7>0"),
    (r"\s*(\[[A-Za-z][\w/+-]*\]|\([A-Za-z ]+\))$", ""),
    # To dateutil, GMT+0100 is an hour behind Greenwich.
    (r"\s*(?:GMT|UTC) ?([+-])(\d\d?):?(\d\d)?$", lambda m: f"{m[1]}{m[2]:0>2}:{m[3] or '00'}"),
    (r"(\d{4}-\d\d-\d\d)[T _](\d\d)[.-](\d\d)[.-](\d\d)(?:[._-](\d+))?", r"\1 \2:\3:\4.\g<5>0"),
    (r"(?<![\d:+-])(\d\d?:\d\d?:\d\d?)[:_](\d+)", lambda m: f"{m[1]}.{m[2]:0>3}"),
]


class DateReader:
    """Reads one column of dates. `samples` are its first cells, and `place` says where the first is."""

    def __init__(self, samples: Sequence[str], date_order: str | None, place: str) -> None:
        date_order = date_order or _date_order(samples, place)
        order = r"\4-\1-\3" if date_order == "month-first" else r"\4-\3-\1"
        year_first: list[Rule] = [(r"^(\d\d)[./-](\d\d?)[./-](\d\d?)(?!\d)", r"20\1-\2-\3")]
        self._rules: list[Rule] = [
            *year_first[: date_order == "year-first"],
            *LOGGERS_RULES,
            (MINUTES_ONLY, lambda m: f"{int(m[1]) // 60:02}:{int(m[1]) % 60:02}:{m[2]}.{m[3]}"),
            (r"^(\d{1,2}[./-]\d{1,2}[./-])(\d{2})\b", r"\g<1>20\2"),
            (DAY_AND_MONTH, order),
            (r"(:\d\d),(\d)", r"\1.\2"),
            (TIME_OF_DAY, r"1970-01-01 \1"),  # a time of day alone must not take today's date
        ]
        self.lacks_hours = 2 * sum(bool(re.match(MINUTES_ONLY, word)) for word in samples) > len(samples)
        undated = sum(bool(re.match(TIME_OF_DAY, word)) for word in samples)
        self.is_time_of_day = self.lacks_hours or 2 * undated > len(samples)
        # Each rule costs a pass over the column, so begin with those that the samples need.
        self._usual: list[Rule] = []
        samples = samples[:: -(-len(samples) // 8)]
        for rule in self._rules:
            if (changed := [re.sub(*rule, word) for word in samples]) != list(samples):
                samples = changed
                self._usual.append(rule)

    @property
    def is_iso(self) -> bool:
        """Whether the samples needed no respelling."""
        return not self._usual

    def read(self, words: pd.Series) -> Array:
        """Return nanoseconds since 1970; NOT_A_DATE for a cell that is empty, or no date."""
        dates = np.full(len(words), NOT_A_DATE)
        is_open = words.notna().to_numpy(copy=True)
        # The last is slow, and is for month names and AM or PM.
        for rules, form in ((self._usual, "ISO8601"), (self._rules, "ISO8601"), (self._rules, "mixed")):
            if not is_open.any():
                break
            spelt = words if is_open.all() else words[is_open]
            spelt = _respelled(as_words(spelt), rules) if rules is self._rules else _respelled(spelt, rules)
            if form == "mixed":
                spelt = spelt.where(spelt.str.contains(r"\d{4}.*:|:.*\d{4}", na=False))
            with warnings.catch_warnings(action="ignore"):
                found = pd.to_datetime(spelt, format=form, utc=True, errors="coerce", cache=form == "mixed")
            dates[is_open] = nanoseconds(found)
            is_open &= dates == NOT_A_DATE
        return dates

    def zone(self, word: str) -> tzinfo | None:
        """Return the offset that a readable date gives, if any."""
        for rule in self._rules:
            word = re.sub(*rule, word)
        with suppress(ValueError):
            return datetime.fromisoformat(word).tzinfo
        with warnings.catch_warnings(action="ignore"):
            return pd.to_datetime(word).tzinfo


def nanoseconds(dates: pd.Series) -> Array:
    """Return a column of dates in UTC as nanoseconds since 1970, or NOT_A_DATE."""
    moments = dates.to_numpy(f"datetime64[{dates.dt.unit}]")
    is_sound = (moments >= np.datetime64("1678")) & (moments < np.datetime64("2262"))
    return np.where(is_sound, moments.astype("datetime64[ns]").view(np.int64), NOT_A_DATE)


def _respelled(words: pd.Series, rules: list[Rule]) -> pd.Series:
    for pattern, replacement in rules:
        # Arrow's expressions are fast, but cannot look behind or call back.
        is_plain = isinstance(replacement, str) and "(?<" not in pattern
        words = words.str.replace(pattern if is_plain else re.compile(pattern), replacement, regex=True)
    return words


def _date_order(samples: Sequence[str], place: str) -> str:
    matches = [match for word in samples if (match := re.match(DAY_AND_MONTH, word))]
    if 2 * len(matches) <= len(samples):
        return "day-first"
    text, first, mark, second, last = matches[0].group(0, 1, 2, 3, 4)
    if len(first) == len(last) == 2 and mark != "." and int(second) <= 12 and 0 < int(last) <= 31:
        if int(first) > 31:
            return "year-first"
        # With slashes the year is usually last, unless that makes the recording older than the other reading.
        if (10 if mark == "-" else int(last) + 1) <= int(first) <= date.today().year % 100:
            raise FedsenseError(
                f"{place}: '{text}' could have the year or the day first. Set date-order=year-first or "
                "date-order=day-first."
            )
    for match in matches:
        if match[2] == "." or int(match[1]) > 12 or int(match[3]) > 12:
            return "day-first" if int(match[3]) <= 12 else "month-first"
    raise FedsenseError(
        f"{place}: '{matches[0][0]}' could have the day or the month first. "
        "Set date-order=day-first or date-order=month-first."
    )
