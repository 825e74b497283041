"""Reading and scoring from Python."""

from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from common.errors import FedsenseError
from common.options import given
from common.settings import Settings
from fedsense.config.resolve import parse_settings
from fedsense.model import evaluating
from fedsense.model.labelled import LabelledFolder
from fedsense.model.model import Model, load_model
from fedsense.model.predicting import noting_warnings
from fedsense.recordings.frame_files import as_folder
from fedsense.recordings.frames import read_recordings
from fedsense.recordings.layout.label_files import with_label_path

Location = str | PathLike[str]


def read(path: Location, **settings: Any) -> pd.DataFrame:
    """Return a file's or a folder's signal, mended, joined and resampled, before it is cut into windows.

    The columns are `device`, `recording`, `time`, `label` and one for each channel. `time` is in seconds on
    the recording's own clock, since 1970 if that gives dates. `attrs["sample_rate"]` is the rate. `settings`
    are those of a run, with underscores. What was left out or mended gives a `UserWarning`.
    """
    place = Path(path).expanduser().absolute()
    if not place.exists():
        raise FedsenseError(f"Cannot read {path}: No such file or directory.")
    parse_settings(settings)
    chosen = with_label_path(given(settings), place if place.is_dir() else place.parent)
    return read_recordings(place, Settings.parse(chosen))


def evaluate(
    model: Model | Location, source: Location | pd.DataFrame, *, smooth: float = 0, **settings: Any
) -> dict[str, Any]:
    """Score a model on labelled recordings, and return what `fedsense evaluate --json` prints.

    `source` is a folder, a file or a DataFrame. `settings` say how to read it, where that differs from the
    training data. Each of the result's `warnings` is a `UserWarning` too.
    """
    loaded = model if isinstance(model, Model) else load_model(model)
    with as_folder(source) as path, noting_warnings() as said:
        recordings = LabelledFolder(loaded._stored, path, settings)
        found = evaluating.evaluate(loaded.judge, loaded._stored, recordings, smooth)
    return found | {"warnings": said}
