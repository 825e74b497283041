"""CSV, TSV or whitespace-separated text as a table. A line that does not fit costs only itself."""

import io
import itertools
import re
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from common.errors import FedsenseError
from common.limits import MAX_COLUMNS
from common.settings import Settings
from fedsense.recordings.loggers import logger_of
from fedsense.recordings.notes import EmptyTableError, Log
from fedsense.recordings.table.base import HEAD_ROWS, Block, Table
from fedsense.recordings.table.dialect import (
    NUMBER,
    TERMINATOR,
    WHITESPACE,
    Dialect,
    decimal_mark,
    sniff,
    split_line,
)
from fedsense.recordings.table.lines import Fault, is_torn, misfits
from fedsense.recordings.table.preamble import stated_rate
from fedsense.recordings.table.serial_monitor import SerialForm
from fedsense.recordings.text import LONG_LINE, NO_TEXT, TOO_LONG, decoded, line_blocks, not_text

MAX_HEAD_LINES = 2000
MARK_LENGTH = 2**14  # of the first lines, in which loggers are recognised
FILLER = re.compile(r"[\s,;\"]*(sep=.[\s,;\"]*)?")  # what a spreadsheet adds
MAX_BLOCK_CELLS = 2**21
SMALL_TEXT = 2**20
ZEROS = re.compile(r'(^|[,;\t ])("?0"?[,;\t ]+){2}"?0"?\s*$')
CELL = re.compile(r"[,;|\t]| +(?=[-\d])")
# pandas takes the width from the first row, and would drop a longer row's end in silence. So the first row
# is ours: this many cells wider, which leaves room for trailing separators.
SPARE_CELLS = 8
# Rows that lack their last cells are damage if they are rare, and else the logger's way with empty cells.
RAGGED_SHARE = 0.1
# So many whole rows in a row with bytes that are no text are a label in another encoding.
FOREIGN_ROWS = 8


class _Lines:
    """The first lines one at a time, and then the rest in blocks."""

    def __init__(self, blocks: Iterator[str]) -> None:
        self._blocks, self._block, self._start = blocks, "", 0

    def __iter__(self) -> "_Lines":
        return self

    def __next__(self) -> str:
        if self._start == len(self._block):
            self._block, self._start = next(self._blocks), 0
        start, self._start = self._start, self._block.find("\n", self._start) + 1 or len(self._block)
        return self._block[start : self._start]

    def rest(self) -> Iterator[str]:
        self._block = self._block[self._start :]
        yield self._block
        self._block = ""
        yield from self._blocks


