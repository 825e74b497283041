"""A table that gives labels as ranges of time or of rows, and how it is told by its header."""

import itertools
import re
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from common.arrays import Array
from common.errors import FedsenseError
from common.names import fold
from common.settings import Settings
from fedsense.recordings.column_names import (
    LABEL_NAMES,
    UNIT_WORDS,
    is_axis,
    name_words,
    time_rank,
)
from fedsense.recordings.files import LABEL_WORDS, RecordingFile
from fedsense.recordings.formats.contents import text_chunks
from fedsense.recordings.labels.tools import Range, read_export
from fedsense.recordings.table.dialect import NUMBER, SEPARATORS, split_line
from fedsense.recordings.text import decoded

GLANCE_BYTES = 2**12
HEADER_LINES = 20
TITLE_LINES = 4  # that may begin with a number, as a date does
# What a column is, by its name without units, spaces and punctuation.
ROLES = {
    "start": r"(time|t|timestamp)?(start|begin|from|onset)(time|ts|timestamp|date|datetime)?",
    "end": r"(time|t|timestamp)?(end|stop|to|until|finish|offset)(time|ts|timestamp|date|datetime)?",
    "duration": r"duration|length",
    "first-row": r"(first|start|begin|from)(row|sample)|(row|sample)(start|from)",
    "last-row": r"(last|end|stop|to)(row|sample)|(row|sample)(end|to)",
    "label": "|".join((*LABEL_NAMES, "action", "exercise", "gesture", "behaviou?r", "posture")),
    "device": r"(device|site)(id|name)?",
    "participant": r"(user|subject|participant|patient|person|wearer)(id|name)?|p?id|who",
    "recording": r"(recording|file|session|experiment|exp|trial)(id|name)?",
    "confidence": r"confidence",
    "cluster": r"cluster",
    "chosen": r"chosenby",
    "lap": r"restarts",
    "date": r"date",
    "day": r"day",
}
# Taken for the label only in a table that has no better column.
LABEL_AT_A_PINCH = r"name|text|event|description|tag|state|type|trialtype"


@dataclass(frozen=True)
class RangeTable:
    """`unit` is the one that the header gives. With `is_elapsed`, it counts seconds from the first row."""

    file: RecordingFile
    roles: tuple[str, ...]
    ranges: tuple[Range, ...]
    unit: str | None
    is_elapsed: bool
    may_count_rows: bool = False  # on a recording without times

    @property
    def counts_rows(self) -> bool:
        return "first-row" in self.roles

    @property
    def has_owners(self) -> bool:
        return bool({"device", "participant"} & set(self.roles) or self.file.owner_column)

    @property
    def is_our_own(self) -> bool:
        """Whether fedsense wrote it, and so in the recordings' own times."""
        return bool({"confidence", "chosen"} & set(self.roles))

    @property
    def layer(self) -> int:
        """The table of `fedsense review` overrules a named one, and that the others."""
        return 2 if "chosen" in self.roles else int(self.file.role == "labels")

    def error(self, source: Range, problem: str) -> FedsenseError:
        return FedsenseError(f"{self.file.name}, row {source.row}: {problem}")

    def numbers(self, role: str) -> Array:
        for each in self.ranges:
            if not NUMBER.fullmatch(each.cells[role]):
                raise self.error(each, f"'{each.cells[role][:40]}' is not a number, as '{role}' must be.")
        return np.array([float(e.cells[role].replace(",", ".").replace("\u2212", "-")) for e in self.ranges])


@lru_cache(maxsize=4096)
def _role(name: str) -> str:
    key = "".join(word for word in name_words(name) if word not in (*UNIT_WORDS, "utc", "hh", "mm", "ss"))
    return next((role for role, pattern in ROLES.items() if re.fullmatch(pattern, key)), "")


def roles_of(names: list[str]) -> list[str]:
    roles = [_role(name) for name in names]
    likely = [
        at for at, name in enumerate(names) if re.fullmatch(LABEL_AT_A_PINCH, "".join(name_words(name)))
    ]
    if "label" not in roles and likely:
        roles[likely[0]] = "label"
    for at, (name, role) in enumerate(zip(names, list(roles), strict=True)):
        if role in ("start", "end") and roles.count(role) > 1 and "date" in name_words(name):
            roles[at] = f"{role}-date"
    return [role if role not in roles[:at] else "" for at, role in enumerate(roles)]


