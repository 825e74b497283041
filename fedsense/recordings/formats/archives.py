"""Opening a file as bytes, whether it lies on the disk, is gzipped, or is in a zip archive."""

import gzip
import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

from common.errors import FedsenseError
from common.limits import MAX_ARCHIVE_BYTES, MAX_FILES
from fedsense.recordings.files import RecordingFile, format_of
from fedsense.recordings.text import check_size


class _Prefix(io.RawIOBase):
    """A file's first bytes, whatever a logger has added since."""

    def __init__(self, file: io.BufferedIOBase, size: int) -> None:
        self._file, self._left = file, size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._file.readinto(memoryview(buffer)[: self._left])
        self._left -= count
        return count


def version_of(path: Path) -> tuple[int, ...]:
    """Return what changes when a file does."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(maxsize=2)
def _archive(path: Path, _version: object) -> zipfile.ZipFile:
    """Kept open, since each opening reads the whole list of its files."""
    return zipfile.ZipFile(path)


def archive_members(path: Path, name: str) -> list[str]:
    """Return the names of a zip archive's files."""
    try:
        members = _archive(path.absolute(), version_of(path)).infolist()
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError) as error:
        raise FedsenseError(f"{name} is damaged, or is no zip archive: {error}. Export it again.") from None
    if len(members) > MAX_FILES or sum(each.file_size for each in members) > MAX_ARCHIVE_BYTES:
        raise FedsenseError(
            f"{name} holds over {MAX_FILES:,} files or {MAX_ARCHIVE_BYTES // 2**30} GiB, the limits."
        )
    return list(dict.fromkeys(each.filename for each in members if not each.is_dir()))


def _opened(file: RecordingFile) -> io.BufferedIOBase:
    if file.member and format_of(file.path.name) == "archive":
        archive = _archive(file.path.absolute(), version_of(file.path))
        check_size(archive.getinfo(file.member).file_size, file.name)
        return cast(io.BufferedIOBase, archive.open(file.member))
    check_size(file.path.stat().st_size if file.size is None else file.size, file.name)
    return file.path.open("rb")


@contextmanager
def open_bytes(file: RecordingFile) -> Iterator[io.BufferedIOBase]:
    """Open a file. Only text is appended to, and it is read as far as it went when it was listed."""
    try:
        opened = _opened(file)
    except OSError as error:
        raise FedsenseError(f"Cannot read {file.name}: {error.strerror}.") from None
    except (zipfile.BadZipFile, KeyError, RuntimeError) as error:  # the last is for a password
        raise FedsenseError(f"Cannot read {file.name}: {error}. Unpack the archive.") from None
    with opened:
        source = opened
        if file.size is not None and file.format == "text" and not file.member:
            source = io.BufferedReader(_Prefix(opened, file.size))
        yield gzip.GzipFile(fileobj=source, mode="rb") if file.name.lower().endswith(".gz") else source
