"""Finding the recordings in a folder, and telling whose they are."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from common import limits
from common.errors import FedsenseError
from common.names import fold, grouped, id_key, listing, natural_key
from common.settings import Settings
from fedsense.recordings.layout.files import FRAME_INDEX, LABEL_WORDS, RecordingFile, by_device
from fedsense.recordings.layout.label_files import label_tables, named_files, subjects_of
from fedsense.recordings.layout.patterns import (
    fields_of,
    fits_any,
    pattern_for_sensors,
)
from fedsense.recordings.layout.sensor_names import SENSOR_NAME

SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".parquet")
NOT_RECORDINGS = (".", "~$", "__macosx", "readme", "license")
# Where a device's name would stand, these are none.
NO_DEVICE = re.compile(r"meta|(.*[\W_])?(labels|annotations)", re.IGNORECASE)


@dataclass
class Listing:
    """A folder's files in device and name order. A device's tables of labels are among its files."""

    files: list[RecordingFile]
    remarks: list[str] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)  # tables that do not fit the pattern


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


def is_table(name: str) -> bool:
    return name.lower().removesuffix(".gz").endswith(SUFFIXES)


def _file(folder: Path, name: str, device: str, fields: dict[str, str]) -> RecordingFile:
    label, sensor, recording = map(fields.get, ("label", "sensor", "recording"))
    return RecordingFile(folder / name, name, device, label, sensor, recording)


def find_recordings(
    folder: Path, settings: Settings, device: str | None = None, *, is_part: bool = False
) -> Listing:
    """List a folder. Without a pattern, each subfolder is a device, and a folder with none is one device.

    With `device`, the folder is that device's own. With `is_part`, it may lie anywhere below the folder that
    the pattern was written for, or have another layout.
    """
    names = sorted(_walk(folder), key=natural_key)
    if FRAME_INDEX in names:
        return _frames(folder, names, settings)
    named = named_files(folder, names, settings.label_file, may_lack=bool(device or is_part))
    names = [name for name in names if name not in named]
    tables = list(filter(is_table, names))
    pattern = _pattern(names, settings, device, is_part=is_part)
    found = []
    for name in names if pattern not in ("**", "{device}/**") or pattern == settings.file_pattern else tables:
        if (fields := fields_of(pattern, name)) is not None:
            owner = fields.get("device") or device or folder.name
            is_device = not NO_DEVICE.fullmatch(fields.get("device", ""))
            if is_device and (device is None or fold(owner) == fold(device)):
                found.append(_file(folder, name, device or owner, fields))
    if not found:
        whose = f" of device {device}" if device else ""
        held = f"that fit file-pattern '{pattern}'" if tables else f"({', '.join(SUFFIXES)})"
        raise FedsenseError(f"{folder} has no recordings{whose} {held}.{_holdings(tables or names)}")
    used, stems = {file.name for file in found}, {file.folder + file.stem for file in found}
    unused = [name for name in tables if name not in used]
    likely = [n for n in unused if LABEL_WORDS.search(n) or n.rpartition(".")[0] in stems]
    result = Listing([], passed_over=sorted(set(unused) - set(likely), key=natural_key))
    devices = by_device(sorted(found, key=lambda file: natural_key(file.device)))
    subjects = subjects_of(found) if named or likely else set()
    for files in devices.values():
        own = subjects_of(files) if subjects else subjects
        beside = label_tables(folder, files, named, likely)
        result.files += files + [
            table for table in beside if table.subject in own or table.subject not in subjects
        ]
    if device is None:
        result.remarks = _sensors_for_devices(found, pattern)
        if pattern.startswith("{device}/"):
            result.remarks += _idle_devices(names, {name.split("/")[0] for name in (*used, *likely)})
    return result


def _frames(folder: Path, names: list[str], settings: Settings) -> Listing:
    index = json.loads((folder / FRAME_INDEX).read_bytes())
    files = [RecordingFile(folder / name, name, **fields) for name, fields in index.items()]
    named = named_files(folder, names, settings.label_file, may_lack=True)
    devices = by_device(sorted(files, key=lambda file: natural_key(file.device)))
    return Listing(
        [file for own in devices.values() for file in (*own, *label_tables(folder, own, named, []))]
    )


def _pattern(names: list[str], settings: Settings, device: str | None, *, is_part: bool) -> str:
    pattern = settings.file_pattern
    if is_part:
        ends = [pattern.split("/", depth)[-1] for depth in range(pattern.count("/") + 1)] if pattern else []
        return next((end for end in ends if fits_any(end, names)), "**")
    if pattern:
        return pattern.removeprefix("{device}/") if device and not fits_any(pattern, names) else pattern
    folders = {name.split("/")[0] for name in names if "/" in name and is_table(name)}
    folders = set() if _are_sensors(folders) else {name for name in folders if not NO_DEVICE.fullmatch(name)}
    return "{device}/**" if folders and not device else "**"


def _are_sensors(folders: set[str]) -> bool:
    return len(folders) > 1 and all(map(SENSOR_NAME.fullmatch, folders))


def _sensors_for_devices(files: list[RecordingFile], pattern: str) -> list[str]:
    """Warn where folders, or the devices that a pattern finds, are named after sensors."""
    folders, devices = {file.name.split("/")[0] for file in files}, {file.device for file in files}
    if pattern == "**" and _are_sensors(folders):
        cause = f"The folders {listing(sorted(folders))} are sensors, so all files are taken as one device's."
    elif len({SENSOR_NAME.sub("", device) for device in devices}) < len(devices):
        cause = f"Some devices differ only in a sensor's name: {listing(sorted(devices), 4)}."
    else:
        return []
    better = pattern_for_sensors([file.name for file in files])
    advice = (
        f"set file-pattern='{better}'"
        if better
        else "mark it with {device} in file-pattern, and the sensor with {sensor}"
    )
    return [f"{cause} If the paths hold the wearer, {advice}"]


def single_file(path: Path, settings: Settings) -> list[RecordingFile]:
    """Return one recording, and the tables of labels that it would have in its folder."""
    folder, pattern = path.parent, settings.file_pattern or "**"
    ends = (fields_of(pattern, "/".join(path.parts[-depth:])) for depth in range(1, len(path.parts)))
    fields = next(filter(None, ends), {})
    file = _file(folder, path.name, fields.get("device", folder.name), fields)
    beside = sorted(other.name for other in folder.iterdir() if is_table(other.name) and other != path)
    named = named_files(folder, beside, settings.label_file)
    is_alone = all(map(LABEL_WORDS.search, beside))
    likely = [
        n
        for n in beside
        if n not in named and (is_alone or RecordingFile(path, n, "").subject == id_key(file.stem))
    ]
    return [file, *label_tables(folder, [file], named, likely)]


def _holdings(names: list[str]) -> str:
    advice = " Unpack the archive." if any(name.lower().endswith(".zip") for name in names) else ""
    return f" It holds: {listing(names, 3)}.{advice}" if names else ""


def _idle_devices(names: list[str], busy: set[str]) -> list[str]:
    idle: dict[str, list[str]] = {}
    for name in names:
        if "/" in name and (owner := name.split("/")[0]) not in busy and not NO_DEVICE.fullmatch(owner):
            idle.setdefault(owner, []).append(name)
    return grouped(
        (device, f"Device {device} has nothing readable, and is left out.{_holdings(own)}")
        for device, own in idle.items()
    )


def existing(path: Path | None, dataset: str) -> Path:
    """Return `data-dir`, or say why it cannot be used."""
    if path is None:
        raise FedsenseError(f"dataset={dataset} needs data-dir, the place of your data.")
    if not path.exists():
        raise FedsenseError(f"data-dir {path} does not exist.")
    return path
