"""Opening a file as the kind of table that it is."""

from collections.abc import Iterator
from contextlib import contextmanager

from common.settings import Settings
from fedsense.recordings.frame_files import read_frame
from fedsense.recordings.layout.files import FRAME_SUFFIX, RecordingFile
from fedsense.recordings.notes import Log
from fedsense.recordings.table.base import Table
from fedsense.recordings.table.delimited import TextTable
from fedsense.recordings.table.typed import FrameTable, ParquetTable
from fedsense.recordings.text import file_chunks, open_bytes


@contextmanager
def open_table(file: RecordingFile, settings: Settings, log: Log) -> Iterator[Table]:
    """Open a file as it was when it was listed."""
    if file.name.endswith(FRAME_SUFFIX):
        yield FrameTable(read_frame(file.path), log)
        return
    # Parquet keeps its index at the end, so it is rewritten and never appended to.
    with open_bytes(file.path, file.name, None if file.is_parquet else file.size) as source:
        yield (
            ParquetTable(source, log)
            if file.is_parquet
            else TextTable(file_chunks(source, file.name), log, settings)
        )
