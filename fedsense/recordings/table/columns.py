"""Which column is the time, which the label, which names the sensor, and which are channels."""

import re
from dataclasses import dataclass

from common import limits
from common.errors import FedsenseError, did_you_mean
from common.names import fold, listing, natural_key
from common.settings import Settings
from fedsense.recordings import column_names as names_say
from fedsense.recordings.clock import epoch_unit
from fedsense.recordings.column_names import LABEL_NAMES, name_key, time_rank
from fedsense.recordings.loggers import fits
from fedsense.recordings.table.base import Table
from fedsense.recordings.table.column_values import MAX_SENSORS, Cells

NO_COLUMN = "none"


@dataclass(frozen=True)
class Columns:
    """Positions in a table. `time` has two when the date and the time of day are apart.

    `names` are the table's, less a logger's prefix.
    """

    names: list[str]
    time: list[int]
    label: int | None
    sensor: int | None
    channels: list[int]

    @property
    def ignored(self) -> list[str]:
        used = (*self.time, self.label, self.sensor, *self.channels)
        return [name for column, name in enumerate(self.names) if name and column not in used]


def assign_columns(table: Table, settings: Settings, sensor: str | None = None) -> Columns:
    """Return each column's role. `sensor` is the one that the whole file is of, if any.

    With `channels`, the channels are those of them that the table has. Else they are sorted by name.
    """
    return _Assignment(table, settings, sensor).columns()


