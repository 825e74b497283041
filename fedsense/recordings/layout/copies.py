"""Finding files that are copies of others, however they were saved again."""

import hashlib
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, suppress

from common.errors import FedsenseError
from common.names import fold
from fedsense.recordings.files import RecordingFile
from fedsense.recordings.formats.archives import open_bytes
from fedsense.recordings.layout.grouping import kin_of, with_usual_sensor
from fedsense.recordings.text import file_chunks

HEAD_BYTES = 2**13
LEAST_BYTES = 512  # of what is compared. A smaller file is no recording worth the name
TORN_BYTES = 64  # at the end of a copy that was made while the logger wrote
# Separators, quotes, line ends and the zeros that pad a number all change when a file is saved again.
SAVING = bytes(set(range(256)) - set(b"123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"))


def _essence(file: RecordingFile, size: int) -> Iterator[bytes]:
    with suppress(FedsenseError), open_bytes(file) as source:  # reading it will say what is wrong
        for chunk in file_chunks(source, file.name, size):
            yield chunk.translate(None, SAVING).lower() if file.format == "text" else chunk


def _head(file: RecordingFile) -> bytes:
    with closing(_essence(file, HEAD_BYTES)) as chunks:  # type: ignore[type-var]
        return next(chunks, b"")[:LEAST_BYTES]


def _digests(file: RecordingFile, lengths: Collection[int]) -> dict[int, bytes]:
    """Return the digests of a file's beginnings of some lengths."""
    sha, done, wanted, found = hashlib.sha256(), 0, sorted(lengths, reverse=True), {}
    for chunk in _essence(file, 2**22):
        while wanted and (rest := wanted[-1] - done) <= len(chunk):
            sha.update(chunk[:rest])
            chunk, done = chunk[rest:], done + rest
            found[wanted.pop()] = sha.digest()
        sha.update(chunk)
        done += len(chunk)
    return found


def find_copies(files: Sequence[RecordingFile]) -> dict[RecordingFile, RecordingFile]:
    """Return each copy's original: the longest, or else the first. A file's beginning is a copy too."""
    alike: dict[object, list[RecordingFile]] = {}
    for file in files:
        if len(head := _head(file)) == LEAST_BYTES and len(re.findall(rb"[^a-z]", head)) > LEAST_BYTES // 4:
            alike.setdefault(
                (head, file.format == "workbook" and file.member, fold(with_usual_sensor(file).sensor or "")),
                [],
            ).append(file)
    copies, devices = {}, {device: at for at, device in enumerate(dict.fromkeys(f.device for f in files))}
    for group in (group for group in alike.values() if len(group) > 1):
        lengths = {file: sum(map(len, _essence(file, 2**22))) - TORN_BYTES for file in group}
        seen: dict[bytes, RecordingFile] = {}
        for file in sorted(group, key=lambda f: (-lengths[f], devices[f.device], len(f.name))):
            digests = _digests(file, set(lengths.values()))
            if original := seen.get(digests.get(lengths[file], b"")):
                copies[file] = original
            else:
                seen = dict.fromkeys(digests.values(), file) | seen
    # A still sensor may repeat itself, but a recording is a copy only if all its sensors are.
    mixed = {kin_of(file) for file in files if file not in copies} if copies else set()
    return {copy: original for copy, original in copies.items() if kin_of(copy) not in mixed}