def _roles_of_starts(names: list[str]) -> list[str]:
    """Return the roles in a header with a time and a label, and no end; or none."""
    roles = roles_of(names)
    times = [
        at
        for at, name in enumerate(names)
        if roles[at] == "start" or (time_rank(name) is not None and not roles[at])
    ]
    if not (times and "label" in roles) or any(map(is_axis, names)):
        return []
    roles[times[0]] = "start"
    return roles


def is_enough(roles: list[str]) -> bool:
    pairs = ({"start", "end"}, {"start", "duration"}, {"first-row", "last-row"})
    return "label" in roles and any(pair <= set(roles) for pair in pairs)


def find_header(
    lines: list[str], given: tuple[str, ...], *, may_lack_ends: bool = False
) -> tuple[int, str, list[str], list[str]] | None:
    """Return the header's line, its separator, its names and their roles."""
    wanted = [fold(name) for name in given]
    for number, line in enumerate(lines[:HEADER_LINES]):
        for separator in SEPARATORS if len(re.findall(r"[^\W\d]+", line)) >= 3 else ():
            names = split_line(line, separator)
            folded = [fold(name) for name in names]
            if len(given) == 3 and set(wanted) <= set(folded) and not is_enough(roles_of(list(given))):
                by_name = dict(zip(wanted, ("start", "end", "label"), strict=True))
                return number, separator, names, [by_name.get(name) or _role(name) for name in folded]
            if len(names) >= 3 and is_enough(roles := roles_of(names)):
                return number, separator, names, roles
    for number, line in enumerate(lines[:HEADER_LINES] if may_lack_ends else ()):
        separator = max(SEPARATORS[:-1], key=line.count)
        names = split_line(line, separator)
        roles = _roles_of_starts(names)
        if roles:
            return number, separator, names, roles
    return None


def _is_label_track(lines: list[str]) -> bool:
    """Return whether lines are Audacity's: start, end and text, where each range follows the last."""
    rows = [line.split("\t") for line in lines if line.strip() and not line.startswith("\\")]
    if not rows or not all(
        len(row) == 3 and NUMBER.fullmatch(row[0]) and NUMBER.fullmatch(row[1]) for row in rows
    ):
        return False
    spans = [[float(cell.replace(",", ".").replace("\u2212", "-")) for cell in row[:2]] for row in rows]
    crossings = sum(later[0] < span[1] for span, later in itertools.pairwise(spans))
    return (
        all(start <= end for start, end in spans)
        and crossings <= len(spans) // 2
        and any(row[2].strip() and not re.fullmatch(r"-?\d*[.,]\d+", row[2].strip()) for row in rows)
    )


def holds_ranges(file: RecordingFile, settings: Settings) -> bool:
    """Tell a table of ranges from a recording, by its first lines."""
    if file.role == "labels" or not file.has_lines:
        return file.role == "labels"
    text = ""
    with (
        suppress(FedsenseError),  # reading it as a recording will say what is wrong
        closing(text_chunks(file, settings.encoding, GLANCE_BYTES)) as chunks,
    ):
        text = next(decoded(chunks, file.name, settings.encoding))
    lines = text.split("\n")[: -1 if len(text) > GLANCE_BYTES // 2 else None][:HEADER_LINES]
    heading = _until_numbers(lines)
    is_called_so = bool(LABEL_WORDS.search(file.stem if file.format != "workbook" else file.name))
    header = find_header(
        lines[: len(heading) + TITLE_LINES], settings.label_columns, may_lack_ends=is_called_so
    )
    if header:
        below = (split_line(line, header[1]) for line in lines[header[0] + 1 :])
        others = (zip(header[3], cells, strict=False) for cells in below)
        # With more numbers beside each range, it is a table of features.
        most = 3 if is_enough(header[3]) else 0
        if all(sum(not role and bool(NUMBER.fullmatch(c)) for role, c in row) <= most for row in others):
            return True
    with suppress(FedsenseError):
        if read_export(text.split("\n")[: len(lines) if lines[1:] else 2], "", None) is None:
            return _is_headerless(file, lines, heading)
    return True


def _is_headerless(file: RecordingFile, lines: list[str], heading: list[str]) -> bool:
    is_called_so = bool(LABEL_WORDS.fullmatch(file.stem))
    has_no_header = bool(lines) and not heading
    return _is_label_track(lines) or (is_called_so and has_no_header)


def _until_numbers(lines: list[str]) -> list[str]:
    first = next(
        (at for at, line in enumerate(lines) if re.match(r"[\s\"]*-?[\d.,:]+[\s\",;T-]", line)), len(lines)
    )
    return lines[:first]
