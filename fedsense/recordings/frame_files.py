"""A user's DataFrame as a folder of recordings, so that every engine reads it as it reads files."""

import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from common.errors import FedsenseError
from common.names import fold
from common.store import tensor_file
from fedsense.recordings.files import FRAME_INDEX, FRAME_SUFFIX

KIND = "DataFrame"
OWNERS = ("device", "recording")


def write_frames(frame: pd.DataFrame, folder: Path) -> None:
    """Write a file for each device's each recording, and their index.

    A frame without those columns is one.
    """
    if not isinstance(frame, pd.DataFrame) or frame.empty:
        raise FedsenseError("data must be a DataFrame with rows, such as fedsense.read returns.")
    owners = {fold(str(name)): name for name in frame.columns if fold(str(name)) in OWNERS}
    keys = [frame[owners[key]] if key in owners else pd.Series("data", frame.index) for key in OWNERS]
    for key, values in zip(OWNERS, keys, strict=True):
        if values.isna().any():
            raise FedsenseError(f"The DataFrame's column '{key}' has empty cells. Every row needs its {key}.")
    index, rate = {}, frame.attrs.get("sample_rate")
    groups = frame.drop(columns=list(owners.values())).groupby([key.to_numpy() for key in keys], sort=False)
    for number, ((device, recording), rows) in enumerate(groups, 1):
        # The name is for messages. Only its plain characters reach the file system.
        name = f"{number} {re.sub(r'[^A-Za-z0-9.-]+', '-', str(recording))[-80:]}{FRAME_SUFFIX}"
        _write(rows, folder / name, rate)
        index[name] = {"device": str(device).strip(), "recording": str(recording)}
    (folder / FRAME_INDEX).write_text(json.dumps(index))


def _write(rows: pd.DataFrame, path: Path, rate: float | None) -> None:
    if rows.index.dtype.kind in "Mm" or (rows.index.name and rows.index.name not in rows.columns):
        rows = rows.rename_axis(str(rows.index.name or "time")).reset_index()
    arrays, words = {}, {}
    for place, (_, cells) in enumerate(rows.items()):
        if cells.dtype.kind == "m":
            cells = cells.dt.total_seconds()
        if cells.dtype.kind == "M":
            arrays[f"date {place}"] = (
                pd.to_datetime(cells, utc=True).to_numpy("datetime64[ns]").view(np.int64)
            )
        elif cells.dtype.kind in "fiub":
            arrays[f"number {place}"] = (
                cells.to_numpy(np.float64, na_value=np.nan) if cells.hasnans else np.asarray(cells)
            )
        else:
            arrays[f"word {place}"], spellings = pd.factorize(cells)
            words[str(place)] = [str(each) for each in spellings]
    tensor_file.save(
        path, KIND, arrays, {"names": [str(n) for n in rows.columns], "words": words, "rate": rate}
    )


def read_frame(path: Path) -> pd.DataFrame:
    """Undo `_write`."""
    arrays, document = tensor_file.load(path, KIND)
    columns = {}
    for key, values in arrays.items():
        kind, place = key.split()
        if kind == "word":
            values = np.array([*document["words"][place], None], object)[values]
        columns[int(place)] = values.view("datetime64[ns]") if kind == "date" else values
    frame = pd.DataFrame(dict(sorted(columns.items()))).set_axis(document["names"], axis=1)
    frame.attrs["sample_rate"] = document["rate"]
    return frame


@contextmanager
def as_folder(source: str | PathLike[str] | pd.DataFrame) -> Iterator[Path]:
    """Yield a path as it is, or a temporary folder that holds a DataFrame."""
    if isinstance(source, str | PathLike):
        yield Path(source)
        return
    with tempfile.TemporaryDirectory(prefix="fedsense-") as folder:
        write_frames(source, Path(folder))
        yield Path(folder)
