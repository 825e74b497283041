"""Finding the recordings in a folder, and telling whose they are."""

import json
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from common.errors import FedsenseError
from common.limits import MAX_DEVICES, MAX_NAME_LENGTH
from common.names import fold, grouped, id_key, listing, natural_key
from common.settings import Settings
from fedsense.recordings.files import (
    CONTAINER,
    FRAME_LIST,
    LABEL_WORDS,
    Person,
    RecordingFile,
    by_person,
    format_of,
)
from fedsense.recordings.formats.contents import text_chunks
from fedsense.recordings.layout.copies import find_copies
from fedsense.recordings.layout.label_files import label_tables, named_files, subjects_of
from fedsense.recordings.layout.participants import TABLE_NAME, Row, person_key, with_participants
from fedsense.recordings.layout.patterns import fields_of, fits_any
from fedsense.recordings.layout.walking import NOT_RECORDINGS, walk
from fedsense.recordings.layout.wearers import are_sensors, doubts, merged_people, sensor_folders
from fedsense.recordings.layout.withdrawn import FILE_NAME as WITHDRAWN_FILE
from fedsense.recordings.layout.withdrawn import Withdrawn
from fedsense.recordings.notes import EmptyTableError

READ = "CSV or other text, Parquet, xlsx, JSON, zip, .cwa, .gt3x or .bin"
# Where a device's name would stand, these are none.
NO_DEVICE = re.compile(r"meta|diary|(.*[\W_])?(labels|annotations)", re.IGNORECASE)
# A study keeps these beside its recordings, and nobody expects them to be read.
NO_SIGNAL = re.compile(
    r"\.(md|pdf|docx?|pptx?|rtf|html|png|jpe?g|gif|svg|heic|mp[34]|m4a|mov|avi|mkv|py|ipynb|m|r|sh|ya?ml|toml"
    r"|ini|cfg|lock|bak|tmp|safetensors|onnx)$|thumbs\.db$",
    re.IGNORECASE,
)
SMALL_JSON = 2**20


@dataclass(frozen=True)
class LeftOut:
    """A file that is not read, and the device in whose folder it lies, if any."""

    name: str
    device: str | None
    why: str


@dataclass
class Listing:
    """A folder's files by device, participant and name. A person's tables of labels are among their files."""

    files: list[RecordingFile]
    remarks: list[str] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)  # tables that do not fit the pattern
    left_out: list[LeftOut] = field(default_factory=list)  # these too
    problems: list[str] = field(default_factory=list)  # which stop a run
    rows: dict[Person, Row] = field(default_factory=dict)  # of participants.csv
    withdrawn: list[RecordingFile] = field(default_factory=list)
    absent: list[Person] = field(default_factory=list)  # who have a folder or a row, and no recording


def _file(folder: Path, name: str, device: str, fields: dict[str, str], member: str | None) -> RecordingFile:
    own = {key: fields.get(key) for key in ("participant", "label", "sensor", "recording")}
    return RecordingFile.below(folder, name, member, device=device, **own)


