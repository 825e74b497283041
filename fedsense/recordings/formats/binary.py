"""The files that Axivity, ActiGraph and GENEActiv sensors write, through actfast."""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from common.arrays import Array
from common.errors import FedsenseError
from fedsense.recordings.files import RecordingFile
from fedsense.recordings.formats.archives import open_bytes
from fedsense.recordings.text import file_chunks

# A .cwa file is a header and sectors that each stand alone, so it is read some thousand sectors at a time.
CWA_HEADER, CWA_SECTOR, SECTORS_AT_ONCE = 1024, 512, 4096
RATE_KEYS = ("sample_rate_hz", "Sample Rate", "Measurement Frequency")


class Samples(NamedTuple):
    """`values` has acceleration in g, and then any rotation in degrees a second."""

    nanoseconds: Array
    values: Array
    rate: float | None
    others: list[str]  # what else the sensor recorded
    damage: list[str]


def read_samples(file: RecordingFile) -> Iterator[Samples]:
    """Yield a file's samples in parts, some of which may have only damage."""
    with tempfile.TemporaryDirectory(prefix="fedsense-") as folder, open_bytes(file) as source:
        part, header = Path(folder, "part"), source.read(CWA_HEADER)
        if header.startswith(b"MD"):
            for number, sectors in enumerate(file_chunks(source, file.name, SECTORS_AT_ONCE * CWA_SECTOR)):
                if sectors:
                    part.write_bytes(header + sectors)
                    yield _samples(part, file.name, number * SECTORS_AT_ONCE)
            return
        if file.member or file.name.lower().endswith(".gz"):
            with part.open("wb") as copy:
                copy.writelines((header, *file_chunks(source, file.name)))
        yield _samples(part if part.exists() else file.path, file.name, None)


def unreadable(name: str, cause: object) -> FedsenseError:
    """Return the error for a file that gives no samples."""
    return FedsenseError(
        f"{name} cannot be read as an Axivity, ActiGraph or GENEActiv file: {str(cause)[:200].rstrip('.')}. "
        "Convert it to CSV with its maker's software, or move it out of the folder."
    )


def _samples(path: Path, name: str, first_sector: int | None) -> Samples:
    import actfast

    try:
        found: Any = actfast.read(str(path), lenient=True)
    except BaseException as error:  # a panic in Rust is no Exception
        if isinstance(error, KeyboardInterrupt | SystemExit | MemoryError):
            raise
        raise unreadable(name, error) from None
    tables = found["timeseries"]
    table = next((each for each in tables.values() if "acceleration" in each), None)
    damage = [
        re.sub(r"^sector (\d+) \(.*?\)", lambda m: f"sector {int(m[1]) + (first_sector or 0)}", text)
        for text in found["warnings"]
    ]
    if table is None or not len(table["datetime"]):
        return Samples(np.empty(0, np.int64), np.empty((0, 3), np.float32), None, [], damage)
    used = [key for key in ("acceleration", "gyroscope") if key in table]
    others = sorted({key for each in tables.values() for key in each} - {"datetime", *used})
    facts = {key: value for group in found["metadata"].values() for key, value in group.items()}
    stated = next(
        (re.match(r"[\d.]+", facts[key].replace(",", ".")) for key in RATE_KEYS if key in facts), None
    )
    times = table["datetime"]
    if first_sector is not None:
        times = _evened(times, len(tables["low_frequency"]["datetime"]))
    return Samples(
        times, np.hstack([table[key] for key in used]), stated and float(stated[0]), others, damage
    )


def _evened(times: Array, sectors: int) -> Array:
    """Stretch each sector to the next one's start. actfast spaces its samples by the rate that was set."""
    if sectors < 3 or len(times) % sectors:
        return times
    starts, size = times[:: len(times) // sectors], len(times) // sectors
    usual = np.median(spans := np.diff(starts))
    spans = np.append(np.where(abs(spans - usual) < 0.25 * usual, spans, usual), usual)
    return np.asarray(starts[:, None] + (spans[:, None] * np.arange(size) / size).astype(np.int64)).ravel()
