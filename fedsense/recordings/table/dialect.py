"""Telling a text table's separator, decimal mark and header from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from common.errors import FedsenseError
from common.names import fold
from fedsense.recordings.column_names import UNIT_WORDS, is_axis, name_key, time_rank

WHITESPACE = " "
SEPARATORS = ("\t", ";", "|", ",", WHITESPACE)
ANY_DIGIT = str.maketrans("123456789", "0" * 9)
NUMBER = re.compile(r"[-+\u2212]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
MISSING = frozenset({"", "nan", "na", "n/a", "#n/a", "null", "none", "-", "?"})
TERMINATOR = re.compile(r"[ \t]*;[ \t]*$", re.MULTILINE)
UNIT = re.compile(
    r"(m|km|deg\w*|rad\w*|°) ?/ ?\(?[sh]\S*|[mnuμ]?s|sec(onds?)?|m?g|m?dps|[muμ]?v|[hk]?pa|m?bar"
    r"|°[cf]?|%|[uμ]t|lux"
    r"|gauss|hz|bpm|deg(rees?)?( ?c\w*)?|rad|no.?units?|local_flux|ticks|yyyy.*|hh:mm.*"
)
COMMENT = re.compile(r"\s*(?:#+|%+|//)")
TAIL_ROWS = 16
DATA_RUN = 3


@dataclass(frozen=True)
class Dialect:
    """How a text table is written. `first_row` counts the lines above the data.

    `names` is empty if there is no header. With `is_terminated`, a semicolon ends each row.
    """

    separator: str
    decimal: str
    names: list[str]
    first_row: int
    width: int
    is_terminated: bool
    units: list[str]


def split_line(line: str, separator: str) -> list[str]:
    """Return a line's cells, without the spaces around them."""
    line = " ".join(line.split()) if separator == WHITESPACE else line
    if '"' not in line:
        return [cell.strip() for cell in line.split(separator)] if line else []
    try:
        return [
            cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        ]
    except csv.Error:
        return [line]


def filled_width(cells: Sequence[str]) -> int:
    """Return the number of cells up to the last that is not empty."""
    return next((width for width in range(len(cells), 0, -1) if cells[width - 1]), 0)


def _numbers(row: list[str]) -> set[int]:
    return {column for column, cell in enumerate(row) if NUMBER.fullmatch(cell)}


def _words(row: list[str]) -> set[int]:
    return {column for column, cell in enumerate(row) if cell.casefold() not in MISSING} - _numbers(row)


def sniff(lines: list[str], name: str) -> Dialect | None:
    """Return the dialect, or None if the lines hold no numbers."""
    tail = [line for line in lines if re.search(r"\d", line)][-TAIL_ROWS:]
    is_terminated = 2 * sum(bool(TERMINATOR.search(line)) for line in tail) > len(tail)
    if is_terminated:
        tail = [TERMINATOR.sub("", line) for line in tail]
    shapes = Counter(line.translate(ANY_DIGIT) for line in tail).items()  # most lines differ only in digits
    separator = max(
        SEPARATORS, key=lambda mark: sum(n * len(_numbers(split_line(s, mark))) for s, n in shapes)
    )
    if is_terminated := is_terminated and separator != ";":
        lines = [TERMINATOR.sub("", line) for line in lines]
    rows = [split_line(line, separator) for line in lines]
    samples = [row for line in tail if _numbers(row := split_line(line, separator))]
    if not samples:
        return None
    # Two lines run together must not pass for the table's width.
    widths = sorted(map(filled_width, samples))
    width = widths[-1 - len(widths) // 4]
    numeric = {column for row in samples if filled_width(row) < 2 * width - 1 for column in _numbers(row)}
    numeric = numeric or _numbers(samples[-1])

    # The data begins with a few rows of numbers in a row; a title may hold a stray number.
    filled = [number for number, row in enumerate(rows) if any(row)]
    runs = (filled[at : at + DATA_RUN] for at in range(len(filled)))
    data = (run[0] for run in runs if all(2 * len(_numbers(rows[number])) > len(numeric) for number in run))
    start = next(data, len(rows))
    headers = [
        number
        for number, row in enumerate(rows[:start])
        if 2 * len(_words(row) & numeric) >= len(numeric) and not _numbers(row) & numeric
    ]
    units: list[str] = []
    if headers:
        # A row of units under the header repeats itself, or is in brackets.
        named = [number for number in headers if not _is_units(rows[number])] or headers
        names, first_row = rows[named[-1]], headers[-1] + 1
        if named[-1] - 1 in named and _has_time(rows[named[-1] - 1]) > _has_time(names):
            names = rows[named[-1] - 1]  # and the words below it are units, or a sensor's complaint
        units = rows[headers[-1]] if rows[headers[-1]] is not names else []
    else:
        names, first_row = [], next((number for number in filled if _numbers(rows[number])), 0)
    comments = [number for number in filled if number < start and COMMENT.match(lines[number])]
    if comments and (not headers or comments[-1] == named[-1]):
        own = _names_in_comment(lines[comments[-1]], separator, width, names)
        names, first_row = (own, max(first_row, comments[-1] + 1)) if own else (names, first_row)
    decimal = decimal_mark(rows[first_row:], separator, name)
    return Dialect(separator, decimal, names, first_row, width, is_terminated, units)


def _names_in_comment(line: str, separator: str, width: int, usual: list[str]) -> list[str]:
    """Return the names in a line such as '# Labels:= X Y Z', unless the `usual` ones fit the columns."""
    if filled_width(usual) == width and not re.search(r"[:=]", usual[0]):
        return []
    text = re.sub(rf"{COMMENT.pattern}([\w ]*[:=]+)?\s*", "", line, count=1)
    cells = (split_line(text, mark) for mark in (separator, ",", WHITESPACE))
    fitting = (names for names in cells if len(names) == width and not _numbers(names))
    return next((names for names in fitting if usual or any(map(is_axis, names))), [])


def _has_time(names: list[str]) -> bool:
    return any(time_rank(name) is not None and name_key(name) not in UNIT_WORDS for name in names)


def _is_units(row: list[str]) -> bool:
    cells = [fold(cell) for cell in row if cell]
    is_known = 2 * sum(bool(UNIT.fullmatch(cell)) for cell in cells) > len(cells)
    return is_known or 3 * len(set(cells)) <= 2 * len(cells) or all(cell[0] in "[(" for cell in cells)


def decimal_mark(rows: list[list[str]], separator: str, name: str) -> str:
    with_comma = [cell for row in rows for cell in row if "," in cell and NUMBER.fullmatch(cell)]
    if not with_comma:
        return "."
    marks = Counter("." in cell for row in rows for cell in row if NUMBER.fullmatch(cell))
    if marks[True] > len(with_comma):
        return "."
    if separator != ";" and all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell) for cell in with_comma):
        raise FedsenseError(
            f"{name}: in '{with_comma[0]}' the comma could mark decimals or thousands. "
            "Save the file with a decimal point and no thousands separator."
        )
    return ","
