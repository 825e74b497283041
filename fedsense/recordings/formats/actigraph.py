"""ActiGraph's .gt3x, as github.com/actigraph/GT3X-File-Format describes it: a zip archive with a log.

Each record of the log is 0x1E, its type, its second, its size, its content and a checksum.
"""

import io
import itertools
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator
from copy import copy
from typing import IO, NamedTuple

import numpy as np

from common.arrays import Array
from common.limits import MAX_FILE_BYTES
from fedsense.recordings.formats.samples import (
    DecodedSamples,
    Header,
    offset_in,
    placement_in,
    twelve_bit_values,
    unreadable,
)

SEPARATOR = 0x1E
RECORD_HEAD = struct.Struct("<BBIH")
LONGEST_RECORD = RECORD_HEAD.size + 2**16
PACKED_YXZ, EVENT, PLAIN_XYZ, PACKED_XYZ = 0, 3, 26, 27
GOES_IDLE, WAKES = b"\x08", b"\x09"
DAMAGED = -1  # as a record's type
OTHERS = {2: "battery_voltage", 5: "lux", 13: "capsense", 25: "imu"}
CHUNK_BYTES, SECONDS_AT_ONCE = 2**21, 2048
DAY = 86_400
# Idle time takes no room in the file, so these bound what a small one can stand for.
LONGEST_IDLE, MOST_IDLE = 14 * DAY, 45 * DAY


class Record(NamedTuple):
    kind: int
    second: int
    content: bytes = b""


def _chunks(log: IO[bytes]) -> Iterator[bytes | None]:
    """End in None if the archive breaks off."""
    try:
        yield from iter(lambda: log.read(CHUNK_BYTES), b"")
    except (zlib.error, zipfile.BadZipFile, EOFError, OSError):
        yield None


def _records(log: IO[bytes]) -> Iterator[Record]:
    """Yield the sound records, and a DAMAGED one for each run of other bytes. Zeros between them are none."""
    data = b""
    last_second = 0
    is_lost = False
    for chunk in itertools.chain(_chunks(log), [b""]):
        if chunk is None:
            yield Record(DAMAGED, last_second, b"all")
            continue
        data += chunk
        parities = np.bitwise_xor.accumulate(np.frombuffer(b"\0" + data, np.uint8)).tobytes()
        at = 0
        until = len(data) - LONGEST_RECORD if chunk else len(data)
        while at < until:
            if data[at] == SEPARATOR and at + RECORD_HEAD.size < len(data):
                _, kind, second, size = RECORD_HEAD.unpack_from(data, at)
                end = at + RECORD_HEAD.size + size + 1
                # One byte of checksum is right by chance too often to find the way back alone.
                is_likely = not (is_lost and last_second) or abs(second - last_second) < MOST_IDLE
                if end <= len(data) and parities[at] ^ parities[end] == 0xFF and is_likely:
                    yield Record(kind, second, data[at + RECORD_HEAD.size : end - 1])
                    last_second = second
                    is_lost = False
                    at = end
                    continue
            following = data.find(SEPARATOR, at + 1) % (len(data) + 1)
            if not is_lost and data[at:following].strip(b"\0"):
                is_lost = True
                yield Record(DAMAGED, last_second)
            at = following
        data = data[at:]


