"""Bytes to blocks of whole lines, from a file, a gzipped file or a pipe."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path

from common.errors import FedsenseError
from common.limits import MAX_FILE_BYTES, MAX_LINE_LENGTH

BLOCK_BYTES = 2**22
TOO_LARGE = f"is over the limit of {MAX_FILE_BYTES // 2**30} GiB. Split it into several files."


def open_bytes(path: Path, name: str) -> io.BufferedIOBase:
    """Open a file, unzipping it if its name ends in .gz."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise FedsenseError(f"{name} {TOO_LARGE}")
        return gzip.GzipFile(path) if path.suffix.lower() == ".gz" else path.open("rb")
    except OSError as error:
        raise FedsenseError(f"Cannot read {name}: {error.strerror}.") from None


def line_blocks(
    source: io.BufferedIOBase, name: str, encoding: str, *, is_live: bool = False
) -> Iterator[str]:
    """Yield text in which every line ends with a line feed.

    A live source yields as soon as a line is whole.
    """
    try:
        "".encode(encoding)
    except LookupError:
        raise FedsenseError(
            f"encoding={encoding} is not a text encoding. Try utf-8, cp1252 or utf-16."
        ) from None
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
    rest, size = "", 0
    try:
        while data := (source.read1 if is_live else source.read)(BLOCK_BYTES):
            if (size := size + len(data)) > MAX_FILE_BYTES and not is_live:
                raise FedsenseError(f"{name} {TOO_LARGE}")
            lines, end, rest = (rest + decoder.decode(data)).rpartition("\n")
            if len(rest) > MAX_LINE_LENGTH:
                raise FedsenseError(f"{name} has a line of over {MAX_LINE_LENGTH:,} characters, the limit.")
            if end:
                yield lines + end
        if rest := rest + decoder.decode(b"", final=True):
            yield rest.removesuffix("\n") + "\n"
    except UnicodeError:
        raise FedsenseError(
            f"{name} is not {encoding.removesuffix('-sig')} text. Save it as UTF-8, or set encoding, such as "
            "encoding=cp1252 or encoding=utf-16."
        ) from None
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise FedsenseError(f"{name} is a damaged gzip file: {error}.") from None
