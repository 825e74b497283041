"""Tables whose columns have types: Parquet files, sensors' binary files and DataFrames."""

import io
import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import pandas as pd

from common.arrays import blocks
from common.errors import FedsenseError, require_extra
from fedsense.recordings.files import RecordingFile
from fedsense.recordings.formats.binary import read_samples
from fedsense.recordings.formats.samples import DecodedSamples, unreadable
from fedsense.recordings.notes import EmptyTableError, Log
from fedsense.recordings.table.base import HEAD_ROWS, Block, Table

BLOCK_ROWS = 2**15


def _numbered(frames: Iterable[pd.DataFrame]) -> Iterator[Block]:
    row = 1
    for frame in frames:
        frame = frame.set_axis(range(frame.shape[1]), axis=1).set_axis(pd.RangeIndex(row, row + len(frame)))
        for part in (frame.iloc[:HEAD_ROWS], frame.iloc[HEAD_ROWS:]) if row == 1 else (frame,):
            yield Block(part, {})
        row += len(frame)


def _head(table: Table, first_blocks: Iterator[Block]) -> pd.DataFrame:
    block = next(first_blocks, None)
    if block is None or block.frame.empty:
        raise EmptyTableError(f"{table.name} has no rows of numbers.")
    return block.frame


class ParquetTable(Table):
    """Parquet, read a batch at a time."""

    def __init__(self, source: io.BufferedIOBase, log: Log) -> None:
        super().__init__(log)
        require_extra("parquet", f"Reading {self.name}", "pyarrow")
        import pyarrow.parquet

        with self._reading():
            self._file = pyarrow.parquet.ParquetFile(source)
        self.names = list(self._file.schema_arrow.names)
        self.head = _head(self, _numbered(self._frames(HEAD_ROWS)))

    @contextmanager
    def _reading(self) -> Iterator[None]:
        import pyarrow

        try:
            yield
        except (pyarrow.ArrowException, OSError, EOFError) as error:
            raise FedsenseError(f"{self.name} is damaged, or is not Parquet: {error}") from None

    def blocks(self, text_columns: list[int]) -> Iterator[Block]:
        return _numbered(self._frames(BLOCK_ROWS))

    def _frames(self, size: int) -> Iterator[pd.DataFrame]:
        with self._reading():
            for batch in self._file.iter_batches(size):
                yield batch.to_pandas(ignore_metadata=True)


class BinaryTable(Table):
    """A sensor's own file. Its columns have the names that Axivity's export as text gets."""

    def __init__(self, file: RecordingFile, log: Log) -> None:
        super().__init__(log)
        self._parts = self._sound(read_samples(file))
        if (first := next(self._parts, None)) is None:
            raise unreadable(self.name, "it has no sound samples")
        self._first = first
        self.rate = first.rate
        self.header = first.header
        self.left_out = first.others
        self.names = ["time", "x", "y", "z", "gx", "gy", "gz"][: 1 + first.values.shape[1]]
        self.units = ["", *["g"] * 3, *["deg/s"] * 3]
        self.head = _head(self, _numbered(self._frames([first])))

    def _sound(self, parts: Iterable[DecodedSamples]) -> Iterator[DecodedSamples]:
        for part in parts:
            for text in part.damage:
                self.log.remark("block", f"{text}. That block is left out.")
            if len(part.values):
                yield part

    def _frames(self, parts: Iterable[DecodedSamples]) -> Iterator[pd.DataFrame]:
        for part in parts:
            for block in blocks(len(part.values), 4 * BLOCK_ROWS):
                frame = pd.DataFrame(part.values[block])
                frame.insert(0, "time", part.nanoseconds[block].view("datetime64[ns]"))
                yield frame

    def blocks(self, text_columns: list[int]) -> Iterator[Block]:
        return _numbered(self._frames(itertools.chain([self._first], self._parts)))


class FrameTable(Table):
    """A user's DataFrame. An index of times, or one with a name, counts as a column."""

    def __init__(self, frame: pd.DataFrame, log: Log) -> None:
        super().__init__(log)
        if frame.index.dtype.kind in "Mm" and frame.index.name is None:
            frame = frame.rename_axis("time")
        if frame.index.name is not None and frame.index.name not in frame.columns:
            frame = frame.reset_index()
        self._frame = frame.copy(deep=False)
        for column, dtype in enumerate(frame.dtypes):
            if dtype.kind == "m":
                self._frame.isetitem(column, frame.iloc[:, column].dt.total_seconds().to_numpy())
        self.names = [str(name) for name in frame.columns]
        self.time_unit = "s" if frame.attrs.get("sample_rate") else None  # as `fedsense.read` gave it
        self.head = _head(self, self.blocks([]))

    def blocks(self, text_columns: list[int]) -> Iterator[Block]:
        return _numbered(self._frame.iloc[block] for block in blocks(len(self._frame), BLOCK_ROWS))