def _counts(kind: int, contents: list[bytes]) -> Array:
    """Return (records, samples, 3) for records of one type and size."""
    table = np.frombuffer(b"".join(contents), np.uint8).reshape(len(contents), -1)
    if kind == PLAIN_XYZ:
        return table[:, : table.shape[1] // 6 * 6].copy().view("<i2").reshape(len(table), -1, 3)
    values = twelve_bit_values(np.pad(table, ((0, 0), (0, -table.shape[1] % 3))))
    values = values[:, : 2 * table.shape[1] // 9 * 3].reshape(len(table), -1, 3)
    return values[:, :, [1, 0, 2]] if kind == PACKED_YXZ else values


class RecordLog:
    """Turns records into samples. While the sensor idles it lies still, so its last sample holds."""

    def __init__(self, rate: int, scale: float) -> None:
        self._rate = rate
        self._scale = np.float32(scale)
        self._waiting: list[Record] = []
        self._last: Record | None = None
        self._is_idle = False
        self._woke_at: int | None = None
        self._idle_seconds = 0

    def samples(self, records: Iterator[Record]) -> Iterator[DecodedSamples]:
        second = 0
        for record in records:
            kind, second, content = record
            # One of a single byte marks a USB plug.
            if kind in (PACKED_YXZ, PLAIN_XYZ, PACKED_XYZ) and len(content) >= 6:
                yield from self._take(record)
            elif kind == EVENT and content == GOES_IDLE:
                self._is_idle = True
                self._woke_at = None
            elif kind == EVENT and content == WAKES and self._is_idle:
                self._woke_at = second
            elif kind == DAMAGED:
                what = "the rest of its archive" if content else "a record"
                yield DecodedSamples(damage=(f"{what} after {np.datetime64(second, 's')} is damaged",))
        yield from self._idle_until(second)
        yield from self._flush()

    def _take(self, record: Record) -> Iterator[DecodedSamples]:
        if len(record.content) > (6 if record.kind == PLAIN_XYZ else 4.5) * self._rate + 1:
            yield DecodedSamples(
                damage=(f"the record of {np.datetime64(record.second, 's')} has too many samples",)
            )
            return
        yield from self._idle_until(record.second)
        last = self._last
        is_alike = last and (last.kind, len(last.content)) == (record.kind, len(record.content))
        if not is_alike or len(self._waiting) == SECONDS_AT_ONCE:
            yield from self._flush()
        self._waiting.append(record)
        self._last = record

    def _flush(self) -> Iterator[DecodedSamples]:
        if self._waiting:
            kinds, seconds, contents = zip(*self._waiting, strict=True)
            self._waiting = []
            yield self._timed(np.array(seconds), _counts(kinds[0], list(contents)))

    def _idle_until(self, second: int) -> Iterator[DecodedSamples]:
        last = self._last
        was_idle = self._is_idle
        end = min(second, self._woke_at or second)
        self._is_idle = False
        self._woke_at = None
        if not (was_idle and last and end > last.second + 1):
            return
        yield from self._flush()
        if end - last.second > min(LONGEST_IDLE, MOST_IDLE - self._idle_seconds):
            yield DecodedSamples(
                damage=(f"from {np.datetime64(last.second, 's')} it idles for longer than the limit",)
            )
            return
        self._idle_seconds += end - last.second
        held = _counts(last.kind, [last.content])[0, -1]
        for first in range(last.second + 1, end, SECONDS_AT_ONCE):
            seconds = np.arange(first, min(first + SECONDS_AT_ONCE, end))
            yield self._timed(seconds, np.broadcast_to(held, (len(seconds), self._rate, 3)))

    def _timed(self, seconds: Array, counts: Array) -> DecodedSamples:
        times = 10**9 * seconds[:, None] + np.rint(np.arange(counts.shape[1]) * 1e9 / self._rate).astype(
            np.int64
        )
        return DecodedSamples(times.ravel(), counts.reshape(-1, 3) / self._scale, self._rate)


def _small_file(archive: zipfile.ZipFile, name: str) -> str:
    if name not in archive.namelist():
        return ""
    with archive.open(name) as file:
        return file.read(2**16).decode("latin-1")


def actigraph_samples(source: io.BufferedIOBase, name: str) -> Iterator[DecodedSamples]:
    try:
        archive = zipfile.ZipFile(source)
        info = dict(re.findall(r"([A-Za-z][\w ]*): *([^\r\n]*)", _small_file(archive, "info.txt")))
        is_raw = re.search(r'"isCalibrated"\s*:\s*false', _small_file(archive, "calibration.json"))
        if "log.bin" not in archive.namelist() or is_raw:
            raise ValueError(
                "its samples are not calibrated" if is_raw else "it is of the older kind, with no log.bin"
            )
        serial = info.get("Serial Number", "")
        usual_scale = "341" if serial.startswith(("NEO", "CLE", "MRA")) else "256"
        scale = float(info.get("Acceleration Scale", usual_scale).replace(",", "."))
        rate = int(info.get("Sample Rate", 0))
        entry = copy(archive.getinfo("log.bin"))
        if not (1 <= rate <= 1024 and 1 <= scale <= 2**15 and entry.file_size <= MAX_FILE_BYTES):
            raise ValueError("its rate, its scale or its size is impossible")
        del entry.CRC  # each record has a checksum, so one bad byte need not cost the file
        log = archive.open(entry)
    except (
        zipfile.BadZipFile,
        zlib.error,
        ValueError,
        OSError,
        EOFError,
        RuntimeError,
        struct.error,
    ) as error:
        raise unreadable(name, error) from None
    header = Header(serial or None, offset_in(info.get("TimeZone")), placement_in(info.get("Limb")), True)
    others: set[str] = set()

    def noted(record: Record) -> Record:
        if record.kind in OTHERS:
            others.add(OTHERS[record.kind])
        return record

    with log:
        for samples in RecordLog(rate, scale).samples(map(noted, _records(log))):
            yield samples._replace(header=header, others=tuple(sorted(others)))
