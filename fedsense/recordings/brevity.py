"""Telling at once that a folder's many files are all shorter than a window."""

import heapq
from collections.abc import Sequence
from contextlib import suppress

from common.errors import FedsenseError
from common.names import grouped
from common.settings import Settings
from fedsense.recordings.device import Recordings
from fedsense.recordings.files import RecordingFile
from fedsense.recordings.formats.archives import open_bytes
from fedsense.recordings.text import file_chunks

FEW_FILES = 4
CHUNK_BYTES = 2**16


def _lines(file: RecordingFile, most: int) -> int:
    """Count a file's lines, but not far beyond `most`."""
    count = 0
    with open_bytes(file) as source:
        for chunk in file_chunks(source, file.name, CHUNK_BYTES):
            if (count := count + max(chunk.count(b"\n"), chunk.count(b"\r"))) >= most:
                break
    return count


def refuse_if_all_short(files: Sequence[RecordingFile], settings: Settings) -> None:
    """Count lines, which is quick. If all have too few, read the first and the longest files to be sure."""
    tables = [file for file in files if file.role == "table"]
    if len(tables) <= 8 * FEW_FILES or not all(file.format == "text" for file in tables):
        return
    lines, causes = {}, []
    with suppress(FedsenseError):  # reading them all will say what else is wrong
        for file in tables:
            if (count := _lines(file, settings.window)) >= settings.window:
                return
            lines[file] = count
        chosen = dict.fromkeys(
            [*tables[:FEW_FILES], *heapq.nlargest(FEW_FILES, lines, key=lines.__getitem__)]
        )
        read = [Recordings([file], settings) for file in chosen]
        # A slower sensor, or one that is resampled, gives more rows than it has lines.
        if len({each.facts[0].own_rate for each in read}) == 1 and not any(
            len(each.windows) for each in read
        ):
            causes = grouped(cause for each in read for cause in each.unused())
    if causes:
        raise FedsenseError(
            f"All {len(tables):,} files are shorter than a window. {causes[0]} Record for longer, or lower "
            "window."
        )
