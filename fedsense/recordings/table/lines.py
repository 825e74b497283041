"""Finding the lines of a block that are no rows of the table."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fedsense.recordings.table.dialect import NUMBER, WHITESPACE, filled_width, split_line
from fedsense.recordings.text import LONG_LINE, NO_TEXT, TOO_LONG

MAX_CELL_LINES = 20  # of one quoted cell, such as a note


class Fault(NamedTuple):
    """A damaged line by its place in the block, and how many samples it stood for."""

    line: int
    kind: str
    text: str
    samples: int = 1


def misfits(lines: list[str], separator: str, width: int) -> Iterator[Fault]:
    """Yield the lines that cannot be parsed. A quoted cell of several lines is moved into its first."""
    for at, line in enumerate(lines):
        if line.startswith(LONG_LINE):
            yield Fault(at, "long", f"it is {TOO_LONG}")
        elif NO_TEXT in line:
            yield Fault(at, "bytes", "it is cut off, or holds bytes that are no text in this encoding.")
        elif line.count('"') % 2 and not _close_quote(lines, at, separator, width):
            yield Fault(at, "quote", "a quotation mark is not closed.")
        elif line.count(separator) < width and separator != WHITESPACE:
            continue
        elif (count := filled_width(split_line(lines[at], separator))) > width:
            samples = round((count - 1) / max(width - 1, 1))
            yield Fault(at, "cells", f"{count} cells, but the table has {width} columns.", samples)


def _close_quote(lines: list[str], at: int, separator: str, width: int) -> bool:
    for end in range(at + 1, min(at + MAX_CELL_LINES, len(lines))):
        cells = split_line(lines[end].replace('"', ""), separator)
        if len(cells) >= width and any(map(NUMBER.fullmatch, cells[:-1])):
            break  # a row of its own
        if lines[end].count('"') % 2:
            lines[at : end + 1] = [" ".join(lines[at : end + 1]), *[""] * (end - at)]
            return True
    return False


def is_torn(line: str, earlier: Sequence[str], separator: str) -> bool:
    """Return whether a last line with no line feed ends sooner than all the lines before it do."""
    cells, rows = (
        split_line(line, separator),
        [row for text in earlier if (row := split_line(text, separator))],
    )
    if not (any(cells) and len(rows) > 1):
        return False
    if len(cells) < min(map(len, rows)):
        return True
    above = [row[len(cells) - 1] for row in rows if len(row) >= len(cells)]
    if above and not NUMBER.fullmatch(above[-1]):
        return bool(cells[-1]) and cells[-1] != above[-1] and above[-1].startswith(cells[-1])
    decimals = set(map(_decimals, above))
    return len(above) > 2 and len(decimals) == 1 and _decimals(cells[-1]) < min(decimals)


def _decimals(cell: str) -> int:
    return len(match[1]) if (match := re.search(r"[.,](\d*)", cell)) else 0