class TextTable(Table):
    """`chunks` are the bytes or the text, in pieces of any size."""

    def __init__(
        self,
        chunks: Iterable[bytes | str],
        log: Log,
        settings: Settings,
        *,
        is_stream: bool = False,
        is_live: bool = False,
    ) -> None:
        super().__init__(log)
        self.is_stream, self.is_live = is_stream, is_live
        self._encoding = settings.encoding
        texts = decoded(chunks, self.name, settings.encoding)
        self._source = _Lines(line_blocks(texts, self.name, is_stream=is_stream))
        lines, above = self._table_lines(settings)
        preamble = self._skipped + "".join(lines)
        if serial := SerialForm.of(lines):
            lines = [serial.rewritten(line, is_head=True) for line in lines]
            self._source = _Lines(filter(None, map(serial.rewritten, self._source.rest())))
        self._dialect = dialect = self._sniff(lines)
        self.decimal, self.units = dialect.decimal, dialect.units
        named = settings.columns or (serial and serial.header)
        self.names = dialect.names or list(
            named or _as_wanted(lines[-1], dialect, settings) or self._usual_names(dialect.width)
        )
        preamble = "\n".join(preamble.split("\n")[: self._skipped.count("\n") + dialect.first_row])
        stated = self.stated(self.logger.rate)
        self.rate = (
            float(stated.replace(",", ".")) if stated else stated_rate(preamble[:MARK_LENGTH])
        ) or None
        # Rows of zeros do not show the decimal mark.
        self._lacks_decimal = all(ZEROS.search(line) for line in lines[dialect.first_row :])
        self._first_row = above + dialect.first_row + 1
        self._head_text = "".join(lines[dialect.first_row :])
        self._last_number: int | None = None  # the last column that every row of numbers should reach
        self.head = self._head(self._ended(self._head_text))
        if self.head.empty:
            self._report(self._parse(self._ended(self._head_text), 0, [])[1], self._first_row)
            raise FedsenseError(self.log.first_damage or f"{self.name} has no rows of numbers.")
        cells = self.head.to_numpy(na_value="")
        has_numbers = [any(map(NUMBER.fullmatch, column)) for column in cells.T]
        if any(has_numbers):
            last = int(np.flatnonzero(has_numbers)[-1])
            self._last_number = last if (cells[:, last] == "").mean() <= RAGGED_SHARE else None

    def _head(self, text: str) -> pd.DataFrame:
        """Return the first rows as text. Splitting a few plain lines is far quicker than starting pandas."""
        width, rows = (
            len(self.names),
            [split_line(line, self._dialect.separator) for line in text.split("\n")[:-1]],
        )
        if '"' in text or NO_TEXT in text or any(len(row) != width or not all(row) for row in rows):
            return self._parse(text, self._first_row, list(range(width)))[0].dropna(how="all")
        return pd.DataFrame(
            np.array(rows, object).reshape(-1, width),
            pd.RangeIndex(self._first_row, self._first_row + len(rows)),
            dtype=object,
        )

    def _table_lines(self, settings: Settings) -> tuple[list[str], int]:
        """Recognise the logger. Return the first lines below its preamble, and how many lie above them."""
        source = self._source
        above, self._skipped = 0, ""
        for above, line in enumerate(itertools.islice(source, settings.skip_rows), 1):
            self._skipped += line if above < HEAD_ROWS else ""
        lines = _head_of(source)
        if any(
            len(line) > MAX_COLUMNS and len(CELL.findall(line)) > MAX_COLUMNS
            for line in lines[:2] + lines[-2:]
        ):
            raise FedsenseError(
                f"{self.name} has over {MAX_COLUMNS:,} columns, the limit. A recording has a row for each "
                "sample, and a column for each channel."
            )
        self.first_lines = "".join(line for line in lines if not FILLER.fullmatch(line))[
            :MARK_LENGTH
        ].replace('"', "")
        self.logger = logger = logger_of(self.first_lines, settings.logger)
        if logger.unusable and self.stated(logger.unusable[0]):
            raise FedsenseError(f"{self.name} {logger.unusable[1]}")
        if (logger.preamble or logger.preamble_rows) and self.stated(logger.mark):
            rest, count = itertools.chain(lines, source), logger.preamble_rows
            for line in itertools.islice(rest, MAX_HEAD_LINES):
                is_blank = bool(FILLER.fullmatch(line))
                if not (is_blank or count or (logger.preamble and re.match(logger.preamble, line, re.I))):
                    rest = itertools.chain([line], rest)
                    break
                self._skipped += line
                above, count = above + 1, max(count - (not is_blank), 0)
            lines = _head_of(rest)
        return lines, above

    def _sniff(self, lines: list[str]) -> Dialect:
        bare = [line.removesuffix("\n") for line in lines]
        dialect = sniff(bare, self.name)
        if not dialect and any(line.startswith(LONG_LINE) for line in lines):
            raise FedsenseError(f"{self.name} has {TOO_LONG}")
        if any(NO_TEXT in text for text in (dialect.names if dialect else lines[:-1])):
            raise not_text(self.name, self._encoding)
        if dialect is None and len(lines) == MAX_HEAD_LINES:
            raise EmptyTableError(
                f"{self.name} has no rows of numbers in its first {MAX_HEAD_LINES:,} lines. "
                "If the table begins later, set skip-rows."
            )
        if dialect is None:
            raise EmptyTableError(f"{self.name} has no rows of numbers.")
        return dialect

    def _usual_names(self, width: int) -> tuple[str, ...]:
        listed = tuple(map(str.strip, (self.stated(self.logger.columns) or "").split(",")))
        known = next(
            (names for names in (*self.logger.headerless, listed) if all(names) and len(names) == width), None
        )
        self.is_numbered = known is None
        return known or tuple(f"column{number + 1}" for number in range(width))

    def blocks(self, text_columns: list[int]) -> Iterator[Block]:
        row, earlier = self._first_row, ""
        most_lines = MAX_BLOCK_CELLS // (len(self.names) + SPARE_CELLS)
        rest = self._source.rest()
        second = "" if self.is_stream else next(rest)
        # A small file is parsed in one go, unless it has faults, whose share depends on the block.
        if len(second) < SMALL_TEXT and second.endswith("\n") and second.count("\n") <= most_lines:
            text, count = self._ended(self._head_text + second), self._head_text.count("\n")
            frame = None if NO_TEXT in text else self._read(text, text_columns)
            if frame is not None and not (self._last_number is not None and frame[self._last_number].hasnans):
                frame.index += row
                yield from (Block(frame.iloc[:count], {}), Block(frame.iloc[count:], {}))
                row, earlier, self._head_text, second = row + len(frame), text[-4096:], "", ""
        for whole in itertools.chain([self._head_text, second], rest):
            for text, count in _at_most(whole, most_lines):
                if text.strip():
                    frame, faults = self._parse(self._ended(text, earlier), row, text_columns)
                    self._report(faults, row)
                    yield Block(frame, {row + fault.line: fault.samples for fault in faults})
                    earlier = (earlier + text[-4096:])[-4096:]
                row += count

    def _ended(self, text: str, earlier: str = "") -> str:
        """Return text as plain lines, each with its line feed. Mark a torn last line as no text."""
        if not text.endswith("\n"):
            *above, last = (earlier + text).rsplit("\n", 9)
            is_cut = is_torn(last, above[1:], self._dialect.separator)
            text += NO_TEXT * is_cut + "\n"
        if self._dialect.is_terminated:
            text = text.replace(";\n", "\n")
            text = TERMINATOR.sub("", text) if ";" in text else text
        return text

    def _parse(self, text: str, first_row: int, text_columns: list[int]) -> tuple[pd.DataFrame, list[Fault]]:
        separator, faults = self._dialect.separator, []
        frame = None if NO_TEXT in text else self._read(text, text_columns)
        if frame is None:
            lines = text.split("\n")
            faults = list(misfits(lines, separator, len(self.names)))
            self._refuse_foreign_text(lines, faults)
            for fault in faults:
                lines[fault.line] = ""
            text = "\n".join(lines)
            if (frame := self._read(text, text_columns)) is None:
                frame = self._read_by_line(lines[:-1])
        if self._last_number is not None and len(empty := np.flatnonzero(frame[self._last_number].isna())):
            short = self._short_rows(text, empty, self._last_number)
            if short and len(short) <= max(RAGGED_SHARE * len(frame), 3):
                frame = frame.drop(index=[fault.line for fault in short]).reindex(frame.index)
                faults += short
        return frame.set_axis(pd.RangeIndex(first_row, first_row + len(frame))), faults

    def _read(self, text: str, text_columns: list[int]) -> pd.DataFrame | None:
        """Return a row for each line, or None if some line does not fit."""
        separator, width = self._dialect.separator, len(self.names)
        if self._lacks_decimal:
            lines = itertools.islice(
                (line for line in text.split("\n") if line and not ZEROS.search(line)), HEAD_ROWS
            )
            rows = [split_line(line, separator) for line in lines]
            self.decimal = decimal_mark(rows, separator, self.name) if rows else self.decimal
            self._lacks_decimal = not rows
        ruler = separator.join(map(str, range(width + SPARE_CELLS)))
        try:
            frame = pd.read_csv(
                io.BytesIO(f"{ruler}\n{text}".encode(errors="replace")),
                sep=r"\s+" if separator == WHITESPACE else separator,
                decimal=self.decimal,
                dtype=dict.fromkeys(map(str, text_columns), object),
                keep_default_na=False,
                na_values=[""],
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
            )
        except pd.errors.ParserError:
            return None
        fits = isinstance(frame.index, pd.RangeIndex) and pd.isna(frame.iloc[:, width:].to_numpy()).all()
        if not fits or ('"' in text and len(frame) != text.count("\n")):
            return None
        frame = frame.iloc[:, :width]
        frame.columns = pd.RangeIndex(width)
        return frame

    def _read_by_line(self, lines: list[str]) -> pd.DataFrame:
        """Slow, for what pandas refuses although each line is sound: a quote inside a cell, say."""
        width = len(self.names)
        rows = [
            [cell or None for cell in split_line(line, self._dialect.separator)[:width]] for line in lines
        ]
        return pd.DataFrame([row + [None] * (width - len(row)) for row in rows], dtype=object)

    def _short_rows(self, text: str, candidates: Iterable[int], last: int) -> list[Fault]:
        lines = text.split("\n")
        return [
            Fault(
                at, "short", f"it ends after {len(cells)} of {len(self.names)} cells.", int(len(numbers) > 0)
            )
            for at in map(int, candidates)
            if any(cells := split_line(lines[at], self._dialect.separator)) and len(cells) <= last
            for numbers in [list(filter(NUMBER.match, cells))]
        ]

    def _refuse_foreign_text(self, lines: list[str], faults: list[Fault]) -> None:
        foreign = [
            fault.line
            for fault in faults
            if fault.kind == "bytes"
            and len(split_line(lines[fault.line], self._dialect.separator)) == len(self.names)
        ]
        in_a_row = any(
            end - start == FOREIGN_ROWS for start, end in zip(foreign, foreign[FOREIGN_ROWS:], strict=False)
        )
        if in_a_row and not self.is_stream:
            raise not_text(self.name, self._encoding)

    def _report(self, faults: list[Fault], first_row: int) -> None:
        for kind in dict.fromkeys(fault.kind for fault in faults):
            alike = [fault for fault in faults if fault.kind == kind]
            self.log.damage(kind, [first_row + fault.line for fault in alike], alike[0].text)


def _as_wanted(line: str, dialect: Dialect, settings: Settings) -> tuple[str, ...]:
    """Name a date in seconds or days and three more columns, where three axes are wanted, as OmGui writes."""
    axes = settings.channels
    is_triad = [name[-1].lower() for name in axes] == list("xyz") and dialect.width == 4
    return ("time", *axes) if is_triad and re.match(r"([34567]\d{4}|7\d{5}|1\d{9})[.,]\d", line) else ()


def _head_of(source: Iterable[str]) -> list[str]:
    lines: list[str] = []
    with_digits = 0
    for line in source:
        lines.append(line)
        with_digits += bool(re.search(r"\d", line))
        if with_digits == HEAD_ROWS or len(lines) == MAX_HEAD_LINES:
            break
    return lines


def _at_most(text: str, most_lines: int) -> Iterator[tuple[str, int]]:
    """Yield text in parts, with their line feeds' counts. Short lines would make a block's frame huge."""
    count = text.count("\n")
    if count <= most_lines or not text.strip():
        yield text, count
    else:
        middle = text.rfind("\n", 0, len(text) // 2) + 1 or text.find("\n") + 1
        yield from _at_most(text[:middle], most_lines)
        yield from _at_most(text[middle:], most_lines)
