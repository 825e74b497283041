"""Reading a recording the way a model's training data was read."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from common.errors import FedsenseError
from common.names import fold
from common.options import Overrides, given
from common.settings import Settings
from common.store.model_file import StoredModel
from fedsense.config.resolve import parse_settings
from fedsense.model.unit_watch import model_units
from fedsense.recordings.files import by_device
from fedsense.recordings.layout.label_files import named_files, with_label_path
from fedsense.recordings.layout.listing import Listing, find_recordings
from fedsense.recordings.layout.walking import is_folder
from fedsense.recordings.signal import READING_KEYS, Reading
from fedsense.recordings.study import Location, Study, list_source, taking_part

if TYPE_CHECKING:
    import pandas as pd

COLUMN_KEYS = ("time-column", "label-column", "sensor-column")
ADJUSTABLE_KEYS = (
    *READING_KEYS,
    "stride",
    "file-pattern",
    "holdout-devices",
    "exclude-devices",
    "holdout-fraction",
    "cache-dir",
)


def reading_settings(stored: StoredModel, overrides: Overrides) -> Settings:
    """Return the model's settings for reading recordings, with the user's changes."""
    layout = stored.federation.layout
    if layout.kind != "windows":
        raise FedsenseError(
            f"This model takes {layout.kind}, not sensor windows, so it cannot read a recording. "
            "In Python, use load_model(path).predict(array)."
        )
    parse_settings(overrides)
    if fixed := [key for key in given(overrides) if key not in ADJUSTABLE_KEYS]:
        raise FedsenseError(f"{fixed[0]} is fixed by the model. You can set: {', '.join(ADJUSTABLE_KEYS)}.")
    own: dict[str, object] = {
        "channels": layout.channels,
        "window": layout.shape[1],
        "sample-rate": layout.sample_rate,
        "units": model_units(stored),
        **dict.fromkeys(("dp-epsilon", "dp-unit")),  # slots are for training alone
    }
    settings = Settings.parse({**stored.settings.flat(), **own, **given(overrides)})
    if len(settings.channels) != len(layout.channels):
        raise FedsenseError(f"channels must name a column for each of: {', '.join(layout.channels)}.")
    return settings


def open_study(
    stored: StoredModel,
    source: "Location | pd.DataFrame",
    overrides: Overrides,
    *,
    takes_any_layout: bool = False,
) -> Study:
    """Return the participants of a folder, a file or a DataFrame, to be read as a model needs them.

    With `takes_any_layout`, nothing depends on whose a recording is, and each that can be read counts.
    """
    overrides = given(overrides)
    path = Path(source).expanduser().absolute() if isinstance(source, str | PathLike) else None
    folder = path and (path if is_folder(path) else path.parent)
    # Who was held out or left out in training says nothing of these recordings.
    unfitting = ["holdout-devices", "exclude-devices", "holdout-fold"]
    if not (folder and _holds(folder, stored.settings.label_file)):
        unfitting.append("label-file")
    if not isinstance(source, str | PathLike):
        unfitting += _unfitting_keys(source, stored.settings)
    fitting = replace(stored, settings=stored.settings.replace(**dict.fromkeys(unfitting)))
    settings = reading_settings(fitting, with_label_path(overrides, folder))
    if path and path == folder:
        listed = _listed(
            path, settings, is_strict="file-pattern" in overrides, takes_any_layout=takes_any_layout
        )
    else:
        listed = list_source(source, settings)
    devices = taking_part(by_device(listed.files), settings)[0]
    chosen = set(map(fold, settings.holdout_devices or devices))
    devices = {device: files for device, files in devices.items() if fold(device) in chosen}
    reading = Reading(stored.federation.layout.sample_rate)
    return Study(devices, [*listed.problems, *listed.remarks], settings, reading)


def _holds(folder: Path, table: str | None) -> bool:
    if not table or fold(table) == "none":
        return True
    names = [path.relative_to(folder).as_posix() for path in folder.rglob("*")]
    return bool(named_files(folder, names, table, may_lack=True))


def _unfitting_keys(frame: "pd.DataFrame", settings: Settings) -> list[str]:
    """Return the keys that described the training files' columns, and do not describe a DataFrame's."""
    columns = [fold(str(name)) for name in getattr(frame, "columns", ())]
    if columns[:3] == ["device", "recording", "time"]:  # as `fedsense.read` gave it
        return [*COLUMN_KEYS, "time-unit"]
    keys = [key for key in COLUMN_KEYS if fold(str(settings.flat()[key])) not in (*columns, "auto", "none")]
    return keys + ["time-unit"] * ("time-column" in keys)


def _listed(folder: Path, settings: Settings, *, is_strict: bool, takes_any_layout: bool) -> Listing:
    """List a folder as training would or, if the model's pattern does not fit, as a part of such a folder."""
    try:
        listed = find_recordings(folder, settings)
        if not (takes_any_layout and (listed.passed_over or listed.problems) and not is_strict):
            return listed
    except FedsenseError:
        if not takes_any_layout and (is_strict or not settings.file_pattern):
            raise
    return find_recordings(folder, settings, is_part=True)
