"""Finding the recordings in a folder, and reading a device and a label from their paths."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from common import limits
from common.errors import FedsenseError
from common.names import fold, listing, natural_key

SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".parquet")
NOT_RECORDINGS = (".", "~$", "__macosx", "readme", "license")


@dataclass(frozen=True)
class RecordingFile:
    """A file, its name below `data-dir`, and what its path says of it."""

    path: Path
    name: str
    device: str
    label: str | None = None


def _compile(pattern: str) -> re.Pattern[str]:
    """Turn a pattern such as `{label}_{trial}/sub_{device}.csv` into a regular expression."""
    wildcards = {"**/": "(?:.+/)?", "**": ".+", "*": "[^/]*", "?": "[^/]"}
    parts, seen = [], set()
    for token in re.findall(r"\{\w*\}|\*\*/?|.", pattern.replace("\\", "/").removeprefix("./")):
        name = token[1:-1].lower()
        if name in ("device", "label"):
            parts.append(f"(?P={name})" if name in seen else f"(?P<{name}>[^/]+)")
            seen.add(name)
        else:
            parts.append(wildcards.get(token) or ("[^/]+" if len(token) > 1 else re.escape(token)))
    return re.compile("".join(parts) + r"(?:\.gz)?", re.IGNORECASE)


def _walk(folder: Path) -> Iterator[str]:
    if not folder.is_dir():
        raise FedsenseError(f"data-dir {folder} is not a folder of recordings.")
    count = 0
    for root, folders, files in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.lower().startswith(NOT_RECORDINGS)]
        if (count := count + len(files) + len(folders)) > limits.MAX_FILES:
            raise FedsenseError(f"{folder} holds over {limits.MAX_FILES:,} files, the limit.")
        for name in files:
            if not name.lower().startswith(NOT_RECORDINGS):
                yield Path(root, name).relative_to(folder).as_posix()


def _is_table(name: str) -> bool:
    return name.lower().removesuffix(".gz").endswith(SUFFIXES)


def find_recordings(
    folder: Path, pattern: str | None, device: str | None = None
) -> tuple[list[RecordingFile], list[str]]:
    """Return the recordings in device and name order, and the names of the tables that were passed over.

    With `device`, the folder is that device's own. Without a pattern, each subfolder is a device,
    and a folder with no subfolders is one device.
    """
    names = sorted(_walk(folder), key=natural_key)
    tables = [name for name in names if _is_table(name)]
    if pattern is None:
        is_one_device = device or not any("/" in name for name in tables)
        names, pattern = tables, "**" if is_one_device else "{device}/**"
    elif device and not any(map(_compile(pattern).fullmatch, names)):
        pattern = pattern.removeprefix("{device}/")
    expression = _compile(pattern)
    found = []
    for name in names:
        if match := expression.fullmatch(name):
            fields = match.groupdict()
            owner = fields.get("device") or device or folder.name
            if device is None or fold(owner) == fold(device):
                found.append(RecordingFile(folder / name, name, device or owner, fields.get("label")))
    if not found:
        whose = f" of device {device}" if device else ""
        held = (
            f"that fit file-pattern '{pattern}'. It holds: {listing(tables, 3)}"
            if tables
            else f"({', '.join(SUFFIXES)})"
        )
        raise FedsenseError(f"{folder} has no recordings{whose} {held}.")
    used = {file.name for file in found}
    return sorted(found, key=lambda file: natural_key(file.device)), [
        name for name in tables if name not in used
    ]


def by_device(files: list[RecordingFile]) -> dict[str, list[RecordingFile]]:
    """Group files by their device, keeping the order."""
    groups: dict[str, list[RecordingFile]] = {}
    for file in files:
        groups.setdefault(file.device, []).append(file)
    return groups
