"""Noticing that a folder's subfolders are not its people, and finding the `file-pattern` that gives those."""

import re
from collections.abc import Collection, Sequence

from common.errors import FedsenseError
from common.names import fold, id_key, listing
from fedsense.recordings.files import RecordingFile, by_device
from fedsense.recordings.layout.patterns import fields_of, pattern_for_sensors, patterns_for
from fedsense.recordings.layout.sensor_names import SENSOR_NAME

ACTIVITY = re.compile(
    r"(?<![a-z])((walk|jog|jump|stand|sleep|rest|fall|eat|drink|climb|row|squat|talk|cook|brush|lay)(ing|s)?"
    r"|(run|sit|swim|hop|skip)(.ing|s)?|(cycl|bik|typ|driv|danc|writ)(e|ing)|lie|lying|(up|down)?stairs?"
    r"|idle|still|adl|wlk|dws|ups|std)(?![a-z])",
    re.IGNORECASE,
)
SPLIT = re.compile(r"(train(ing)?|test(ing)?|val(id(ation)?)?)([\W_]?(set|data))?", re.IGNORECASE)
PERSON = re.compile(
    r"(?<![a-z])(sub|subj|subject|user|participant|person|volunteer|patient|wearer|[ps])[ _-]?(\d+)",
    re.IGNORECASE,
)
# Where a person's name has one of these beside it. By themselves, only the SURE ones show a visit.
VISIT = re.compile(
    r"(?<![a-z])((visit|ses|session|wave|week|wk|day|night|month|time ?point|tp|[tvw])[ _-]?\d+"
    r"|baseline|follow[ _-]?up\d*|screening|pre|post)(?![a-z])",
    re.IGNORECASE,
)
SURE_VISIT = re.compile(r"visit|baseline|follow", re.IGNORECASE)
UNSURE_PERSON = re.compile(r"s\d+|p\d", re.IGNORECASE)  # a file's name may mean a session or a part
CORE_SENSOR = re.compile(r"acc|gyr|mag", re.IGNORECASE)


def sensor_folders(names: Sequence[str]) -> set[str]:
    """Return the folders that each hold a sensor: one has a sensor's name, and its siblings its files."""
    held: dict[str, dict[str, set[str]]] = {}
    for parts in (name.split("/") for name in names):
        for depth in range(len(parts) - 1):
            parent = "".join(f"{part}/" for part in parts[:depth])
            held.setdefault(parent, {}).setdefault(parts[depth], set()).add("/".join(parts[depth + 1 :]))
    return {
        f"{parent}{folder}/"
        for parent, folders in held.items()
        for known in (name for name in folders if SENSOR_NAME.fullmatch(name) and CORE_SENSOR.match(name))
        for other, files in folders.items()
        if other != known and 2 * len(files & folders[known]) > len(files | folders[known])
        for folder in (known, other)
    }


def are_sensors(folders: set[str], known: set[str]) -> bool:
    """Return whether some top folders are all sensors. `known` is from `sensor_folders`."""
    return len(folders) > 1 and all(SENSOR_NAME.fullmatch(name) or f"{name}/" in known for name in folders)


def _are_visits(names: Collection[str]) -> bool:
    return len({id_key(VISIT.sub("", name)) for name in names}) < len(names)


def people_pattern(
    names: Sequence[str], fields: Sequence[str], apart: Sequence[tuple[str, str]] = ()
) -> str | None:
    """Return the pattern that finds the likeliest people in all paths, with the first field that serves.

    The pairs that are `apart` seem to be different people's.
    """
    ranks: dict[str, tuple[bool, int]] = {}
    for field in fields:
        for pattern in patterns_for(names, field):
            owners = {name: fold((fields_of(pattern, name) or {}).get(field, "")) for name in names}
            people = set(owners.values())
            are_things = all(ACTIVITY.search(each) or SENSOR_NAME.fullmatch(each) for each in people)
            are_people = all(map(PERSON.search, people))
            is_sound = are_people or all(owners[first] != owners[second] for first, second in apart)
            if is_sound and len(people) > 1 and not ("" in people or are_things or _are_visits(people)):
                ranks[pattern] = (are_people, -len(people))
    return max(ranks, key=ranks.__getitem__, default=None)


