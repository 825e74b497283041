"""Holding a run to its files as they were at the roll call, while a logger goes on writing."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from filelock import FileLock

from common.errors import FedsenseError
from common.store import tensor_file
from common.store.cache import Cache, Entry
from fedsense.recordings.files import RecordingFile, by_device
from fedsense.recordings.text import BLOCK_BYTES, check_size

KIND = "list of files"


@dataclass(frozen=True)
class Snapshot:
    """Where a run's list of files is kept. A roll call checks it against the files; a round trusts it."""

    path: Path
    is_roll_call: bool = field(default=True, compare=False)


def _status(file: RecordingFile) -> os.stat_result:
    try:
        return file.path.stat()
    except OSError as error:
        raise FedsenseError(f"Cannot read {file.name}: {error.strerror}.") from None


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


def as_of_now(files: Sequence[RecordingFile], cache: Cache) -> list[RecordingFile]:
    """Return the files with their sizes and digests. They are read again only if one has been touched."""
    if all(file.digest for file in files):
        return list(files)
    sized = []
    for file in files:
        status = _status(file)
        check_size(status.st_size, file.name)
        sized.append(replace(file, size=status.st_size, stamp=_stamp(status)))

    def hash_files() -> Entry:
        by_path = {path: _digest(file) for path, file in {file.path: file for file in sized}.items()}
        return {}, {"digests": [by_path[file.path] for file in sized]}

    key = [(str(file.path.absolute()), file.stamp) for file in sized]
    digests = cache.fetch("digests", key, hash_files)[1]["digests"]
    return [replace(file, digest=digest) for file, digest in zip(sized, digests, strict=True)]


def changed(files: Sequence[RecordingFile]) -> RecordingFile | None:
    """Return a file that no longer begins with what it held when it was listed."""
    for file in {file.path: file for file in files}.values():  # an archive stands for all its files
        if not file.path.is_file() or (_stamp(_status(file)) != file.stamp and _digest(file) != file.digest):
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
            files = [file for own in by_device(list_files()).values() for file in as_of_now(own, cache)]
            yield files
            # Until a round has used it, a device may still be repaired and answer afresh.
            if not is_in_use:
                _save(snapshot.path, files, is_in_use=False)
            return
    yield files


def _load(path: Path, folder: Path) -> tuple[list[RecordingFile], bool]:
    if not path.exists():
        return [], False
    document = tensor_file.load(path, KIND)[1]
    return [RecordingFile.below(folder, **file) for file in document["files"]], document["in-use"]


def _save(path: Path, files: list[RecordingFile], *, is_in_use: bool) -> None:
    entries = [{key: value for key, value in asdict(file).items() if key != "path"} for file in files]
    tensor_file.save(path, KIND, {}, {"files": entries, "in-use": is_in_use})
