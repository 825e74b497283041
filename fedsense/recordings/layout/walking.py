"""The names below a folder. A zip archive, and a workbook with several sheets, count as folders."""

import os
import re
from contextlib import suppress
from pathlib import Path

from common import limits
from common.errors import FedsenseError
from common.names import natural_key
from fedsense.recordings.files import format_of
from fedsense.recordings.formats.archives import archive_members
from fedsense.recordings.formats.workbooks import sheet_names

NOT_RECORDINGS = (".", "~$", "__macosx", "readme", "license")


def members_of(path: Path) -> list[str]:
    """Return what a file holds. One that is damaged holds nothing, and reading it says why."""
    kind = format_of(path.name) if path.suffix.lower() != ".gz" else None
    with suppress(FedsenseError):
        if kind == "workbook":
            return sheet_names(path, path.name)
        if kind == "archive":
            return [
                member
                for member in archive_members(path, path.name)
                if not any(
                    part.lower().startswith(NOT_RECORDINGS)
                    for part in re.split(r"[/\\]", member.removeprefix("./"))
                )
            ]
    return []


def is_folder(path: Path) -> bool:
    """Return whether a path holds several files."""
    return path.is_dir() or bool(members_of(path))


def walk(folder: Path) -> dict[str, str | None]:
    """Return each name in order, with its member if it lies in a file."""
    names: dict[str, str | None] = {each.replace("\\", "/"): each for each in members_of(folder)}
    if not (names or folder.is_dir()):
        if format_of(folder.name) == "archive":
            archive_members(folder, str(folder))
        raise FedsenseError(f"data-dir {folder} is not a folder of recordings.")
    count = 0
    for root, folders, files in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.lower().startswith(NOT_RECORDINGS)]
        count += len(folders)
        for path in (Path(root, name) for name in files if not name.lower().startswith(NOT_RECORDINGS)):
            name = path.relative_to(folder).as_posix()
            inner: dict[str, str | None] = {
                f"{name}/" + each.replace("\\", "/"): each for each in members_of(path)
            }
            names.update(inner or {name: None})
            if count + len(names) > limits.MAX_FILES:
                break
        if count + len(names) > limits.MAX_FILES:
            raise FedsenseError(f"{folder} holds over {limits.MAX_FILES:,} files, the limit.")
    return {name: names[name] for name in sorted(names, key=natural_key)}