class _Assignment:
    def __init__(self, table: Table, settings: Settings, sensor: str | None) -> None:
        self._table, self._settings = table, settings
        self._names = _plain_names(table)
        self._keys = [name_key(name) for name in self._names]
        head = table.head.astype(object).to_numpy()
        is_filled = table.head.notna().to_numpy()
        # A repeated header would make any column look like text.
        is_data = [list(row) != table.names for row in head]
        self._cells = [Cells(head[is_filled[:, at] & is_data, at]) for at in range(len(self._names))]
        self._wanted = self._asked_for(sensor)
        self._free = [column for column in range(len(self._names)) if column not in self._wanted]

    def columns(self) -> Columns:
        clocks = self._clocks()
        time = self._choose(self._settings.time_column, "time column", clocks)
        if time and self._cells[time[0]].is_text and re.match(r"\d+:", self._cells[time[0]].words[0]):
            time = [c for c in self._free if self._keys[c] == "date" and self._cells[c].is_text] + time
        labels = sorted(
            (column for column in self._free if self._keys[column] in LABEL_NAMES),
            key=lambda column: LABEL_NAMES.index(self._keys[column]),
        )
        others = [column for column in self._free if column not in (*clocks, *time, *labels)]
        if self._table.is_numbered:
            words = [c for c in others if self._cells[c].is_text and not self._cells[c].takes_turns]
            labels = words if len(words) == 1 and not self._cells[words[0]].is_measured else []
        label = self._label(labels)
        others = [column for column in others if column not in (*labels, *label)]
        sensor = self._sensor(others)
        if sensor:
            self._wanted = self._asked_for_any_sensor([*self._wanted, *others], sensor[0])
        channels = self._wanted
        if not self._settings.channels:
            channels = self._signals([column for column in others if column not in sensor], time)
        return Columns(self._names, time, next(iter(label), None), next(iter(sensor), None), channels)

    def _asked_for(self, sensor: str | None) -> list[int]:
        asked = set(map(fold, self._settings.channels))
        return [
            column
            for column, names in enumerate(zip(self._names, self._table.names, strict=True))
            if asked & {*map(fold, names), fold(f"{sensor}_{names[0]}")}
        ]

    def _asked_for_any_sensor(self, columns: list[int], sensor: int) -> list[int]:
        asked = [f"_{fold(name)}" for name in self._settings.channels]
        endings = {column: f"_{fold(self._names[column])}" for column in columns if column != sensor}
        return [column for column, end in endings.items() if any(name.endswith(end) for name in asked)]

    def _find(self, name: str, role: str) -> int:
        for names in (self._names, self._table.names):
            if fold(name) in (folded := [fold(each) for each in names]):
                return folded.index(fold(name))
        raise no_such_column(self._table.name, role, name, self._names)

    def _choose(
        self, setting: str | None, role: str, candidates: list[int], *, may_lack: bool = False
    ) -> list[int]:
        """Return the column that a setting names, or else the first candidate, as a list of at most one."""
        if setting is None:
            return candidates[:1]
        if fold(setting) == NO_COLUMN or (may_lack and fold(setting) not in map(fold, self._names)):
            return []
        return [self._find(setting, role)]

    def _clocks(self) -> list[int]:
        """Return the columns that could be the time, the likeliest first."""
        names, cells, table = self._names, self._cells, self._table
        found = [c for c in self._free if fits(table.logger.time, table.names[c]) and cells[c].words]
        ranked = [(rank, self._keys[c], c) for c in self._free if (rank := time_rank(names[c])) is not None]
        found += [column for _, _, column in sorted(ranked)]
        found += [column for column in self._free if cells[column].is_dates]
        if table.is_numbered:
            found += [c for c in self._free[:3] if cells[c].ticks and not _counts_rows(cells[c])]
        else:
            # A clock by another name may count ticks of any length, unless it gives its unit or the epoch.
            found += [
                column
                for column in self._free
                if names_say.is_clock(names[column])
                and len(numbers := cells[column].numbers) > 1
                and numbers[-1] > numbers[0]
                and (names_say.named_unit(names[column]) or epoch_unit(numbers[0]))
            ]
        return list(dict.fromkeys(found))

    def _label(self, candidates: list[int]) -> list[int]:
        label = self._choose(self._settings.label_column, "label column", candidates, may_lack=True)
        if label and self._settings.label_column and self._cells[label[0]].is_measured:
            raise self._error(label[0], "holds measurements", ", not labels. Check label-column.")
        return label

    def _sensor(self, columns: list[int]) -> list[int]:
        """Return the column that says which sensor each row is of, as a list of at most one."""
        # A model that was trained on interleaved rows also reads a file with a column for each channel.
        setting, may_lack = self._settings.sensor_column, bool(self._settings.channels)
        if setting is not None:
            return self._choose(setting, "sensor column", [], may_lack=may_lack)
        for column in columns:
            cells, key = self._cells[column], self._keys[column]
            is_code = cells.is_whole_numbers and len(set(cells.words)) <= MAX_SENSORS
            if names_say.SENSOR.fullmatch(key) and (cells.is_text or (is_code and len(columns) > 2)):
                return [column]
            is_owner = re.fullmatch(r"(device|node|unit|mac)?(id|address)?|type|source", key) and key
            is_unknown = cells.is_text and not self._is_ignored(column)
            if (is_unknown or (is_owner and (cells.is_text or is_code))) and cells.takes_turns:
                kinds = listing(sorted(set(cells.words)), 4)
                raise FedsenseError(
                    f"{self._table.name}, column '{self._names[column]}': the rows take turns between "
                    f"{kinds}. If these are sensors, set sensor-column='{self._names[column]}'; if not, "
                    "sensor-column=none"
                )
        return []

    def _is_ignored(self, column: int) -> bool:
        name = self._names[column]
        if names_say.INDEX_OR_OWNER.fullmatch(self._keys[column]):
            return True
        return fits(self._table.logger.ignored, name) or names_say.is_bookkeeping(name)

    def _signals(self, columns: list[int], time: list[int]) -> list[int]:
        cells = self._cells
        columns = [column for column in columns if not self._is_ignored(column)]
        for column in columns:
            if cells[column].is_text:
                raise self._text_error(column)
        clock = cells[time[-1]] if time else None
        columns = [
            column
            for column in columns
            if names_say.is_axis(self._names[column])
            or not (cells[column].counts or (clock and cells[column].keeps_pace_with(clock)))
        ] or columns
        if self._table.is_numbered:
            columns = self._without_codes(columns, time)
        if not 1 <= len(columns) <= limits.MAX_CHANNELS:
            raise FedsenseError(
                f"{self._table.name} has {len(columns)} sensor columns, and must have 1 to "
                f"{limits.MAX_CHANNELS}. List the ones to use, as in channels=x,y,z"
            )
        return sorted(columns, key=lambda column: natural_key(self._names[column])[0])

    def _without_codes(self, columns: list[int], time: list[int]) -> list[int]:
        """Among measurements, a few whole numbers are an id if they precede the time, and else in doubt."""
        cells = self._cells
        if all(cells[column].is_whole_numbers for column in columns):
            return columns
        codes = [c for c in columns if cells[c].is_whole_numbers and len(set(cells[c].words)) <= 2]
        for column in codes:
            if not (time and column < time[0] and len(set(cells[column].words)) == 1):
                raise FedsenseError(
                    f"{self._table.name} has no header, and its column {column + 1} could be a label, a "
                    "status or a channel. Name the columns in order, as in columns=time,x,y,z,label"
                )
        return [column for column in columns if column not in codes]

    def _error(self, column: int, what: str, advice: str) -> FedsenseError:
        example = self._cells[column].words[0][:40]
        return FedsenseError(
            f"{self._table.name}, column '{self._names[column]}' {what} such as '{example}'{advice}"
        )

    def _text_error(self, column: int) -> FedsenseError:
        if self._cells[column].is_measured:
            return self._error(
                column, "holds cells", ", which are not numbers. Remove what follows the digits."
            )
        name = self._names[column]
        return self._error(
            column,
            "holds text",
            f". If these are labels, set label-column='{name}'; if they name the row's sensor, "
            f"sensor-column='{name}'; if neither, list the sensor columns, as in channels=x,y,z",
        )


def no_such_column(owner: str, role: str, name: str, names: list[str]) -> FedsenseError:
    """Return the error for a setting that names none of a table's columns."""
    return FedsenseError(
        f"{owner} has no {role} '{name}'.{did_you_mean(name, map(fold, names))} "
        f"Its columns are: {listing(filter(None, names), 16)}."
    )


def _plain_names(table: Table) -> list[str]:
    seen: set[str] = set()
    for name in filter(None, table.names):
        if fold(name) in seen:
            raise FedsenseError(f"{table.name} has two columns named '{name}'.")
        seen.add(fold(name))
    prefix = table.stated(table.logger.prefix) or ""
    is_shared = all(
        name.startswith(prefix) for name in table.names if name and name_key(name) not in LABEL_NAMES
    )
    return [name.removeprefix(prefix) for name in table.names] if is_shared else table.names


def _counts_rows(cells: Cells) -> bool:
    return cells.counts and bool(cells.numbers[-1] - cells.numbers[-2] == 1)
