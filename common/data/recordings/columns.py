"""Which column is the time, which the label, and which are channels."""

import re
from dataclasses import dataclass

import pandas as pd

from common import limits
from common.data.recordings.dialect import MISSING, NUMBER
from common.data.recordings.tables import Table
from common.errors import FedsenseError, did_you_mean
from common.names import fold, listing, natural_key
from common.settings import Settings

NO_COLUMN = "none"
UNIT_WORDS = {
    **dict.fromkeys(("s", "sec", "secs", "seconds"), "s"),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), "ms"),
    **dict.fromkeys(("us", "μs", "usec", "micros", "microseconds"), "us"),
    **dict.fromkeys(("ns", "nanos", "nanoseconds"), "ns"),
}
# In order of preference, for a file with several.
TIME_NAMES = (
    "timestamp",
    "datetime",
    "time",
    "ts",
    "t",
    "unixtime",
    "epoch",
    "elapsedtime",
    "timeelapsed",
    "elapsed",
    "date",
)
LABEL_NAMES = (
    "label",
    "labels",
    "activity",
    "activitylabel",
    "activityname",
    "class",
    "annotation",
    "activityid",
)
IGNORED = re.compile(
    r"|unnamed\d*|indexlevel\d+|i|n|no|nr|id|idx|index|seq|counter|(row|sample)(id|index|no|number)?"
    r"|(device|subject|user|participant)(id)?|notes?|comments?|remarks?"
)
LOOKS_LIKE_A_TIME = re.compile(r".*\d:\d\d:\d\d.*")


@dataclass(frozen=True)
class Columns:
    """Positions in a table. `time` has two when the date and the time of day are apart."""

    time: list[int]
    label: int | None
    channels: dict[str, int]


def name_words(name: str) -> list[str]:
    """Split a name such as 'Time (ms)' or 'timeMs' into lower-case words."""
    return re.findall(r"[^\W_]+", fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def _time_rank(name: str) -> int | None:
    words = name_words(name)
    stem = "".join(word for word in words if word not in (*UNIT_WORDS, "utc", "iso"))
    if stem in TIME_NAMES:
        return TIME_NAMES.index(stem)
    return len(TIME_NAMES) if words in (["seconds"], ["millis"], ["milliseconds"], ["ms"]) else None


def _find(table: Table, name: str, role: str) -> int:
    folded = [fold(each) for each in table.names]
    if fold(name) not in folded:
        raise FedsenseError(
            f"{table.name} has no {role} '{name}'.{did_you_mean(name, folded)} "
            f"Its columns are: {listing(filter(None, table.names), 16)}."
        )
    return folded.index(fold(name))


def _cells(column: pd.Series) -> list[str]:
    return [cell for value in column.dropna() if (cell := str(value).strip()).casefold() not in MISSING]


def assign_columns(table: Table, settings: Settings) -> Columns:
    """Return each column's role. Channels come in the order of `channels`, or else sorted by name."""
    names = table.names
    keys = ["".join(name_words(name)) for name in names]
    seen: set[str] = set()
    for name in filter(None, names):
        if fold(name) in seen:
            raise FedsenseError(f"{table.name} has two columns named '{name}'.")
        seen.add(fold(name))
    wanted = {name: _find(table, name, "channel") for name in settings.channels}
    free = [column for column in range(len(names)) if column not in wanted.values()]
    text = {
        column: cells
        for column in free
        if (cells := _cells(table.head[column])) and not any(map(NUMBER.fullmatch, cells))
    }

    ranked = sorted(
        (rank, keys[column], column) for column in free if (rank := _time_rank(names[column])) is not None
    )
    times = [column for _, _, column in ranked]
    times += [
        column
        for column, cells in text.items()
        if LOOKS_LIKE_A_TIME.fullmatch(cells[0]) and column not in times
    ]
    time = _choose(table, settings.time_column, "time column", times)
    if time and time[0] in text and re.match(r"\d+:", text[time[0]][0]):
        time = [column for column in text if keys[column] == "date"] + time
    labels = sorted(
        (column for column in free if keys[column] in LABEL_NAMES), key=lambda c: LABEL_NAMES.index(keys[c])
    )
    label = _choose(table, settings.label_column, "label column", labels, may_lack=True)

    if not wanted:
        others = [
            c for c in free if c not in (*times, *time, *labels, *label) and not IGNORED.fullmatch(keys[c])
        ]
        for column in set(others) & set(text):
            raise FedsenseError(
                f"{table.name}, column '{names[column]}' holds text such as "
                f"'{text[column][0][:40]}'. If these are "
                f"labels, set label-column='{names[column]}'; if not, "
                "list the sensor columns, as in channels=x,y,z"
            )
        wanted = {names[column]: column for column in sorted(others, key=lambda c: natural_key(names[c])[0])}
    if not 1 <= len(wanted) <= limits.MAX_CHANNELS:
        raise FedsenseError(
            f"{table.name} has {len(wanted)} sensor columns, and must have 1 to {limits.MAX_CHANNELS}. "
            "List the ones to use, as in channels=x,y,z"
        )
    if any(len(name) > limits.MAX_NAME_LENGTH for name in wanted):
        raise FedsenseError(
            f"{table.name} has a column name of over {limits.MAX_NAME_LENGTH} characters, the limit."
        )
    return Columns(time, label[0] if label else None, wanted)


def _choose(
    table: Table, setting: str | None, role: str, candidates: list[int], *, may_lack: bool = False
) -> list[int]:
    """Return the column that a setting names, or else the first candidate, as a list of at most one."""
    if setting is None:
        return candidates[:1]
    if fold(setting) == NO_COLUMN or (may_lack and fold(setting) not in map(fold, table.names)):
        return []
    return [_find(table, setting, role)]
