"""A table's rows as stamps, channel values and labels. A row with a garbled cell is left out."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from common import limits
from common.arrays import Array
from common.device_data import UNLABELLED
from common.errors import FedsenseError
from common.names import fold, listing
from common.settings import Settings
from fedsense.recordings.cleaning.track import TrackTiming
from fedsense.recordings.clocks.counters import RowCounter
from fedsense.recordings.clocks.times import TimeReader, stated_clock
from fedsense.recordings.label_book import LabelBook
from fedsense.recordings.rows import Rows
from fedsense.recordings.table.base import Block, Table
from fedsense.recordings.table.cells import as_numbers, as_words, not_a_number
from fedsense.recordings.table.column_values import MAX_SENSORS
from fedsense.recordings.table.columns import Columns

MIN_REFUSED_ROWS = 4
UNIT_ROWS = 400  # of a live stream whose head does not show the unit of its times
# From the rows' places among the table's samples, counted from 1, and their labels, to other labels.
RowLabeller = Callable[[Array, Array], Array]
BySensor = dict[str | None, Rows]


class RowReader:
    """Reads one table. Labels are read only with a `book`; `label` is that of the rows with none."""

    def __init__(
        self,
        table: Table,
        columns: Columns,
        settings: Settings,
        book: LabelBook | None = None,
        label: int = UNLABELLED,
        by_row: RowLabeller | None = None,
    ) -> None:
        self._table, self._columns, self._log = table, columns, table.log
        self._book, self._label, self._by_row = book, label, by_row
        self._time = TimeReader(table, columns.time, settings) if columns.time else None
        self._rate, self._counter = table.rate, None
        if columns.counter is not None:
            self._counter = RowCounter(as_numbers(table.head[columns.counter], table.decimal)[0])
        if not self._time:
            self._rate, self._clock = self._rate or settings.sample_rate, stated_clock(table, settings)
            if not self._rate:
                raise FedsenseError(
                    f"{table.name} has no time column. Set sample-rate to its rows a second, "
                    "or name the column with time-column."
                )
        has_stamp = table.head[columns.time[-1]].notna() if columns.time else None
        self._fills_stamps = has_stamp is not None and has_stamp.mean() <= 0.6
        self._last_stamp = np.nan
        self._samples = self._sound = self._lost = self._last_place = 0
        self._sensors: dict[str, str] = {}

    @property
    def timing(self) -> TrackTiming:
        """Known once the first rows have been read."""
        if time := self._time:
            name = self._columns.names[self._table.names.index(time.name)]
            return TrackTiming(time.clock, name, self._rate, time.wraps, self._fills_stamps)
        return TrackTiming(self._clock, None, self._rate, [])

    def blocks(self) -> Iterator[BySensor]:
        """Yield each sensor's rows, under None if the table has no column of sensors."""
        columns, time = self._columns, self._time
        text_columns = [column for column in (columns.label, columns.sensor) if column is not None]
        waiting: list[BySensor] = []  # until the unit of their stamps is known
        counts: dict[str | None, int] = {}
        for block in self._table.blocks(text_columns + (columns.time if time and time.is_text else [])):
            waiting.append(self._read(block))
            if time and not time.is_settled and not self._settle(time, waiting, is_last=False):
                continue
            yield from (self._timed(rows, counts) for rows in waiting)
            waiting = []
            self._check_damage(is_last=False)
        if time and waiting:
            self._settle(time, waiting, is_last=True)
            yield from (self._timed(rows, counts) for rows in waiting)
        self._check_damage(is_last=True)

    def _settle(self, time: TimeReader, blocks: list[BySensor], *, is_last: bool) -> bool:
        sensors = {sensor for block in blocks for sensor in block}
        each = [np.concatenate([b[sensor].times for b in blocks if sensor in b]) for sensor in sensors]
        stamps = max(each, key=len, default=np.empty(0))
        steps = np.diff(stamps)
        is_even = len(steps) > 8 and 0 < steps.max() <= 2 * steps.min() and np.median(steps) not in (1, 1e3)
        is_head_enough = is_even and self._table.is_live
        if not (is_last or is_head_enough or len(stamps) >= UNIT_ROWS):
            return False
        time.settle(stamps[:UNIT_ROWS] if self._table.is_live else stamps)
        return True

    def _timed(self, block: BySensor, counts: dict[str | None, int]) -> BySensor:
        if self._time:
            return {sensor: rows.at(self._time.microseconds(rows.times)) for sensor, rows in block.items()}
        assert self._rate is not None
        if self._columns.sensor is not None:  # each sensor counts its own rows
            for sensor, rows in block.items():
                block[sensor] = rows.at(counts.get(sensor, 0) + np.arange(len(rows), dtype=np.float64))
                counts[sensor] = counts.get(sensor, 0) + len(rows)
        return {sensor: rows.at(np.rint(rows.times * (1e6 / self._rate))) for sensor, rows in block.items()}

    def _read(self, block: Block) -> BySensor:
        frame, columns = block.frame, self._columns
        numbers = frame.index.to_numpy()
        is_sound = np.asarray(frame.notna().to_numpy().any(axis=1))
        samples = is_sound.astype(np.int64)
        samples[np.array(list(block.lost), np.int64) - numbers[:1]] = list(block.lost.values())
        values = np.empty((len(frame), len(columns.channels)), np.float32)
        faults: list[tuple[int, Array, Callable[[object], str]]] = []
        if self._time:
            stamps, is_garbled = self._time.read(frame)
            faults.append((columns.time[-1], is_garbled, self._time.problem))
        for place, column in enumerate(columns.channels):
            cells, is_garbled = as_numbers(frame[column], self._table.decimal)
            is_huge = abs(cells) > limits.MAX_VALUE
            values[:, place] = np.where(is_huge, np.nan, cells)
            faults.append((column, is_garbled, lambda cell: not_a_number(cell, self._table.decimal)))
            faults.append(
                (column, is_huge, lambda cell: f"{cell} is beyond the limit of {limits.MAX_VALUE:g}.")
            )
        for kind, (column, is_bad, problem) in enumerate(faults):
            if (is_bad := is_bad & is_sound).any():
                is_sound &= ~is_bad
                is_header = self._repeated_headers(frame, is_bad)
                samples[is_header] = 0
                for at in np.flatnonzero(is_bad := is_bad & ~is_header)[:1]:
                    text = problem(frame[column].iloc[at])
                    self._log.damage(f"cell {kind}", numbers[is_bad].tolist(), text, columns.names[column])
        places = self._samples + samples.cumsum()
        self._samples, self._sound = self._samples + int(samples.sum()), self._sound + int(is_sound.sum())
        if self._time:
            stamps = self._filled(stamps, is_sound)
            is_unstamped = is_sound & np.isnan(stamps)
            self._log.note(
                "unstamped",
                numbers[is_unstamped & ~np.isnan(values).all(axis=1)],
                "it has no time, and is left out.",
            )
            is_sound &= ~is_unstamped
        else:
            stamps = self._counted(frame, places, is_sound)
        labels = self._labels(frame, is_sound)
        rows = Rows(stamps, values, self._by_row(places, labels) if self._by_row else labels, numbers)
        return self._by_sensor(frame, rows, is_sound)

    def _counted(self, frame: pd.DataFrame, places: Array, is_sound: Array) -> Array:
        """Return each row's place on the sensor's grid, which has room for those that a counter misses."""
        if self._counter is None or not (at := np.flatnonzero(is_sound)).size:
            return np.asarray(places - 1.0 + self._lost)
        lost = self._counter.lost_before(as_numbers(frame[self._columns.counter], self._table.decimal)[0][at])
        # A damaged row has its place already.
        lost = np.maximum(lost - (np.diff(places[at], prepend=self._last_place) - 1), 0)
        text = "the counter skips, so rows were lost. Short runs are filled; long ones are gaps."
        self._log.note("lost", frame.index[at[lost > 0]], text)
        stamps = places - 1.0 + self._lost
        stamps[at] += lost.cumsum()
        self._lost, self._last_place = self._lost + int(lost.sum()), places[at[-1]]
        return np.asarray(stamps)

    def _filled(self, stamps: Array, is_sound: Array) -> Array:
        """Give a packet's first stamp to its other rows."""
        if not (self._fills_stamps and len(stamps)):
            return stamps
        known = np.append(self._last_stamp, np.where(is_sound, stamps, np.nan))
        stamps = pd.Series(known).ffill().to_numpy()[1:]
        self._last_stamp = stamps[-1]
        return stamps

    def _repeated_headers(self, frame: pd.DataFrame, is_bad: Array) -> Array:
        names, is_header = [fold(name) for name in self._table.names], np.zeros(len(frame), bool)
        column = self._columns.channels[0]
        words = as_words(frame[column][is_bad]).str.casefold()
        for at in np.flatnonzero(is_bad)[words.isin(names).to_numpy()]:
            cells = [fold(str(cell)).lstrip("\ufeff") for cell in frame.iloc[at].fillna("")]
            if cells != names and sorted(cells) == sorted(names):
                raise FedsenseError(
                    f"{self._table.name}, row {frame.index[at]}: another header, with the columns in another "
                    "order. Split the file here."
                )
            is_header[at] = cells == names
        self._log.note("header", frame.index[is_header], "it repeats the header, and is left out.")
        return is_header

    def _labels(self, frame: pd.DataFrame, is_sound: Array) -> Array:
        column = self._columns.label
        if self._book is None or column is None:
            return np.full(len(frame), self._label)
        codes, spellings = pd.factorize(frame[column] if is_sound.all() else frame[column].where(is_sound))
        numbers = []
        for code, spelling in enumerate(spellings):
            try:
                numbers.append(self._book.number(spelling))
            except FedsenseError as error:
                place = f"row {frame.index[codes == code][0]}, column '{self._columns.names[column]}'"
                raise FedsenseError(f"{self._table.name}, {place}: {error}") from None
        labels = np.array([*numbers, UNLABELLED])
        return np.asarray(np.where(labels == UNLABELLED, self._label, labels)[codes])

    def _by_sensor(self, frame: pd.DataFrame, rows: Rows, is_sound: Array) -> BySensor:
        if (column := self._columns.sensor) is None:
            return {None: rows.without(~is_sound)}
        codes, spellings = pd.factorize(as_words(frame[column]).where(is_sound))
        name = self._columns.names[column]
        self._log.damage("sensor", rows.numbers[is_sound & (codes < 0)].tolist(), "it names no sensor.", name)
        sensors = [self._sensors.setdefault(fold(spelling), spelling) for spelling in spellings]
        if len(self._sensors) > 4 * MAX_SENSORS and not self._table.is_stream:
            raise FedsenseError(
                f"{self._table.name}, column '{name}' names too many sensors: "
                f"{listing(self._sensors.values(), 4)}. Check sensor-column."
            )
        return {
            sensor: rows[np.isin(codes, [code for code, each in enumerate(sensors) if each == sensor])]
            for sensor in dict.fromkeys(sensors)
        }

    def _check_damage(self, *, is_last: bool) -> None:
        damaged, total = self._log.damaged_rows, self._log.damaged_rows + self._sound
        # A file that is mostly damage need not be read to its end.
        share = limits.MAX_DAMAGED_SHARE if is_last else 0.5 if total > 10_000 else 1
        if damaged >= MIN_REFUSED_ROWS and damaged > share * total and not self._table.is_stream:
            raise FedsenseError(
                f"{self._log.first_damage} {damaged:,} of {'its' if is_last else 'the first'} {total:,} rows "
                f"are damaged, and a file with over {limits.MAX_DAMAGED_SHARE:.0%} is refused."
            )
