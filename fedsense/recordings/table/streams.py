"""A live stream's lines, gathered until they are worth parsing."""

import select
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

from fedsense.recordings.text import BLOCK_BYTES

SILENCE_SECONDS = 0.25
FEWEST_LINES = 16  # that are gathered while the reader has no rows to count from


class Feed:
    """Parsing one line costs as much as parsing hundreds, so the reader says how many it is waiting for."""

    def __init__(self, source: IO[Any]) -> None:
        self._source = source
        self._wanted_lines = FEWEST_LINES
        self.is_live = not (hasattr(source, "seekable") and source.seekable())

    def await_lines(self, count: int) -> None:
        """Let the next chunk gather this many lines."""
        self._wanted_lines = count

    def chunks(self) -> Iterator[bytes | str]:
        """Yield what has arrived, when it is enough or the stream has fallen silent."""
        source = self._source
        read = getattr(source, "read1", source.readline) if self.is_live else source.read
        parts, lines, size = [], 0, 0
        while part := read(BLOCK_BYTES):
            parts.append(part)
            endings = ("\n", "\r") if isinstance(part, str) else (b"\n", b"\r")
            lines, size = lines + max(map(part.count, endings)), size + len(part)
            if lines >= self._wanted_lines or size >= BLOCK_BYTES or self._falls_silent():
                self._wanted_lines = max(self._wanted_lines - lines, FEWEST_LINES)
                yield part[:0].join(parts)
                parts, lines, size = [], 0, 0
        if parts:
            yield parts[0][:0].join(parts)

    def _falls_silent(self) -> bool:
        with suppress(OSError, ValueError, TypeError):  # not every stream, nor every system, can tell
            return not select.select([self._source], [], [], SILENCE_SECONDS)[0]
        return False