def find_recordings(
    folder: Path, settings: Settings, device: str | None = None, *, is_part: bool = False
) -> Listing:
    """List a folder. Without a pattern, each subfolder is a device, and a folder with none is one device.

    With `device`, the folder is that device's own. With `is_part`, all files are taken as one person's,
    and copies are kept.
    """
    members = walk(folder)
    if FRAME_LIST in members:
        entries = json.loads((folder / FRAME_LIST).read_bytes())
        return list_frame([RecordingFile.below(folder, **entry) for entry in entries], settings)
    named = named_files(folder, list(members), settings.label_file, may_lack=bool(device or is_part))
    of_people = [name for name in members if TABLE_NAME.fullmatch(name)]
    others = {*named, *of_people}
    names = [name for name in members if name not in others and name.rpartition("/")[2] != WITHDRAWN_FILE]
    reasons = {name: why for name in names if (why := _unread(folder, name, members[name], settings))}
    tables = [name for name in names if name not in reasons]
    by_sensor = sensor_folders(tables)
    pattern = _pattern(names, tables, by_sensor, settings, device, is_part=is_part)
    found, owners = [], {}
    for name in names:
        fields = fields_of(pattern, name)
        if fields is None or any(
            NO_DEVICE.fullmatch(fields.get(key, "")) for key in ("device", "participant")
        ):
            continue
        if pattern != settings.file_pattern and CONTAINER.search(fields.get("device", "")):
            continue
        owner = fields.get("device") or device or folder.name
        if device is None or fold(owner) == fold(device):
            owners[name] = device or owner
            # A pattern that spells out an ending asks for it.
            if name not in reasons or not (format_of(name) or pattern.endswith("*")):
                fields |= {} if settings.file_pattern else _sensor_of(name, by_sensor)
                file = _file(folder, name, owners[name], fields, members[name])
                found.append(replace(file, is_assumed=not (settings.file_pattern or is_part)))
    if not found:
        whose = f" of device {device}" if device else ""
        held = f"that fit file-pattern '{pattern}'" if tables else f"({READ})"
        raise FedsenseError(f"{folder} has no recordings{whose} {held}.{_holdings(tables or names)}")
    _require_within_limits(found, folder)
    # Without a pattern, a table of labels beside several people's files is none of theirs.
    tables_of_people = [
        RecordingFile.below(folder, n, members[n], device=device or folder.name) for n in of_people
    ]
    if tables_of_people and not settings.file_pattern:
        found = [file for file in found if not LABEL_WORDS.fullmatch(file.stem)]
    found, enrolment = with_participants(found, tables_of_people, settings.encoding)
    used = {file.name for file in found}
    stems = {file.folder + file.stem for file in found}
    unused = [name for name in tables if name not in used]
    likely = [n for n in unused if LABEL_WORDS.search(n) or n.rpartition(".")[0] in stems]
    result = Listing([], passed_over=sorted(set(unused) - set(likely), key=natural_key))
    reasons = {name: why for name, why in reasons.items() if name not in used}
    notable = [name for name in reasons if name in owners and not NO_SIGNAL.search(name)]
    result.rows = enrolment.rows
    result.remarks += enrolment.remarks
    found = _without_withdrawn(found, folder, result)
    assumed = [file for file in found if file.is_assumed and not LABEL_WORDS.search(file.stem)]
    if device is None and not is_part:
        result.remarks += doubts(found, pattern, is_given=not assumed)
    result.remarks += merged_people(assumed)
    found.sort(key=lambda file: (natural_key(file.device), natural_key(file.person.name)))
    recordings = [file for file in found if not LABEL_WORDS.search(file.stem)]
    copies = {} if is_part else _copies(recordings, find_copies(recordings), result)
    reasons |= copies
    notable += copies
    result.remarks += grouped((name, f"{name} is left out: {reasons[name]}.") for name in notable)
    found = [file for file in found if file.name not in copies]
    reasons |= dict.fromkeys(result.passed_over, f"it does not fit file-pattern '{pattern}'")
    result.left_out = [LeftOut(name, owners.get(name), why) for name, why in reasons.items()]
    subjects = subjects_of(found) if named or likely else set()
    for files in by_person(found).values():
        own = subjects_of(files) if subjects else subjects
        beside = label_tables(folder, files, named, likely, members)
        result.files += files + [
            table for table in beside if table.subject in own or table.subject not in subjects
        ]
    if device is None and pattern.startswith("{device}/"):
        result.remarks += _idle_devices(names, {name.split("/")[0] for name in (*used, *likely)})
    result.absent = _absent(folder, pattern, device, result)
    if result.passed_over and device is None:
        why = "do not fit file-pattern" if settings.file_pattern else "lie in no device's folder"
        result.remarks.append(f"Not read, since they {why}: {listing(result.passed_over)}.")
    return result


def _require_within_limits(files: list[RecordingFile], folder: Path) -> None:
    devices = {file.device for file in files}
    if len(devices) > MAX_DEVICES:
        raise FedsenseError(f"{folder} has {len(devices):,} devices, over the limit of {MAX_DEVICES:,}.")
    longest = max((name for file in files for name in (file.device, file.person.name)), key=len)
    if len(longest) > MAX_NAME_LENGTH:
        raise FedsenseError(
            f"The name '{longest[:20]}...' is over the limit of {MAX_NAME_LENGTH} characters."
        )


def _absent(folder: Path, pattern: str, device: str | None, result: Listing) -> list[Person]:
    present = {file.person for file in (*result.files, *result.withdrawn)}
    people = dict.fromkeys(result.rows)
    has_participants = any(person.participant for person in present)
    if re.fullmatch(r"(\{device\}/|\{participant\}/)+\*\*", pattern) and has_participants == (
        "{p" in pattern
    ):
        for path in sorted(folder.glob("*/" * pattern.count("/"))):
            parts = path.relative_to(folder).parts
            if path.is_dir() and not any(
                NO_DEVICE.fullmatch(p) or p.lower().startswith(NOT_RECORDINGS) for p in parts
            ):
                fields = fields_of(pattern, "/".join([*parts, "x"])) or {}
                people[Person(fields.get("device") or device or folder.name, fields.get("participant"))] = (
                    None
                )
    gone = set(map(person_key, Withdrawn().names_in([folder, *(folder / p.device for p in people)])))
    return [person for person in people if person not in present and person_key(person.name) not in gone]


def _without_withdrawn(files: list[RecordingFile], folder: Path, result: Listing) -> list[RecordingFile]:
    withdrawn = Withdrawn()
    result.withdrawn = list(filter(withdrawn.has, files))
    if len(result.withdrawn) == len(files):
        raise FedsenseError(f"{folder} has no recordings but those of people who have withdrawn.")
    return [file for file in files if not withdrawn.has(file)]


