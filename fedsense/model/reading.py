"""Reading a recording the way a model's training data was read."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from common.errors import FedsenseError
from common.names import fold, label_key
from common.options import Overrides, given
from common.settings import Settings
from common.store.model_file import StoredModel
from fedsense.config.resolve import parse_settings
from fedsense.model.unit_watch import model_units
from fedsense.model.way_round import turned_back
from fedsense.recordings.files import RecordingFile, by_person
from fedsense.recordings.label_book import mapped
from fedsense.recordings.layout.label_files import named_files, with_label_path
from fedsense.recordings.layout.listing import Listing, find_recordings
from fedsense.recordings.layout.walking import is_folder
from fedsense.recordings.signal import READING_KEYS, Reading, Signal
from fedsense.recordings.study import Location, People, Study, is_named, list_source, taking_part, with_owners

if TYPE_CHECKING:
    import pandas as pd

COLUMN_KEYS = ("time-column", "label-column", "sensor-column")
# Who was held out or left out in training says nothing of other recordings, and nor does where.
TRAININGS_OWN = ("holdout-devices", "exclude-devices", "holdout-fold", "timezone", "placement")
ADJUSTABLE_KEYS = (
    *READING_KEYS,
    "stride",
    "file-pattern",
    "placement",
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
    unfitting = list(TRAININGS_OWN)
    if not (folder and _holds(folder, stored.settings.label_file)):
        unfitting.append("label-file")
    if not isinstance(source, str | PathLike):
        unfitting += _unfitting_keys(source, stored.settings)
    fitting = replace(stored, settings=stored.settings.replace(**dict.fromkeys(unfitting)))
    settings = reading_settings(fitting, with_label_path(overrides, folder))
    if path and path == folder:
        known = () if "file-pattern" in overrides else stored.labels
        listed, settings = _listed(path, settings, known, takes_any_layout=takes_any_layout)
        listed = with_owners(listed, settings)
    else:
        listed = list_source(source, settings)
    files = [replace(file, is_assumed=False) for file in listed.files] if takes_any_layout else listed.files
    people = taking_part(by_person(files), settings)[0]
    if settings.holdout_devices:
        people = {person: own for person, own in people.items() if is_named(person, settings.holdout_devices)}
    return ModelStudy(people, listed, settings, stored)


def plain_study(source: "Location | pd.DataFrame", overrides: Overrides) -> Study:
    """Return the participants of a folder, a file or a DataFrame, to be read as they are."""
    path = Path(source).expanduser().absolute() if isinstance(source, str | PathLike) else None
    overrides = with_label_path(given(overrides), path and (path if is_folder(path) else path.parent))
    parse_settings(overrides)
    idle = [key for key in overrides if key not in ADJUSTABLE_KEYS]
    if idle:
        raise FedsenseError(f"{idle[0]} is no setting of reading. You can set: {', '.join(ADJUSTABLE_KEYS)}.")
    settings = Settings.parse(overrides)
    listed = list_source(source, settings)
    return Study(taking_part(by_person(listed.files), settings)[0], listed, settings, Reading())


def study_of(stored: StoredModel | None, listed: Listing, overrides: Overrides) -> Study:
    """Return a study that has been listed already."""
    if stored is None:
        return Study(by_person(listed.files), listed, Settings.parse(overrides), Reading())
    fitting = replace(stored, settings=stored.settings.replace(**dict.fromkeys(TRAININGS_OWN)))
    return ModelStudy(by_person(listed.files), listed, reading_settings(fitting, overrides), stored)


class ModelStudy(Study):
    """Gives signals as a model needs them, and the right way round."""

    def __init__(self, people: People, listed: Listing, settings: Settings, stored: StoredModel) -> None:
        super().__init__(people, listed, settings, Reading(stored.federation.layout.sample_rate))
        self._stored = stored

    def signal_of(self, files: Sequence[RecordingFile], *, needs_labels: bool) -> Signal:
        return turned_back(super().signal_of(files, needs_labels=needs_labels), self._stored)


def _holds(folder: Path, table: str | None) -> bool:
    if not table or fold(table) == "none":
        return True
    names = [path.relative_to(folder).as_posix() for path in folder.rglob("*")]
    return bool(named_files(folder, names, table, may_lack=True))


def _unfitting_keys(frame: "pd.DataFrame", settings: Settings) -> list[str]:
    """Return the keys that described the training files' columns, and do not describe a DataFrame's."""
    columns = [fold(str(name)) for name in getattr(frame, "columns", ())]
    if [name for name in columns if name != "participant"][:3] == [
        "device",
        "recording",
        "time",
    ]:  # as `fedsense.read` gave it
        return [*COLUMN_KEYS, "time-unit"]
    keys = [key for key in COLUMN_KEYS if fold(str(settings.flat()[key])) not in (*columns, "auto", "none")]
    return keys + ["time-unit"] * ("time-column" in keys)


def _listed(
    folder: Path, settings: Settings, labels: Sequence[str], *, takes_any_layout: bool
) -> tuple[Listing, Settings]:
    """List a folder. A model with some `labels` has given the pattern, which is used only where it fits.

    The folder may lie below the one that the pattern was written for, or be laid out as by default.
    """
    pattern = settings.file_pattern
    if pattern and labels:
        known = set(map(label_key, labels))
        for end in (pattern.split("/", depth)[-1] for depth in range(pattern.count("/") + 1)):
            if end == pattern or (
                re.search(r"\{(device|participant|label|sensor)\}", end) and "**/" not in end
            ):
                with suppress(FedsenseError):
                    listed = find_recordings(folder, settings.replace(file_pattern=end))
                    names = {mapped(file.label, settings.label_map) for file in listed.files if file.label}
                    has_labels = not names or any(label_key(name or "") in known for name in names)
                    if len(listed.passed_over) < len(listed.files) and (has_labels or end == pattern):
                        return listed, settings
        settings = settings.replace(file_pattern=None)
    try:
        listed = find_recordings(folder, settings)
        if not (takes_any_layout and (listed.passed_over or listed.problems) and not settings.file_pattern):
            return listed, settings
    except FedsenseError:
        if settings.file_pattern or not takes_any_layout:
            raise
    return find_recordings(folder, settings, is_part=True), settings