def merging_advice(files: Sequence[RecordingFile], apart: Sequence[tuple[str, str]] = ()) -> str:
    """Spell out the patterns for files that are taken as their devices' one wearer's, and may not be."""
    has_folders = all(file.name.startswith(f"{file.device}/") for file in files)
    top = "{device}/" * has_folders

    def below(name: str) -> str:
        return name.partition("/")[2] if has_folders else name

    pairs = [(below(first), below(second)) for first, second in apart]
    pattern = people_pattern([below(file.name) for file in files], ["participant"], pairs)
    how = f"set file-pattern='{top}{pattern}'" if pattern else "mark each with {participant} in file-pattern"
    return f"If they are several people's, {how}. If they are one person's, set file-pattern='{top}**'."


def doubts(files: list[RecordingFile], pattern: str, *, is_given: bool) -> list[str]:
    """Return warnings where the devices may be no wearers. Refuse folders that plainly are none."""
    names, devices = [file.name for file in files], by_device(files)
    folders = {name.split("/")[0] for name in names}
    if pattern == "**" and are_sensors(folders, sensor_folders(names)):
        cause = f"The folders {listing(sorted(folders))} are sensors, so all files are taken as one device's."
    elif len({SENSOR_NAME.sub("", device) for device in devices}) < len(devices):
        cause = f"Some devices differ only in a sensor's name: {listing(sorted(devices), 4)}."
    else:
        return [] if is_given else _by_names(devices, names, has_folders=pattern != "**")
    better = pattern_for_sensors(names)
    advice = (
        f"set file-pattern='{better}'"
        if better
        else "mark it with {device} in file-pattern, and the sensor with {sensor}"
    )
    return [f"{cause} If the paths hold the wearer, {advice}"]


def _by_names(devices: dict[str, list[RecordingFile]], names: list[str], *, has_folders: bool) -> list[str]:
    unnamed = [device for device in devices if has_folders and not PERSON.search(device)]
    active = [match[0] for device in unnamed if (match := ACTIVITY.search(device))]
    # run1 and run2 are trials, and may well be wearers'.
    are_activities = len({*map(fold, active)}) > 1 and 3 * len(active) >= len(devices)
    are_splits = len(devices) > 1 and all(map(SPLIT.fullmatch, devices))
    marks = {match[1] for device in unnamed if (match := re.search(r"([ _-])\d+$", device))}
    label = (
        f"{{label}}{marks.pop()}{{trial}}"
        if len(marks) == 1 and all(d[-1].isdigit() for d in unnamed)
        else "{label}"
    )
    if are_splits and "train/X_train.txt" in names:
        raise FedsenseError("This is UCI HAR, whose windows are already cut. Train with dataset=uci-har.")
    if are_activities or are_splits:
        below = [name.partition("/")[2] for name in names]
        pattern = people_pattern(below, ["device", "participant"]) or "**"
        people = {(fields_of(pattern, name) or {}).get("device") for name in below}
        is_shared = len(people) < len(below) or all(map(PERSON.search, below))
        better = f"{label if are_activities else '*'}/{pattern if is_shared else '**'}"
        _refuse_folders(devices, "activities" if are_activities else "splits", better)
    if has_folders and _are_visits(devices):
        better = people_pattern(names, ["device", "participant"]) or "**"
        has_people = any(id_key(VISIT.sub("", device)) for device in devices) or any(
            map(PERSON.search, names)
        )
        if has_people or any(map(SURE_VISIT.search, devices)):
            _refuse_folders(devices, "visits", better)
    return []


def _refuse_folders(devices: Collection[str], kind: str, better: str) -> None:
    raise FedsenseError(
        f"The folders {listing(devices, 4)} seem to be {kind}, not devices. Set file-pattern='{better}' (or, "
        "if they are devices after all, file-pattern='{device}/**')."
    )


def merged_people(files: list[RecordingFile]) -> list[str]:
    """Refuse devices whose paths name several people. Return a warning if they only may."""
    devices = by_device(files)
    named: list[dict[str, str]] = []
    for device, own in devices.items():
        has_folder = own[0].name.startswith(f"{device}/")
        paths = [file.name.partition("/")[2] if has_folder else file.name for file in own]
        found = {fold(match[0]): match.string for match in map(PERSON.search, paths) if match}
        if len(found) > 1 and not (has_folder and PERSON.search(device)):
            named.append(found)
    if 2 * len(named) <= len(devices):
        return []
    text = (
        f"The paths seem to name several people, such as {listing(list(named[0])[:3])}, but each device is "
        f"taken for one. {merging_advice(files)}"
    )
    if all(UNSURE_PERSON.fullmatch(name) and "/" not in path for name, path in named[0].items()):
        return [text]
    raise FedsenseError(text)
