"""Noticing that a folder's subfolders are not its wearers, and suggesting the `file-pattern` that is."""

import re
from collections.abc import Sequence

from common.errors import FedsenseError
from common.names import fold, listing
from fedsense.recordings.files import RecordingFile, by_device
from fedsense.recordings.layout.patterns import fields_of, pattern_for_sensors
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


def _suggestion(names: Sequence[str], top: str) -> str | None:
    """Return a pattern that finds several wearers in most names. `top` stands for the first folder."""
    for example in dict.fromkeys([*(name for name in names if PERSON.search(name)), *names[:1]][:3]):
        rest = example.partition("/")[2] if top else example
        if person := PERSON.search(rest):
            whole = person.span() if len(person[1]) == 1 else person.span(2)
            rest = rest[: whole[0]] + "{device}" + rest[whole[1] :]
        elif top:
            rest = re.sub(r"^[^/.]+", "{device}", rest)
        rest, dot, ending = rest.rpartition(".")
        rest = re.sub(r"\d+", "*", SENSOR_NAME.sub("{sensor}", rest))
        rest = rest.replace("*", "{recording}") if rest.count("*") == 1 and "{sensor}" in rest else rest
        loose = re.sub(
            r"^((?:[^/]*/)*)[^/]*?([A-Za-z_ -]{0,12}\{device\})([^\w*{]?)[^/]*$", r"\1*\2\3*", rest
        )
        for pattern in (f"{top + '/' if top else ''}{each}{dot}{ending}" for each in (rest, loose)):
            found = [fields.get("device") for name in names if (fields := fields_of(pattern, name))]
            is_shared = person or len(set(found)) < len(found)
            if len(found) >= 0.8 * len(names) and len(set(found)) > 1 and is_shared:
                return pattern
    return None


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
    if are_activities or are_splits:
        top = label if are_activities else "*"
        better = _suggestion(names, top) or f"{top}/**"
        if are_splits and "train/X_train.txt" in names:
            raise FedsenseError("This is UCI HAR, whose windows are already cut. Train with dataset=uci-har.")
        raise FedsenseError(
            f"The folders {listing(devices, 4)} seem to be {'activities' if are_activities else 'splits'}, "
            f"not devices. Set file-pattern='{better}' (or, if they are devices after all, "
            "file-pattern='{device}/**')."
        )
    people = [
        {fold(m[0]) for file in own if (m := PERSON.search(file.name.partition("/")[2] or file.name))}
        for own in devices.values()
    ]
    has_people = (unnamed or not has_folders) and 2 * sum(len(each) > 1 for each in people) > len(people)
    top = ("*" if len(devices) == 1 else label) * has_folders
    if has_people and (better := _suggestion(names, top) or ""):
        taken = (
            f"the folders {listing(devices, 3)} are taken for devices" if top else "all are taken as one's"
        )
        return [f"The files seem to be named after wearers, but {taken}. If so, set file-pattern='{better}'"]
    return []
