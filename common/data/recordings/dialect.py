"""Telling a text table's separator, decimal mark and header from its first lines."""

import csv
import re
from dataclasses import dataclass

from common.errors import FedsenseError
from common.names import fold

WHITESPACE = " "
SEPARATORS = ("\t", ";", "|", ",", WHITESPACE)
NUMBER = re.compile(r"[-+\u2212]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
MISSING = frozenset({"", "nan", "na", "n/a", "#n/a", "null", "none", "-", "?"})
TAIL_ROWS = 16
DATA_RUN = 3


@dataclass(frozen=True)
class Dialect:
    """How a text table is written. `first_row` counts the lines above the data."""

    separator: str
    decimal: str
    names: list[str]
    first_row: int


def split_line(line: str, separator: str) -> list[str]:
    """Return a line's cells, without the spaces around them."""
    line = " ".join(line.split()) if separator == WHITESPACE else line
    try:
        return [
            cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        ]
    except csv.Error:
        return [line]


def _numbers(row: list[str]) -> set[int]:
    return {column for column, cell in enumerate(row) if NUMBER.fullmatch(cell)}


def _words(row: list[str]) -> set[int]:
    return {column for column, cell in enumerate(row) if cell.casefold() not in MISSING} - _numbers(row)


def sniff(lines: list[str], name: str, given_names: tuple[str, ...]) -> Dialect | None:
    """Return the dialect, or None if the lines hold no numbers.

    `given_names` serve when there is no header.
    """
    tail = [line for line in lines if any(char.isdigit() for char in line)][-TAIL_ROWS:]
    separator = max(SEPARATORS, key=lambda mark: sum(len(_numbers(split_line(line, mark))) for line in tail))
    rows = [split_line(line, separator) for line in lines]
    numeric = set().union(*(_numbers(split_line(line, separator)) for line in tail))
    if not numeric:
        return None

    # The data begins with a few rows of numbers in a row; a title may hold a stray number.
    filled = [number for number, row in enumerate(rows) if any(row)]
    is_data = [2 * len(_numbers(rows[number])) > len(numeric) for number in filled]
    start = next((filled[at] for at in range(len(filled)) if all(is_data[at : at + DATA_RUN])), len(rows))
    headers = [
        number
        for number, row in enumerate(rows[:start])
        if 2 * len(_words(row) & numeric) >= len(numeric) and not _numbers(row) & numeric
    ]
    if headers:
        # A row of units under the header repeats itself, or is in brackets.
        named = [number for number in headers if not _is_units(rows[number])] or headers
        names, first_row = rows[named[-1]], headers[-1] + 1
    elif given_names:
        names, first_row = list(given_names), next((number for number in filled if _numbers(rows[number])), 0)
    else:
        raise FedsenseError(
            f"{name} has no header row. Add one, or name the columns in order, as in columns=time,x,y,z"
        )
    return Dialect(separator, _decimal_mark(rows[first_row:], separator, name), names, first_row)


def _is_units(row: list[str]) -> bool:
    cells = [fold(cell) for cell in row if cell]
    return 3 * len(set(cells)) <= 2 * len(cells) or all(cell[0] in "[(" for cell in cells)


def _decimal_mark(rows: list[list[str]], separator: str, name: str) -> str:
    with_comma = [cell for row in rows for cell in row if "," in cell and NUMBER.fullmatch(cell)]
    if (
        with_comma
        and separator != ";"
        and all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell) for cell in with_comma)
    ):
        raise FedsenseError(
            f"{name}: in '{with_comma[0]}' the comma could mark decimals or thousands. "
            "Save the file with a decimal point and no thousands separator."
        )
    return "," if with_comma else "."
