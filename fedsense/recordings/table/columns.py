"""Which column is the time, which the label, which names the sensor, and which are channels."""

import re
from dataclasses import dataclass

from common import limits
from common.errors import FedsenseError, did_you_mean
from common.names import fold, listing, natural_key
from common.settings import Settings
from fedsense.recordings import column_names as names_say
from fedsense.recordings.axes import could_stand_in
from fedsense.recordings.clock import epoch_unit
from fedsense.recordings.column_names import LABEL_NAMES, name_key, time_rank
from fedsense.recordings.loggers import fits
from fedsense.recordings.notes import EmptyTableError
from fedsense.recordings.table.base import Table
from fedsense.recordings.table.column_values import MAX_SENSORS, Cells

NO_COLUMN = "none"


@dataclass(frozen=True)
class Columns:
    """Positions in a table. `time` has two for a date and a time of day, or seconds and a fraction.

    `names` are the table's, less a logger's prefix. A `counter` places the rows if there is no time.
    `ignored` says why each other column is.
    """

    names: list[str]
    time: list[int]
    label: int | None
    sensor: int | None
    channels: list[int]
    counter: int | None
    ignored: dict[int, str]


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
        self._wanted, self._reasons = self._asked_for(sensor), dict[int, str]()
        self._free = [column for column in range(len(self._names)) if column not in self._wanted]

    def columns(self) -> Columns:
        clocks = self._clocks()
        time = self._choose(self._settings.time_column, "time column", clocks)
        if time and self._cells[time[0]].is_text and re.match(r"\d+:", self._cells[time[0]].words[0]):
            time = [c for c in self._free if self._keys[c] == "date" and self._cells[c].is_text] + time
        elif time:
            time += [c for c in self._free if self._is_fraction(time[0], c)][:1]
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
            channels = self._signals([column for column in others if column not in sensor], time, label)
        may_count = not (time or sensor or self._settings.time_column)
        counter = [c for c in others if may_count and c not in channels and self._is_counter(c)][:1]
        reasons = dict.fromkeys(clocks, "another clock") | dict.fromkeys(labels, "another label")
        ignored = {
            column: reasons.get(column)
            or self._why_ignored(column)
            or self._reasons.get(column, "not in channels")
            for column, name in enumerate(self._names)
            if name and column not in (*time, *label, *sensor, *channels, *counter)
        }
        label_at, sensor_at, counter_at = (next(iter(each), None) for each in (label, sensor, counter))
        return Columns(self._names, time, label_at, sensor_at, channels, counter_at, ignored)

    def _is_counter(self, column: int) -> bool:
        cells = self._cells[column]
        return cells.counts or (names_say.is_clock(self._names[column]) and cells.ticks)

    def _is_fraction(self, whole: int, part: int) -> bool:
        size = part != whole and names_say.fraction_size(self._names[whole], self._names[part])
        return bool(
            size
            and self._cells[whole].is_whole_numbers
            and len(numbers := self._cells[part].numbers)
            and numbers.max() * size < 1
            and len(set(self._cells[whole].words)) < len(set(numbers))
        )

    def _asked_for(self, sensor: str | None) -> list[int]:
        asked = set(map(fold, self._settings.channels))
        spellings = [
            {*map(fold, names), fold(f"{sensor}_{names[0]}")}
            for names in zip(self._names, self._table.names, strict=True)
        ]
        lacking = [
            name for name in self._settings.channels if not any(fold(name) in each for each in spellings)
        ]
        others = could_stand_in(lacking, self._names, sensor) if lacking else []
        return [at for at, each in enumerate(spellings) if asked & each or at in others]

    def _asked_for_any_sensor(self, columns: list[int], sensor: int) -> list[int]:
        asked = [f"_{fold(name)}" for name in self._settings.channels]
        endings = {column: f"_{fold(self._names[column])}" for column in columns if column != sensor}
        named = [column for column, end in endings.items() if any(name.endswith(end) for name in asked)]
        return named or [c for c in endings if asked and names_say.is_axis(self._names[c])]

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
        wholes = [c for c in self._free if names_say.SECONDS_PART.fullmatch(self._keys[c])]
        pairs = {c: part for c in wholes for part in self._free if self._is_fraction(c, part)}
        return [column for column in dict.fromkeys([*found, *pairs]) if column not in pairs.values()]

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
            is_unknown = cells.is_text and not self._why_ignored(column)
            if (is_unknown or (is_owner and (cells.is_text or is_code))) and cells.takes_turns:
                kinds = listing(sorted(set(cells.words)), 4)
                raise FedsenseError(
                    f"{self._table.name}, column '{self._names[column]}': the rows take turns between "
                    f"{kinds}. If these are sensors, set sensor-column='{self._names[column]}'; if not, "
                    "sensor-column=none"
                )
        return []

    def _why_ignored(self, column: int) -> str | None:
        name = self._names[column]
        if names_say.INDEX_OR_OWNER.fullmatch(self._keys[column]):
            return "an index, an id or a note"
        if names_say.is_position(name):
            return "a position or a covariance"
        if fits(self._table.logger.ignored, name):
            return "no signal, for this logger"
        if names_say.is_about_labels(name) and not self._cells[column].is_text:
            return "it seems to encode the label"
        return "a clock, a counter, a status or a battery" if names_say.is_bookkeeping(name) else None

    def _refuse_counts(self, columns: list[int]) -> None:
        """Counts stand beside steps or their own magnitude, and are whole numbers that never go below 0."""
        has_axes = sum(names_say.is_axis(self._names[column]) for column in columns) >= 3
        if not has_axes and any(names_say.SUMMARIES.fullmatch(self._keys[column]) for column in columns):
            raise holds_counts(self._table.name, "a summary")
        named = [c for c in columns if names_say.COUNTS.fullmatch(self._keys[c]) and not self._is_counter(c)]
        axes = [c for c in columns if re.fullmatch(r"axis\d", self._keys[c])]
        cells = [self._cells[column] for column in axes or named]
        is_all = axes or not any(
            names_say.is_axis(self._names[c]) or self._cells[c].is_measured for c in columns if c not in named
        )
        if (
            named
            and is_all
            and all(each.is_whole_numbers and each.numbers.min() >= 0 for each in cells)
            and (axes or any("count" in self._keys[c] for c in named))
        ):
            raise holds_counts(self._table.name)

    def _signals(self, columns: list[int], time: list[int], label: list[int]) -> list[int]:
        cells = self._cells
        self._refuse_counts(columns)
        columns = [column for column in columns if not self._why_ignored(column)]
        for column in (column for column in columns if cells[column].is_text):
            may_be_label = not (label or self._settings.label_column)
            if may_be_label or cells[column].is_measured or names_say.is_axis(self._names[column]):
                raise self._text_error(column)
            self._reasons[column] = "text"
        columns = [column for column in columns if column not in self._reasons]
        if not columns:
            raise EmptyTableError(
                f"{self._table.name} has 0 sensor columns. To use some of its {listing(self._names)}, list "
                "them, as in channels=x,y,z"
            )
        clock = cells[time[-1]] if time else None
        self._reasons |= dict.fromkeys(columns, "a counter, a second clock or an id")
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
        if self._cells[column].is_measured or self._settings.label_column:
            return self._error(
                column, "holds cells", ", which are not numbers. Remove what follows the digits."
            )
        name = self._names[column]
        other = (
            "" if self._settings.sensor_column else f"if they name the row's sensor, sensor-column='{name}'; "
        )
        return self._error(
            column,
            "holds text",
            f". If these are labels, set label-column='{name}'; {other}if not, list the sensor columns, as "
            "in channels=x,y,z",
        )


def holds_counts(name: str, what: str = "counts") -> FedsenseError:
    """Return the error for a table of activity counts."""
    return FedsenseError(
        f"{name} holds {what} for each epoch, not the signal. Export the raw data from the sensor's software."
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