def _unread(folder: Path, name: str, member: str | None, settings: Settings) -> str | None:
    """Return why a file cannot be a recording, if that shows at a glance."""
    file = RecordingFile.below(folder, name, member, device="")
    if not (format_of(name) or file.format == "workbook"):
        if name.lower().endswith(".agd"):
            return "it holds counts for each epoch. Export the raw data from ActiLife"
        return "it holds no signal" if NO_SIGNAL.search(name) else "its format is not read. Convert it to CSV"
    try:
        if file.format == "json" and file.path.stat().st_size < SMALL_JSON:
            next(text_chunks(file, settings.encoding))
    except EmptyTableError as error:
        return "it" + str(error).removeprefix(name).rstrip(".")
    except (FedsenseError, OSError):  # reading it will say so
        pass
    return None


def _sensor_of(name: str, by_sensor: set[str]) -> dict[str, str]:
    parts = name.split("/")
    own = (part for at, part in enumerate(parts[:-1], 1) if "/".join(parts[:at]) + "/" in by_sensor)
    return {"sensor": sensor} if by_sensor and (sensor := next(own, None)) else {}


def _copies(
    recordings: list[RecordingFile], copies: dict[RecordingFile, RecordingFile], result: Listing
) -> dict[str, str]:
    """Return the copies to leave out. A person who has nothing else is the user's to decide on."""
    problems = []
    for person, own in by_person(recordings).items():
        if all(file in copies for file in own):
            text = (
                f"{own[0].name} is a copy of {copies[own[0]].name}, and {person} has nothing of "
                "its own. One recording cannot be two wearers'. Remove one of them."
            )
            problems.append((own[0].name, text))
            copies = {copy: original for copy, original in copies.items() if copy.person != person}
    result.problems += grouped(problems)
    return {copy.name: f"it is a copy of {original.name}" for copy, original in copies.items()}


def list_frame(files: list[RecordingFile], settings: Settings) -> Listing:
    """List a DataFrame's recordings. Of the tables of labels, only one that `label-file` names belongs."""
    result = Listing([])
    originals = {file.digest: file for file in reversed(files)}
    copies = _copies(files, {f: originals[f.digest] for f in files if originals[f.digest] is not f}, result)
    result.remarks = grouped((name, f"{name} is left out: {why}.") for name, why in copies.items())
    table = Path(settings.label_file or "")
    named = [str(table)] * (table.is_absolute() and table.is_file())
    kept = sorted((f for f in files if f.name not in copies), key=lambda file: natural_key(str(file.person)))
    for own in by_person(kept).values():
        result.files += [*own, *label_tables(Path(), own, named, [], {})]
    return result


def _pattern(
    names: list[str],
    tables: list[str],
    by_sensor: set[str],
    settings: Settings,
    device: str | None,
    *,
    is_part: bool,
) -> str:
    pattern = settings.file_pattern
    if is_part:
        return "**"
    if pattern:
        return pattern.removeprefix("{device}/") if device and not fits_any(pattern, names) else pattern
    folders = {name.split("/")[0] for name in tables if "/" in name}
    folders = {name for name in folders if not (NO_DEVICE.fullmatch(name) or CONTAINER.search(name))}
    folders = set() if are_sensors(folders, by_sensor) else folders
    return "{device}/**" if folders and not device else "**"


def single_file(path: Path, settings: Settings) -> list[RecordingFile]:
    """Return one recording, and the tables of labels that it would have in its folder."""
    folder, pattern = path.parent, settings.file_pattern or "**"
    ends = (fields_of(pattern, "/".join(path.parts[-depth:])) for depth in range(1, len(path.parts)))
    fields = next(filter(None, ends), {})
    file = _file(folder, path.name, fields.get("device", folder.name), fields, None)
    if Withdrawn().has(file):
        raise FedsenseError(f"{path.name} is the recording of a person who has withdrawn.")
    beside = sorted(other.name for other in folder.iterdir() if format_of(other.name) and other != path)
    named = named_files(folder, beside, settings.label_file)
    is_alone = all(map(LABEL_WORDS.search, beside))
    likely = [
        n
        for n in beside
        if n not in named and (is_alone or RecordingFile(path, n, "").subject == id_key(file.stem))
    ]
    return [file, *label_tables(folder, [file], named, likely, {})]


def _holdings(names: list[str]) -> str:
    return f" It holds: {listing(names, 3)}." if names else ""


def _idle_devices(names: list[str], busy: set[str]) -> list[str]:
    idle: dict[str, list[str]] = {}
    for name in names:
        if (
            "/" in name
            and (owner := name.split("/")[0]) not in busy
            and not (NO_DEVICE.fullmatch(owner) or CONTAINER.search(owner))
        ):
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
