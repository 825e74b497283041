"""Finding the files that may hold labels as ranges, and the devices that they belong to."""

import os
import re
from pathlib import Path

from common.errors import FedsenseError
from common.names import fold, id_key
from common.options import Overrides
from fedsense.recordings.files import RecordingFile
from fedsense.recordings.layout.patterns import fields_of


def with_label_path(overrides: Overrides, folder: Path | None) -> Overrides:
    """Look for `label-file` from `folder`, then from here. Unless it lies within, make it absolute."""
    name = str(overrides.get("label-file") or "")
    places = (folder / name, Path(name)) if folder and name else ()
    found = next((path for path in places if path.is_file()), None)
    if folder is None or found is None:
        return overrides
    path = Path(os.path.normpath(found.absolute()))
    return {**overrides, "label-file": path.relative_to(folder) if path.is_relative_to(folder) else path}


def named_files(folder: Path, names: list[str], setting: str | None, *, may_lack: bool = False) -> list[str]:
    """Return the files that `label-file` names: by their path, or by a pattern for the end of it."""
    if setting is None or fold(setting) == "none":
        return []
    path, root = Path(setting).expanduser(), folder.absolute()
    if path.is_absolute() and path.is_file():
        return [(path.relative_to(root) if path.is_relative_to(root) else path).as_posix()]
    found = [name for name in names if fields_of(f"**/{setting}", name, ()) is not None]
    if not (found or may_lack):
        raise FedsenseError(f"label-file '{setting}' is not in {folder}.")
    return found


def subjects_of(files: list[RecordingFile]) -> set[str]:
    """Return what tables of labels for these files could be named after."""
    return {id_key(name) for file in files for name in (file.stem, file.person.name, file.recording) if name}


def label_tables(
    folder: Path,
    own: list[RecordingFile],
    named: list[str],
    likely: list[str],
    members: dict[str, str | None],
) -> list[RecordingFile]:
    """Return the tables that lie above or beside a device's files, or outside the folder."""
    tables = [
        RecordingFile.below(folder, name, members.get(name), **own[0].person._asdict(), role=role)
        for role, names in (("labels", named), ("candidate", likely))
        for name in names
    ]
    return [table for table in tables if any(file.name.startswith(reach_of(table)) for file in own)]


def reach_of(table: RecordingFile) -> str:
    """Return the folder whose recordings a table of labels may speak of."""
    if Path(table.name).is_absolute():
        return ""
    folder = (
        re.sub(r"[^/]*/$", "", table.folder) if table.format == "workbook" and table.member else table.folder
    )
    return re.sub(r"(^|/)(labels|annotations)/$", r"\1", folder, flags=re.IGNORECASE)
