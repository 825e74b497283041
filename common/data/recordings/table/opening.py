"""Opening a file as the kind of table that it is."""

from collections.abc import Iterator
from contextlib import contextmanager

from common.data.recordings.layout.files import RecordingFile
from common.data.recordings.notes import Log
from common.data.recordings.table.base import Table
from common.data.recordings.table.delimited import TextTable
from common.data.recordings.table.text import file_chunks, open_bytes
from common.data.recordings.table.typed import ParquetTable
from common.settings import Settings


@contextmanager
def open_table(file: RecordingFile, settings: Settings, log: Log) -> Iterator[Table]:
    """Open a file as it was when it was listed."""
    # Parquet keeps its index at the end, so it is rewritten and never appended to.
    with open_bytes(file.path, file.name, None if file.is_parquet else file.size) as source:
        yield (
            ParquetTable(source, log)
            if file.is_parquet
            else TextTable(file_chunks(source, file.name), log, settings)
        )
