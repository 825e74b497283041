"""GENEActiv's .bin: a header, and pages of 300 samples in hexadecimal, each with its own time."""

import itertools
import re
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

import numpy as np

from common.arrays import Array
from fedsense.recordings.formats.samples import (
    DecodedSamples,
    Header,
    offset_in,
    placement_in,
    twelve_bit_values,
    unreadable,
)

PAGE = b"Recorded Data"
PAGE_TIME = re.compile(rb"Page Time:(\d{4})-(\d+)-(\d+) (\d+):(\d+):(\d+)[:.,](\d{1,3})")
PAGE_RATE = re.compile(rb"Measurement Frequency:(\d+(?:[.,]\d+)?)[^\n]*\n")
SAMPLE_BYTES, PAGE_SAMPLES = 6, 300
MOST_PAGE_BYTES = 2**20
OTHERS = ("battery_voltage", "button_state", "light", "temperature")


def _stated(head: bytes, key: str) -> str | None:
    """Notes are typed by hand, and may look like a key. The sensor's own comes last."""
    found = re.findall(rb"^" + key.encode() + rb":([^\r\n]*)", head, re.MULTILINE)
    return found[-1].decode("latin-1").strip(" \0") if found else None


def _page(text: bytes) -> tuple[int, float, bytes]:
    """Return a page's start in nanoseconds, its rate and its samples, or raise ValueError."""
    time = PAGE_TIME.search(text)
    stated = PAGE_RATE.search(text)
    if not (time and stated):
        raise ValueError
    year, month, day, hour, minute, second, milliseconds = map(int, time.groups())
    since = datetime(year, month, day, hour, minute, second, 1000 * milliseconds) - datetime(1970, 1, 1)
    rate = float(stated[1].replace(b",", b"."))
    digits = text[stated.end() :].strip(b"\r\n \0")
    if not (1 <= rate <= 10_000 and 1970 <= year < 2200 and len(digits) <= 2 * SAMPLE_BYTES * PAGE_SAMPLES):
        raise ValueError
    whole = digits[: len(digits) - len(digits) % (2 * SAMPLE_BYTES)]
    samples = bytes.fromhex(whole.decode("ascii"))
    if 2 * len(samples) != len(whole):
        raise ValueError
    return since // timedelta(microseconds=1) * 1000, rate, samples


def geneactiv_samples(chunks: Iterable[bytes], name: str) -> Iterator[DecodedSamples]:
    """Yield the pages of each chunk. One that cannot be read is a gap."""
    chunks = iter(chunks)
    first = next(chunks)
    start = re.search(PAGE + rb"\s+Device Unique", first)
    head = first[: start.start()] if start else first
    try:
        gains, offsets = (
            np.array([float(_stated(head, f"{axis} {key}") or "") for axis in "xyz"])
            for key in ("gain", "offset")
        )
    except ValueError:
        raise unreadable(name, "its header has no calibration") from None
    if not ((gains > 100) & (gains < 1e6) & (abs(offsets) < 1e6)).all():
        raise unreadable(name, "its header's calibration is damaged")
    header = Header(
        _stated(head, "Device Unique Serial Code"),
        offset_in(_stated(head, "Time Zone")),
        placement_in(_stated(head, "Device Location Code")),
        is_set_once=True,
    )
    rest = first[len(head) + len(PAGE) :]
    count = 0
    for chunk in itertools.chain([b""], chunks, [PAGE]):
        *texts, rest = (rest + chunk).split(PAGE)
        rest = rest[:MOST_PAGE_BYTES]
        pages = []
        damage = []
        for number, text in enumerate(texts, count):
            try:
                page = _page(text)
                # Only the last may be short. In another, lost digits would shift the axes.
                if len(page[2]) < SAMPLE_BYTES * PAGE_SAMPLES and chunk != PAGE:
                    raise ValueError
                pages.append(page)
            except ValueError:
                damage.append(f"page {number} is damaged")
        count += len(texts)
        found = _samples(pages, gains, offsets) if pages else DecodedSamples()
        yield found._replace(header=header, others=OTHERS, damage=tuple(damage))


def _samples(pages: list[tuple[int, float, bytes]], gains: Array, offsets: Array) -> DecodedSamples:
    starts, rates, contents = zip(*pages, strict=True)
    packed = np.frombuffer(b"".join(contents), np.uint8).reshape(-1, SAMPLE_BYTES)
    values = twelve_bit_values(packed)[:, :3] * (100 / gains).astype(np.float32)
    values -= (offsets / gains).astype(np.float32)
    times = np.c_[list(starts)] + (np.arange(PAGE_SAMPLES) * (1e9 / np.c_[list(rates)])).astype(np.int64)
    return DecodedSamples(times.ravel()[: len(values)], values, float(np.median(rates)))
