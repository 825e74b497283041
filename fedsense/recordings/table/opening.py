"""Opening a file as the kind of table that it is."""

import csv
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

from common.errors import FedsenseError
from common.settings import Settings
from fedsense.recordings.files import RecordingFile
from fedsense.recordings.formats.archives import archive_members, open_bytes
from fedsense.recordings.formats.contents import read_lines, text_chunks
from fedsense.recordings.formats.json_files import LEFT_OUT, stated_facts
from fedsense.recordings.formats.samples import Header, offset_in, placement_in
from fedsense.recordings.notes import EmptyTableError, Log
from fedsense.recordings.table.base import Table
from fedsense.recordings.table.delimited import TextTable
from fedsense.recordings.table.typed import BinaryTable, FrameTable, ParquetTable

SERIAL = r"(?:Serial Number|Device Unique Serial Code)[:,;\t ]+(\w+)"
ZONE = r"^\W*Time ?Zone[:,;\t ]+((?:GMT|UTC) ?[+-][\d:]+)"
PLACEMENT = r"^\W*(?:Device Location Code|Placement|Limb)[:,;\t ]+([\w ]+)"


@contextmanager
def open_table(file: RecordingFile, settings: Settings, log: Log) -> Iterator[Table]:
    """Open a file as it was when it was listed."""
    if file.frame is not None:
        yield FrameTable(file.frame, log)
    elif file.format == "binary":
        yield BinaryTable(file, log)
    elif file.format == "archive":  # one that could be listed would have been
        if not file.member:
            archive_members(file.path, file.name)
        raise EmptyTableError(f"{file.name} is empty, or lies in another archive. If so, unpack that.")
    elif file.format == "parquet":
        with open_bytes(file) as source:
            yield ParquetTable(source, log)
    else:
        with closing(text_chunks(file, settings.encoding)) as chunks:
            table = TextTable(chunks, log, settings)
            table.left_out = (table.stated(f"^{LEFT_OUT}(.*)") or "").split()
            table.header = Header(
                table.stated(SERIAL),
                offset_in(table.stated(ZONE)),
                placement_in(table.stated(PLACEMENT)),
                table.logger.is_set_once,
            )
            logger = table.logger
            if logger.inverted:
                facts = table.first_lines + _metadata(file, logger.metadata, settings.encoding)
                table.is_inverted = bool(logger.find(logger.inverted, facts))
            yield table


def _metadata(file: RecordingFile, name: str, encoding: str) -> str:
    """Return what the table of facts beside a file says, if there is one."""
    if file.member:
        beside = replace(file, name=name, member=file.member[: file.member.rfind("/") + 1] + name, size=None)
    else:
        beside = RecordingFile(file.path.with_name(name), name, file.device)
    with suppress(FedsenseError, ValueError, csv.Error):
        names, values = [line for line in read_lines(beside, encoding, 2**20) if line.strip(",; ")][:2]
        rows = csv.reader([names, values], delimiter=max(",;\t", key=names.count))
        return stated_facts(dict(zip(*rows, strict=False)))
    return ""
