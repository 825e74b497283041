"""Telling at once that a folder's many files are all shorter than a window."""

import heapq
from collections.abc import Sequence
from contextlib import suppress

from common.errors import FedsenseError
from common.names import grouped
from common.settings import Settings
from fedsense.recordings.files import RecordingFile
from fedsense.recordings.formats.archives import open_bytes
from fedsense.recordings.signal import Reading, Signal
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
    lines = {}
    causes = []
    with suppress(FedsenseError):  # reading them all will say what else is wrong
        for file in tables:
            lines[file] = _lines(file, settings.window)
            if lines[file] >= settings.window:
                return
        # The first files may meet, and are read together. A slower sensor gives more rows than it has lines.
        longest = heapq.nlargest(FEW_FILES, lines, key=lines.__getitem__)
        signal = Signal.read(list(dict.fromkeys([*tables[:FEW_FILES], *longest])), settings, Reading())
        signal.require_whole()
        index = signal.index
        if len({facts.own_rate for facts in index.findings.recordings}) == 1 and index.begins_segment.all():
            short = signal.too_short(settings.window)
            causes = grouped(short) if len(short) == len(index.findings.recordings) else []
    if causes:
        raise FedsenseError(
            f"All {len(tables):,} files are shorter than a window. {causes[0]} Record for longer, "
            "or lower window."
        )
