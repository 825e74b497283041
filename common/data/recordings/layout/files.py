"""Finding the recordings in a folder, and reading a device, a label and a sensor from their paths."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Literal

from common import limits
from common.data.recordings.layout.sensor_names import SENSOR_NAME
from common.data.recordings.loggers import FORMAT_1
from common.errors import FedsenseError
from common.names import fold, grouped, id_key, listing, natural_key
from common.settings import Overrides, Settings

SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".parquet")
NOT_RECORDINGS = (".", "~$", "__macosx", "readme", "license")
FIELDS = ("device", "label", "sensor", "recording")
LABEL_WORDS = re.compile(
    r"(?<![a-z])(label(led|ed|s)?( track)?|annotations?|ranges|segments|predictions?)(?![a-z])", re.I
)
# Folders that lie beside recordings, and are no devices.
ASIDE = re.compile(r"(meta|labels|annotations)/.*", re.IGNORECASE)


@dataclass(frozen=True)
class RecordingFile:
    """A file, its name below `data-dir`, and what its path says of it.

    `label-file` names the `labels`; a `candidate` is no recording, but its name suggests labels. `size` and
    `digest` say what it held when it was listed, and `stamp` when that was last changed.
    """

    path: Path
    name: str
    device: str
    label: str | None = None
    sensor: str | None = None
    recording: str | None = None
    role: Literal["table", "labels", "candidate"] = "table"
    size: int | None = None
    digest: str | None = None
    stamp: str | None = None

    @property
    def is_parquet(self) -> bool:
        return self.name.lower().removesuffix(".gz").endswith(".parquet")

    @property
    def stem(self) -> str:
        """Its own name, without folders and endings."""
        return PurePosixPath(re.sub(r"\.gz$", "", self.name, flags=re.IGNORECASE)).stem

    @property
    def subject(self) -> str:
        """What a table of labels is named after, as an id: 'monday' for monday.labels.csv."""
        return id_key(LABEL_WORDS.sub("", self.stem))

    @property
    def folder(self) -> str:
        """Its folder below `data-dir` with a closing slash, or nothing."""
        return self.name[: self.name.rfind("/") + 1]


@dataclass
class Listing:
    """A folder's files in device and name order. A device's tables of labels are among its files."""

    files: list[RecordingFile]
    remarks: list[str] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)  # tables that do not fit the pattern


def _compile(pattern: str, fields: tuple[str, ...] = FIELDS) -> re.Pattern[str]:
    """Turn a pattern such as `{label}_{trial}/sub_{device}.csv` into a regular expression."""
    wildcards = {"**/": "(?:.+/)?", "**": ".+", "*": "[^/]*", "?": "[^/]"}
    parts, seen = [], set()
    for token in re.findall(r"\{\w*\}|\*\*/?|.", pattern.replace("\\", "/").removeprefix("./")):
        name = token[1:-1].lower()
        if name in fields:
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
    folder: Path, settings: Settings, device: str | None = None, *, is_part: bool = False
) -> Listing:
    """List a folder. Without a pattern, each subfolder is a device, and a folder with none is one device.

    With `device`, the folder is that device's own. With `is_part`, it may lie anywhere below the folder that
    the pattern was written for, or have another layout.
    """
    names = sorted(_walk(folder), key=natural_key)
    as_format_1 = settings.logger == FORMAT_1
    named = _label_files(folder, names, settings.label_file)
    tables = [name for name in names if _is_table(name) and name not in named]
    pattern, result = settings.file_pattern, Listing([])
    if pattern and is_part:
        ends = [pattern.split("/", depth)[-1] for depth in range(pattern.count("/") + 1)]
        pattern = next((end for end in ends if any(map(_compile(end).fullmatch, names))), None)
    if pattern is None:
        subfolders = {
            name.split("/")[0] for name in tables if "/" in name and (as_format_1 or not ASIDE.match(name))
        }
        if (
            len(subfolders) > 1
            and all(map(SENSOR_NAME.fullmatch, subfolders))
            and not (as_format_1 or device or is_part)
        ):
            result.remarks.append(
                f"The folders {listing(sorted(subfolders))} are sensors, so all files are one device's. If "
                "the "
                "files' names hold the device, say where, as in file-pattern='{sensor}/data_{device}_*'"
            )
        is_one_device = device or is_part or result.remarks or not subfolders
        pattern = "**" if is_one_device else "{device}/**"
        candidates = [name for name in tables if is_one_device or name.split("/")[0] in subfolders]
    else:
        candidates = [name for name in names if name not in named]
        if device and not any(map(_compile(pattern).fullmatch, names)):
            pattern = pattern.removeprefix("{device}/")
    expression = _compile(pattern, FIELDS[:2] if as_format_1 else FIELDS)
    found = []
    for name in candidates:
        if match := expression.fullmatch(name):
            fields = match.groupdict()
            owner = fields.pop("device", None) or device or folder.name
            if device is None or fold(owner) == fold(device):
                found.append(RecordingFile(folder / name, name, device or owner, **fields))  # type: ignore[arg-type]
    if not found:
        whose = f" of device {device}" if device else ""
        held = f"that fit file-pattern '{pattern}'" if tables else f"({', '.join(SUFFIXES)})"
        raise FedsenseError(f"{folder} has no recordings{whose} {held}.{_holdings(tables or names)}")
    used = {file.name for file in found}
    unused = [name for name in tables if name not in used]
    likely = [] if as_format_1 else [name for name in unused if LABEL_WORDS.search(name)]
    subjects = _subjects(found) if named or likely else set()
    for files in by_device(sorted(found, key=lambda file: natural_key(file.device))).values():
        others = subjects - _subjects(files) if subjects else subjects
        result.files += files + [
            t for t in _label_tables(folder, files, named, likely) if t.subject not in others
        ]
    result.passed_over = [name for name in unused if not LABEL_WORDS.search(name) or as_format_1]
    if pattern.startswith("{device}/") and device is None:
        result.remarks += _idle_devices(names, {name.split("/")[0] for name in (*used, *named, *likely)})
    return result


def single_file(path: Path, settings: Settings) -> list[RecordingFile]:
    """Return one recording, and the tables of labels that it would have in its folder."""
    folder = path.absolute().parent
    file = RecordingFile(path, path.name, folder.name)
    if settings.file_pattern:
        names = ("/".join(path.absolute().parts[-depth:]) for depth in range(1, len(path.absolute().parts)))
        if match := next(filter(None, map(_compile(settings.file_pattern).fullmatch, names)), None):
            file = replace(file, **match.groupdict())  # type: ignore[arg-type]
    beside = sorted(
        other.name for other in folder.iterdir() if _is_table(other.name) and other.name != path.name
    )
    is_alone = all(map(LABEL_WORDS.search, beside))
    likely = [n for n in beside if is_alone or RecordingFile(path, n, "").subject == id_key(file.stem)]
    named = _label_files(folder, beside, settings.label_file)
    return [file, *_label_tables(folder, [file], named, [name for name in likely if name not in named])]


def with_label_path(overrides: Overrides, folder: Path | None) -> Overrides:
    """Make `label-file` absolute if it is found from here, but not from `folder`, where it is looked for."""
    name = overrides.get("label-file")
    if name and folder and not (folder / str(name)).exists() and Path(str(name)).is_file():
        path = Path(str(name)).absolute()
        return {**overrides, "label-file": path.relative_to(folder) if path.is_relative_to(folder) else path}
    return overrides


def _holdings(names: list[str]) -> str:
    advice = " Unpack the archive." if any(name.lower().endswith(".zip") for name in names) else ""
    return f" It holds: {listing(names, 3)}.{advice}" if names else ""


def _idle_devices(names: list[str], busy: set[str]) -> list[str]:
    idle: dict[str, list[str]] = {}
    for name in names:
        if "/" in name and (owner := name.split("/")[0]) not in busy and not ASIDE.match(name):
            idle.setdefault(owner, []).append(name)
    return grouped(
        (device, f"Device {device} has nothing readable, and is left out.{_holdings(own)}")
        for device, own in idle.items()
    )


def _label_files(folder: Path, names: list[str], setting: str | None) -> list[str]:
    """Return the files that `label-file` names: by their path, or by a pattern for the end of it."""
    if setting is None or fold(setting) == "none":
        return []
    path = Path(setting).expanduser()
    if path.is_absolute() and path.is_file():
        return [
            path.relative_to(folder.absolute()).as_posix()
            if path.is_relative_to(folder.absolute())
            else path.as_posix()
        ]
    if found := list(filter(_compile(f"**/{setting}").fullmatch, names)):
        return found
    raise FedsenseError(f"label-file '{setting}' is not in {folder}.")


def _label_tables(
    folder: Path, own: list[RecordingFile], named: list[str], likely: list[str]
) -> list[RecordingFile]:
    """Return the tables of labels that lie above or beside a device's files, or outside the folder."""
    tables = [RecordingFile(folder / name, name, own[0].device, role="labels") for name in named]
    tables += [RecordingFile(folder / name, name, own[0].device, role="candidate") for name in likely]
    return [table for table in tables if any(file.name.startswith(reach_of(table)) for file in own)]


def _subjects(files: list[RecordingFile]) -> set[str]:
    return {id_key(name) for file in files for name in (file.stem, file.device, file.recording) if name}


def reach_of(table: RecordingFile) -> str:
    """Return the folder whose recordings a table of labels may speak of."""
    if Path(table.name).is_absolute():
        return ""
    return re.sub(r"(^|/)(labels|annotations)/$", r"\1", table.folder, flags=re.IGNORECASE)


def by_device(files: list[RecordingFile]) -> dict[str, list[RecordingFile]]:
    """Group files by their device, keeping the order."""
    groups: dict[str, list[RecordingFile]] = {}
    for file in files:
        groups.setdefault(file.device, []).append(file)
    return groups
