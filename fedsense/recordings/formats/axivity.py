"""Axivity's .cwa, through actfast. Its sectors each stand alone, so it is read some thousand at a time."""

import io
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from common.arrays import Array
from fedsense.recordings.formats.samples import DecodedSamples, Header, placement_in, unreadable
from fedsense.recordings.text import file_chunks

HEADER_BYTES, SECTOR_BYTES, SECTORS_AT_ONCE = 1024, 512, 4096


def axivity_samples(head: bytes, source: io.BufferedIOBase, name: str) -> Iterator[DecodedSamples]:
    with tempfile.TemporaryDirectory(prefix="fedsense-") as folder:
        part = Path(folder, "part")
        for number, sectors in enumerate(file_chunks(source, name, SECTORS_AT_ONCE * SECTOR_BYTES)):
            if sectors:
                part.write_bytes(head + sectors)
                yield _samples(part, name, number * SECTORS_AT_ONCE)


def _samples(path: Path, name: str, first_sector: int) -> DecodedSamples:
    import actfast

    try:
        found: Any = actfast.read(str(path), lenient=True)
    except BaseException as error:  # a panic in Rust is no Exception
        if isinstance(error, KeyboardInterrupt | SystemExit | MemoryError):
            raise
        raise unreadable(name, error) from None
    tables = found["timeseries"]
    table = next((each for each in tables.values() if "acceleration" in each), None)
    damage = tuple(
        re.sub(r"^sector (\d+) \(.*?\)", lambda m: f"sector {int(m[1]) + first_sector}", text)
        for text in found["warnings"]
    )
    if table is None or not len(table["datetime"]):
        return DecodedSamples(damage=damage)
    used = [key for key in ("acceleration", "gyroscope") if key in table]
    facts = {key: value for group in found["metadata"].values() for key, value in group.items()}
    position = re.search(r"_p=([^&]*)", facts.get("annotation", ""))
    return DecodedSamples(
        _evened(table["datetime"], len(tables["low_frequency"]["datetime"])),
        np.hstack([table[key] for key in used]),
        float(facts["sample_rate_hz"]),
        Header(facts.get("device_id"), None, placement_in(position and position[1]), is_set_once=True),
        tuple(sorted({key for each in tables.values() for key in each} - {"datetime", *used})),
        damage,
    )


def _evened(times: Array, sectors: int) -> Array:
    """Stretch each sector to the next one's start. actfast spaces its samples by the rate that was set."""
    if sectors < 3 or len(times) % sectors:
        return times
    starts, size = times[:: len(times) // sectors], len(times) // sectors
    usual = np.median(spans := np.diff(starts))
    spans = np.append(np.where(abs(spans - usual) < 0.25 * usual, spans, usual), usual)
    return np.asarray(starts[:, None] + (spans[:, None] * np.arange(size) / size).astype(np.int64)).ravel()
