"""A table's rows as checked times, channel values and labels."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from common import limits
from common.arrays import Array
from common.data.device_data import UNLABELLED
from common.data.recordings.cells import as_numbers, cell_error
from common.data.recordings.clock import Clock
from common.data.recordings.columns import assign_columns
from common.data.recordings.dialect import MISSING
from common.data.recordings.tables import Table
from common.data.recordings.times import TimeReader
from common.errors import FedsenseError
from common.names import fold
from common.settings import Settings

NO_LABEL = MISSING - {"none"}  # 'none' is a common name for the idle class
LONG_STEP = 20  # times the median; such a step is a pause and says nothing of the rate


@dataclass(frozen=True)
class Rows:
    """`times` are whole microseconds; `values` is (rows, channels), with NaN for empty cells."""

    times: Array
    values: Array
    labels: Array

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, index: Array | slice) -> "Rows":
        return Rows(self.times[index], self.values[index], self.labels[index])

    def __add__(self, later: "Rows") -> "Rows":
        pairs = ((self.times, later.times), (self.values, later.values), (self.labels, later.labels))
        return Rows(*map(np.concatenate, pairs))


class LabelBook:
    """Numbers the labels of some files. Spellings that differ only in case or spaces are one label."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self._numbers: dict[str, int] = {}

    def number(self, label: object) -> int:
        """Return a label's index in `names`, or UNLABELLED for a blank."""
        # A column of whole numbers with blanks is often saved as 1.0, 2.0.
        name = re.sub(r"^(-?\d+)[.,]0+$", r"\1", str(label).strip())
        if label is None or fold(name) in NO_LABEL:
            return UNLABELLED
        if fold(name) not in self._numbers:
            if len(name) > limits.MAX_NAME_LENGTH:
                raise FedsenseError(f"a label is over {limits.MAX_NAME_LENGTH} characters, the limit.")
            if len(self.names) == limits.MAX_CLASSES:
                raise FedsenseError(
                    f"'{name}' is one label too many: the limit is {limits.MAX_CLASSES} classes."
                )
            self._numbers[fold(name)] = len(self.names)
            self.names.append(name)
        return self._numbers[fold(name)]


def typical_step(times: Array) -> float | None:
    """Return the mean microseconds between rows, pauses left out; None if the times do not advance."""
    steps = np.diff(times)
    if not (steps > 0).any():
        return None
    return float(steps[steps <= LONG_STEP * np.median(steps[steps > 0])].mean())


class RowReader:
    """Reads one table. Without a time column, rows are `sample-rate` apart."""

    def __init__(self, table: Table, settings: Settings) -> None:
        self.table = table
        self.columns = assign_columns(table, settings)
        self._time = TimeReader(table, self.columns.time, settings) if self.columns.time else None
        self.clock = self._time.clock if self._time else Clock()
        if self._time:
            times = self._time.read(table.head)
            row_numbers, times = table.head.index[~np.isnan(times)], times[~np.isnan(times)]
            self._check_order(times, row_numbers, -np.inf)
            if (
                len(times) > 8
                and np.median(np.diff(times)) == 0
                and np.diff(times).max(initial=0) in (0, 1e6)
            ):
                raise FedsenseError(
                    f"{table.name}, column '{table.names[self.columns.time[-1]]}': "
                    "the times repeat, and are too "
                    "coarse to place the rows. Set time-column=none and sample-rate."
                )
            self.step = typical_step(times) or 1e6 / (settings.sample_rate or 1)
        elif settings.sample_rate:
            self.step = 1e6 / settings.sample_rate
        else:
            raise FedsenseError(
                f"{table.name} has no time column. Set sample-rate to its rows a second, "
                "or name the column with time-column."
            )

    def rows(self, book: LabelBook | None = None, default_label: int = UNLABELLED) -> Iterator[Rows]:
        """Yield the rows in blocks. Labels are read only with a `book`."""
        columns, count, latest = self.columns, 0, -np.inf
        text_columns = [] if columns.label is None else [columns.label]
        for frame in self.table.frames(
            text_columns + (columns.time if self._time and self._time.is_text else [])
        ):
            frame = frame[frame.notna().any(axis=1)]
            if self._time:
                times = self._time.read(frame)
                frame, times = frame[~np.isnan(times)], times[~np.isnan(times)]
                self._check_order(times, frame.index, latest)
            else:
                times = np.rint((count + np.arange(len(frame))) * self.step)
            if len(frame):
                count, latest = count + len(frame), times[-1]
                values = np.stack(
                    [self._channel(frame, column) for column in columns.channels.values()], axis=1
                )
                yield Rows(times, values, self._labels(frame, book, default_label))

    def _check_order(self, times: Array, row_numbers: pd.Index, latest: float) -> None:
        column = self.columns.time[-1]
        for at in np.flatnonzero(np.isinf(times))[:1]:
            raise cell_error(self.table, row_numbers[int(at)], column, "the time is infinite.")
        steps = np.diff(times, prepend=latest)
        for at in np.flatnonzero(steps < 0)[:1]:
            problem = (
                f"time runs backwards, by {-steps[at] / 1e6:g} s. Sort the rows, or split the file here."
            )
            raise cell_error(self.table, row_numbers[int(at)], column, problem)

    def _channel(self, frame: pd.DataFrame, column: int) -> Array:
        values = as_numbers(self.table, frame, column)
        for at in np.flatnonzero(np.abs(values) > limits.MAX_VALUE)[:1]:
            problem = f"{values[at]:g} is beyond the limit of {limits.MAX_VALUE:g}."
            raise cell_error(self.table, frame.index[int(at)], column, problem)
        return values.astype(np.float32)

    def _labels(self, frame: pd.DataFrame, book: LabelBook | None, default: int) -> Array:
        column = self.columns.label
        if book is None or column is None:
            return np.full(len(frame), default)
        codes, spellings = pd.factorize(frame[column])
        numbers = []
        for code, spelling in enumerate(spellings):
            try:
                numbers.append(book.number(spelling))
            except FedsenseError as error:
                raise cell_error(self.table, frame.index[codes == code][0], column, str(error)) from None
        labels = np.array([*numbers, UNLABELLED])[codes]
        return np.where(labels == UNLABELLED, default, labels)
