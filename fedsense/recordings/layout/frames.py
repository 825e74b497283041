"""A user's DataFrame as recordings."""

from collections import Counter
from pathlib import Path

import pandas as pd

from common.arrays import digest
from common.errors import FedsenseError
from common.names import fold
from fedsense.recordings.files import Person, RecordingFile

# The columns that say whose each row is, and their values in a frame without them.
OWNERS = {"device": "data", "participant": "", "recording": "The DataFrame"}


def frame_recordings(frame: pd.DataFrame) -> list[RecordingFile]:
    """Return each person's each recording."""
    if not isinstance(frame, pd.DataFrame) or frame.empty:
        raise FedsenseError("data must be a DataFrame with rows, such as fedsense.read returns.")
    columns = {fold(str(name)): name for name in frame.columns if fold(str(name)) in OWNERS}
    keys = [frame[columns[key]] if key in columns else pd.Series(OWNERS[key], frame.index) for key in OWNERS]
    for key, values in zip(OWNERS, keys, strict=True):
        if values.isna().any():
            raise FedsenseError(f"The DataFrame's column '{key}' has empty cells. Every row needs its {key}.")
    groups = frame.drop(columns=list(columns.values())).groupby([key.to_numpy() for key in keys], sort=False)
    uses = Counter(str(owners[-1]) for owners, _ in groups)
    files = []
    for owners, rows in groups:
        device, participant, recording = (str(each).strip() for each in owners)
        person = Person(device, participant if participant not in ("", device) else None)
        name = f"{person}/{recording}" if uses[recording] > 1 else recording
        files.append(
            RecordingFile(
                Path(name),
                name,
                device,
                participant=person.participant,
                recording=recording,
                digest=_digest(rows),
                frame=rows,
            )
        )
    return files


def _digest(rows: pd.DataFrame) -> str:
    is_a_column = rows.index.dtype.kind in "Mm" or rows.index.name is not None
    hashes = pd.util.hash_pandas_object(rows, index=is_a_column, categorize=False).to_numpy()
    form = [rows.index.name, rows.index.dtype, *rows.columns, *rows.dtypes]
    return digest(hashes, list(map(str, form)), rows.attrs.get("sample_rate"))
