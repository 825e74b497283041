"""Bytes to blocks of whole lines, from a file, a gzipped file or a pipe."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Generator, Iterable, Iterator
from typing import cast
from zipfile import BadZipFile

from common.errors import FedsenseError
from common.limits import MAX_FILE_BYTES, MAX_LINE_LENGTH

BLOCK_BYTES = 2**22
TOO_LARGE = f"is over the limit of {MAX_FILE_BYTES // 2**30} GiB. Split it into several files."
# Stands for bytes that are no text, so that they cost only their own line.
NO_TEXT = "\x1a"
LONG_LINE = NO_TEXT + "\x1b"  # stands for a stream's line that is over the limit
TOO_LONG = f"a line of over {MAX_LINE_LENGTH:,} characters, the limit."
codecs.register_error("fedsense", lambda error: (NO_TEXT, cast(UnicodeDecodeError, error).end))


def check_size(size: int, name: str) -> None:
    """Refuse a file over the limit."""
    if size > MAX_FILE_BYTES:
        raise FedsenseError(f"{name} {TOO_LARGE}")


def not_text(name: str, encoding: str) -> FedsenseError:
    """Return the error for a file in another encoding."""
    return FedsenseError(
        f"{name} is not {encoding.removesuffix('-sig')} text. Save it as UTF-8, or set encoding, such as "
        "encoding=cp1252 or encoding=utf-16."
    )


def file_chunks(
    source: io.BufferedIOBase, name: str, size: int = BLOCK_BYTES
) -> Generator[bytes, None, None]:
    """Yield a file's bytes. A gzip file that is still being written ends in a byte that is no text."""
    total, is_over = 0, False
    while not is_over:
        parts, left = [], size
        try:
            while left and (part := source.read1(left)):
                parts.append(part)
                left -= len(part)
        except EOFError:
            parts.append(NO_TEXT.encode())
        except (gzip.BadGzipFile, BadZipFile, zlib.error) as error:
            kind = "gzip file" if isinstance(source, gzip.GzipFile) else "file in its zip archive"
            raise FedsenseError(f"{name} is a damaged {kind}: {error}.") from None
        total, is_over = total + size - left, left > 0
        check_size(total, name)
        yield b"".join(parts)


def decoded(chunks: Iterable[bytes | str], name: str, encoding: str) -> Iterator[str]:
    """Yield text whose only line ending is a line feed."""
    try:
        "".encode(encoding)
    except LookupError:
        raise FedsenseError(
            f"encoding={encoding} is not a text encoding. Try utf-8, cp1252 or utf-16."
        ) from None
    decoder = codecs.getincrementaldecoder(encoding)("fedsense")
    endings = io.IncrementalNewlineDecoder(None, translate=True)
    try:
        for chunk in chunks:
            yield endings.decode(chunk.lstrip("\ufeff") if isinstance(chunk, str) else decoder.decode(chunk))
        yield endings.decode(decoder.decode(b"", final=True), final=True)
    except UnicodeError:
        raise not_text(name, encoding) from None


def _long_line(text: str) -> slice | None:
    # A line over the limit covers one of these places.
    for place in range(0, len(text), MAX_LINE_LENGTH):
        start, end = text.rfind("\n", 0, place) + 1, text.find("\n", place)
        if (end := len(text) if end < 0 else end) - start > MAX_LINE_LENGTH:
            return slice(start, end)
    return None


def line_blocks(texts: Iterable[str], name: str, *, is_stream: bool = False) -> Iterator[str]:
    """Yield whole lines as soon as there are any. Only the last block may lack its line feed."""
    rest = ""
    for text in texts:
        if "\0" in text:  # a power cut leaves these, megabytes at a time
            text = re.sub("\0+", NO_TEXT, text)
        if rest.startswith(LONG_LINE):  # the rest of that line is of no use either
            rest, text = LONG_LINE, text[text.index("\n") :] if "\n" in text else ""
        text = rest + text
        while line := _long_line(text):
            if not is_stream:
                raise FedsenseError(f"{name} has {TOO_LONG}")
            text = text[: line.start] + LONG_LINE + text[line.stop :]
        end = text.rfind("\n") + 1
        text, rest = text[:end], text[end:]
        if text:
            yield text
    if rest:
        yield rest
