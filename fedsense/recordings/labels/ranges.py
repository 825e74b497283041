"""Reading a table that gives labels as ranges of time or of rows."""

import itertools
import re
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import lru_cache

from common.errors import FedsenseError
from common.names import fold, listing
from common.settings import Settings
from fedsense.recordings.column_names import LABEL_NAMES, UNIT_WORDS, name_words, named_unit
from fedsense.recordings.files import LABEL_WORDS, RecordingFile
from fedsense.recordings.formats.contents import read_lines, text_chunks
from fedsense.recordings.labels.tools import Range, read_export
from fedsense.recordings.table.dialect import NUMBER, SEPARATORS, filled_width, split_line
from fedsense.recordings.text import decoded
from fedsense.spreadsheet import from_text

MAX_BYTES = 2**26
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

    @property
    def counts_rows(self) -> bool:
        return "first-row" in self.roles


@lru_cache(maxsize=4096)
def _role(name: str) -> str:
    key = "".join(word for word in name_words(name) if word not in (*UNIT_WORDS, "utc", "hh", "mm", "ss"))
    return next((role for role, pattern in ROLES.items() if re.fullmatch(pattern, key)), "")


def _roles(names: list[str]) -> list[str]:
    roles = [_role(name) for name in names]
    likely = [
        at for at, name in enumerate(names) if re.fullmatch(LABEL_AT_A_PINCH, "".join(name_words(name)))
    ]
    if "label" not in roles and likely:
        roles[likely[0]] = "label"
    return [role if role not in roles[:at] else "" for at, role in enumerate(roles)]


def _is_enough(roles: list[str]) -> bool:
    pairs = ({"start", "end"}, {"start", "duration"}, {"first-row", "last-row"})
    return "label" in roles and any(pair <= set(roles) for pair in pairs)


def _header(lines: list[str], given: tuple[str, ...]) -> tuple[int, str, list[str], list[str]] | None:
    """Return the header's line, its separator, its names and their roles."""
    wanted = [fold(name) for name in given]
    for number, line in enumerate(lines[:HEADER_LINES]):
        for separator in SEPARATORS if len(re.findall(r"[^\W\d]+", line)) >= 3 else ():
            names = split_line(line, separator)
            folded = [fold(name) for name in names]
            if len(given) == 3 and set(wanted) <= set(folded) and not _is_enough(_roles(list(given))):
                by_name = dict(zip(wanted, ("start", "end", "label"), strict=True))
                return number, separator, names, [by_name.get(name) or _role(name) for name in folded]
            if len(names) >= 3 and _is_enough(roles := _roles(names)):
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
    if header := _header(lines[: len(heading) + TITLE_LINES], settings.label_columns):
        below = (split_line(line, header[1]) for line in lines[header[0] + 1 :])
        others = (zip(header[3], cells, strict=False) for cells in below)
        # With more numbers beside each range, it is a table of features.
        if all(sum(not role and bool(NUMBER.fullmatch(c)) for role, c in row) <= 3 for row in others):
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


def read_ranges(file: RecordingFile, settings: Settings) -> RangeTable:
    """Read a table of ranges."""
    lines, given = read_lines(file, settings.encoding, MAX_BYTES), settings.label_columns
    if not given and (export := read_export(lines, file.name, settings.label_column)):
        found = tuple(dict.fromkeys(role for each in export.ranges for role in each.cells))
        return RangeTable(
            file, found, tuple(export.ranges), "s" if export.is_elapsed else None, export.is_elapsed
        )
    if header := _header(lines, given):
        above, separator, names, roles = header[0] + 1, *header[1:]
    else:
        samples = [line for line in lines if line.strip() and not line.startswith("\\")][:HEADER_LINES]
        # A space separates only if nothing else does, as it may be part of a date or a label.
        fitting = [
            mark
            for mark in SEPARATORS
            if 2 * sum(len(split_line(s, mark)) >= 3 for s in samples) > len(samples)
        ]
        separator, names = next(iter(fitting), ","), list(given or ("start", "end", "label"))
        roles = _roles(names)
        above = next((at for at, line in enumerate(lines) if len(re.findall(r"\d+", line)) >= 2), len(lines))
        if not _is_enough(roles):
            raise FedsenseError(
                f"label-columns={','.join(given)} must name a label, and start and end, or first-row and "
                f"last-row. Its names can be: {listing(ROLES, len(ROLES))}."
            )
    ranges: list[Range] = []
    days: dict[str, str] = {}
    for row, line in enumerate(lines[above:], above + 1):
        cells = split_line(line, separator)
        is_units = not ranges and not re.search(r"\d", line) and all(len(cell) <= 4 for cell in cells)
        if not re.search(r"\w", line) or line.startswith(("\\", "# ")) or cells == names or is_units:
            continue
        if separator == " " and roles[-1] == "label" and not any(map(NUMBER.fullmatch, cells[len(roles) :])):
            cells[len(roles) - 1 :] = [" ".join(cells[len(roles) - 1 :])]
        if filled_width(cells) > len(roles):
            advice = "" if header or given else " Name them with label-columns, as in device,start,end,label"
            raise FedsenseError(
                f"{file.name}, row {row}: {filled_width(cells)} cells, and {len(roles)} were "
                f"expected.{advice}"
            )
        named = dict(zip(roles, [*map(from_text, cells), *[""] * len(roles)], strict=False))
        for role in {"date", "day"} & named.keys():  # a diary gives each day once
            days[role] = named[role] = named[role] or days.get(role, "")
        if any(named.get(role) for role in ("start", "end", "first-row", "last-row", "label")):
            ranges.append(Range(row, {role: cell for role, cell in named.items() if role}))
    unit = named_unit(names[roles.index("start")]) if "start" in roles else None
    is_audacity = not (header or given) and separator == "\t"
    return RangeTable(file, tuple(roles), tuple(ranges), unit, is_audacity)
