"""A text or Parquet file as named columns and blocks of rows."""

import io
import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

import pandas as pd

from common.data.recordings.dialect import WHITESPACE, Dialect, sniff, split_line
from common.data.recordings.text import line_blocks, open_bytes
from common.errors import FedsenseError, require_extra
from common.settings import Settings

# A file's form is judged from this many lines with digits, so a live stream needs no more.
HEAD_ROWS = 48
MAX_HEAD_LINES = 2000
PARQUET_BLOCK_ROWS = 2**16


class EmptyTableError(FedsenseError):
    """A file has no rows of data."""


class Table(Protocol):
    """Frames have a column for each name, by position. Their index is the row number that an editor shows."""

    name: str
    names: list[str]
    head: pd.DataFrame
    decimal: str

    def frames(self, text_columns: list[int]) -> Iterator[pd.DataFrame]:
        """Yield all rows, those of the head too. `text_columns` are not read as numbers."""


class TextTable:
    """CSV, TSV or whitespace-separated text."""

    def __init__(
        self, source: io.BufferedIOBase, name: str, settings: Settings, *, is_live: bool = False
    ) -> None:
        self.name = name
        self._blocks = line_blocks(source, name, settings.encoding, is_live=is_live)
        lines, rest = self._read_head()
        dialect = sniff(lines, name, settings.columns)
        if dialect is None:
            raise EmptyTableError(f"{name} has no rows of numbers.")
        self._dialect: Dialect = dialect
        self.names, self.decimal = dialect.names, dialect.decimal
        head = "".join(line + "\n" for line in lines[dialect.first_row :])
        self._unread = [head, rest]
        self.head = self._parse(head, dialect.first_row + 1, list(range(len(self.names))))

    def _read_head(self) -> tuple[list[str], str]:
        lines: list[str] = []
        with_digits = 0
        for block in self._blocks:
            start = 0
            while end := block.find("\n", start) + 1:
                lines.append(block[start : end - 1])
                start = end
                with_digits += bool(re.search(r"\d", lines[-1]))
                if with_digits == HEAD_ROWS or len(lines) == MAX_HEAD_LINES:
                    return lines, block[start:]
        return lines, ""

    def frames(self, text_columns: list[int]) -> Iterator[pd.DataFrame]:
        row = self._dialect.first_row + 1
        for block in filter(None, itertools.chain(self._unread, self._blocks)):
            yield self._parse(block, row, text_columns)
            row += block.count("\n")

    def _parse(self, block: str, first_row: int, text_columns: list[int]) -> pd.DataFrame:
        separator, width = self._dialect.separator, len(self.names)
        # pandas takes the width from the first row, and would drop a longer row's end in silence. So
        # the first row is ours: a few cells wider, which leaves room for trailing separators.
        spare = 8
        ruler = separator.join(map(str, range(width + spare)))
        try:
            frame = pd.read_csv(
                io.StringIO(f"{ruler}\n{block}"),
                sep=r"\s+" if separator == WHITESPACE else separator,
                decimal=self.decimal,
                dtype=dict.fromkeys(text_columns, object),
                keep_default_na=False,
                na_values=[""],
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
            )
            fits = isinstance(frame.index, pd.RangeIndex) and frame.iloc[:, width:].isna().all(axis=None)
        except pd.errors.ParserError:
            fits = False
        if not fits:
            raise self._misfit(block, first_row)
        frame = frame.iloc[:, :width].set_axis(range(width), axis=1)
        return frame.set_axis(pd.RangeIndex(first_row, first_row + len(frame)))

    def _misfit(self, block: str, first_row: int) -> FedsenseError:
        for row, line in enumerate(block.split("\n"), first_row):
            cells = split_line(line, self._dialect.separator)
            if line.count('"') % 2:
                return FedsenseError(f"{self.name}, row {row}: a quotation mark is not closed.")
            if any(cells[len(self.names) :]):
                return FedsenseError(
                    f"{self.name}, row {row}: {len(cells)} cells, but the header has {len(self.names)}."
                )
        return FedsenseError(f"{self.name}, from row {first_row}: the rows have more cells than the header.")


class ParquetTable:
    """Parquet, read a batch at a time."""

    decimal = "."

    def __init__(self, source: io.BufferedIOBase, name: str) -> None:
        require_extra("parquet", f"Reading {name}", "pyarrow")
        import pyarrow.parquet

        self.name = name
        with self._reading():
            self._file = pyarrow.parquet.ParquetFile(source)
        self.names = list(self._file.schema_arrow.names)
        head = next(self._frames(HEAD_ROWS), None)
        if head is None:
            raise EmptyTableError(f"{name} has no rows of numbers.")
        self.head = head

    @contextmanager
    def _reading(self) -> Iterator[None]:
        import pyarrow

        try:
            yield
        except (pyarrow.ArrowException, OSError, EOFError) as error:
            raise FedsenseError(f"{self.name} is damaged, or is not Parquet: {error}") from None

    def frames(self, text_columns: list[int]) -> Iterator[pd.DataFrame]:
        return self._frames(PARQUET_BLOCK_ROWS)

    def _frames(self, size: int) -> Iterator[pd.DataFrame]:
        row = 1
        with self._reading():
            for batch in self._file.iter_batches(size):
                frame = batch.to_pandas(ignore_metadata=True).set_axis(range(len(self.names)), axis=1)
                yield frame.set_axis(pd.RangeIndex(row, row + len(frame)))
                row += len(frame)


@contextmanager
def open_table(path: Path, name: str, settings: Settings) -> Iterator[Table]:
    """Open a recording. `name` is how messages refer to it."""
    with open_bytes(path, name) as source:
        is_parquet = path.name.lower().removesuffix(".gz").endswith(".parquet")
        yield ParquetTable(source, name) if is_parquet else TextTable(source, name, settings)
