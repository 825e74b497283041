"""Holding a run to its files as they were at the roll call, while a logger goes on writing."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from filelock import FileLock

from common.errors import FedsenseError
from common.store import tensor_file
from common.store.cache import Cache
from fedsense.recordings.files import RecordingFile, by_person
from fedsense.recordings.text import BLOCK_BYTES, check_size

KIND = "list of files"


@dataclass(frozen=True)
class Snapshot:
    """Where a run's list of files is kept. A roll call checks it against the files; a round trusts it."""

    path: Path
    is_roll_call: bool = field(default=True, compare=False)


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _digest(file: RecordingFile) -> str:
    sha, left = hashlib.sha256(), file.size or 0
    try:
        with file.path.open("rb") as source:
            while part := source.read(min(left, BLOCK_BYTES)):
                sha.update(part)
                left -= len(part)
    except OSError as error:
        raise FedsenseError(f"Cannot read {file.name}: {error.strerror}.") from None
    return sha.hexdigest()


def _sized(file: RecordingFile) -> RecordingFile:
    try:
        status = file.path.stat()
        check_size(status.st_size, file.name)
        file.path.open("rb").close()
    except (OSError, FedsenseError):  # reading it will say so, and cost only this file
        return replace(file, digest="unreadable")
    return replace(file, size=status.st_size, stamp=_stamp(status))


def as_of_now(files: Sequence[RecordingFile], cache: Cache) -> list[RecordingFile]:
    """Return the files with their sizes and digests. They are read again only if one has been touched."""
    sized = [file if file.digest else _sized(file) for file in files]
    new = {file.path: file for file in sized if not file.digest}  # an archive stands for all its files
    if not new:
        return sized
    key = [(str(path.absolute()), file.stamp) for path, file in new.items()]
    digests = cache.fetch("digests", key, lambda: ({}, {"digests": list(map(_digest, new.values()))}))
    by_path = dict(zip(new, digests[1]["digests"], strict=True))
    return [replace(file, digest=file.digest or by_path[file.path]) for file in sized]


def changed(files: Sequence[RecordingFile]) -> RecordingFile | None:
    """Return a file that no longer begins with what it held when it was listed."""
    for file in {file.path: file for file in files if file.stamp}.values():
        if not file.path.is_file() or (
            _stamp(file.path.stat()) != file.stamp and _digest(file) != file.digest
        ):
            return file
    return None


@contextmanager
def listed_once(
    snapshot: Snapshot, folder: Path, cache: Cache, list_files: Callable[[], list[RecordingFile]]
) -> Iterator[list[RecordingFile]]:
    """Yield the files of a run's first roll call. A new list is kept if the block ends without an error.

    If a listed file has changed, a roll call gets today's files, and the server sees that they are others.
    """
    snapshot.path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(snapshot.path.with_suffix(".lock")):  # simulated devices share one list
        files, is_in_use = _load(snapshot.path, folder)
        if files and not snapshot.is_roll_call and not is_in_use:
            _save(snapshot.path, files, is_in_use=True)
        if not files or (snapshot.is_roll_call and changed(files)):
            files = [file for own in by_person(list_files()).values() for file in as_of_now(own, cache)]
            yield files
            # Until a round has used it, a device may still be repaired and answer afresh.
            if not is_in_use and all(file.stamp for file in files):
                _save(snapshot.path, files, is_in_use=False)
            return
    yield files


def _load(path: Path, folder: Path) -> tuple[list[RecordingFile], bool]:
    if not path.exists():
        return [], False
    document = tensor_file.load(path, KIND)[1]
    return [RecordingFile.below(folder, **file) for file in document["files"]], document["in-use"]


def _save(path: Path, files: list[RecordingFile], *, is_in_use: bool) -> None:
    entries = [file.as_entry() for file in files]
    tensor_file.save(path, KIND, {}, {"files": entries, "in-use": is_in_use})
