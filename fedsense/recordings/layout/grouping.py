"""Which of a device's files are the sensors of one recording."""

import calendar
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from common.names import fold
from fedsense.recordings.axes import Meaning
from fedsense.recordings.column_names import name_words
from fedsense.recordings.files import RecordingFile
from fedsense.recordings.layout.patterns import WORDS
from fedsense.recordings.layout.sensor_names import SENSOR_NAME

# An app opens each sensor's file in turn, and may put that second, and the sensor's rate, in its name.
MOMENT = re.compile(
    r"(?<!\d)(?:((?:19|20)\d\d)\D?(0[1-9]|1[0-2])\D?([0-3]\d)\D?([0-2]\d)\D?([0-5]\d)\D?([0-5]\d)(?:\D?\d{3})?"
    r"|(1\d{9})(?:\d{3})?)(?!\d)"
)
RATE = re.compile(r"[\d.]+ ?hz", re.IGNORECASE)
TOGETHER_SECONDS = 60


@dataclass(frozen=True)
class Recording:
    """Files that are read as one signal. If there are several, each has its `sensor`."""

    files: tuple[RecordingFile, ...]
    known_units: Mapping[Meaning, str] = field(
        default_factory=dict, compare=False
    )  # from the device's others

    @property
    def name(self) -> str:
        """The file's name, or the files' with a star where they differ."""
        names = [file.name for file in self.files]
        if len(names) == 1:
            return names[0]
        masked = {_masked(file, "*") for file in self.files}
        if len(masked) == 1 and "*" in min(masked):
            return min(masked)
        words = [WORDS.findall(name) for name in names]
        if len(set(map(len, words))) > 1:
            return " + ".join(names)
        return "".join(each[0] if len(set(each)) == 1 else "*" for each in zip(*words, strict=True))


def _start(file: RecordingFile) -> int:
    """Return where a sensor's name may begin. What an export was called says nothing of those in it."""
    return len(file.name) - len(file.member) if file.member and SENSOR_NAME.search(file.member) else 0


def _usual_names(file: RecordingFile) -> list[re.Match[str]]:
    taken = {fold(word) for word in (file.device, file.label) if word}
    return [match for match in SENSOR_NAME.finditer(file.name, _start(file)) if fold(match[0]) not in taken]


def _masked(file: RecordingFile, mask: str) -> str:
    name = file.name
    for match in reversed(_usual_names(file)):
        name = name[: match.start()] + mask + name[match.end() :]
    if file.sensor:
        pattern, start = rf"(?<![^\W_]){re.escape(file.sensor)}(?![^\W_])", _start(file)
        name = name[:start] + re.sub(pattern, mask, name[start:], flags=re.IGNORECASE)
    return name


def kin_of(file: RecordingFile) -> str:
    """Return what the files of a recording's sensors have in common."""
    return _masked(file, "\0")


def _moment(name: str) -> int:
    match = MOMENT.search(name)
    if not match or match[7]:
        return int(match[7]) if match else 0
    return calendar.timegm(tuple(map(int, match.groups()[:6])))


def with_usual_sensor(file: RecordingFile) -> RecordingFile:
    """Return a file with the sensor that its path names, if the pattern gave none."""
    found = [] if file.sensor else _usual_names(file)
    return replace(file, sensor=found[-1][0]) if found else file


def group_files(
    files: Sequence[RecordingFile], units: Mapping[str, str], channels: Mapping[str, Sequence[str]]
) -> list[Recording]:
    """Return the recordings in the order of their first files.

    By a file's name, `units` has the logger's unit that wrote it, and `channels` its channels.
    """
    groups: dict[object, list[RecordingFile]] = {}
    for given in files:
        file = with_usual_sensor(given)
        kin = RATE.sub("", MOMENT.sub("", fold(kin_of(file)))).removesuffix(".gz")
        kin = re.sub(r"\.\w+$", "", kin)
        if given.sensor and given.recording:
            kin = f"\0{given.recording}"
        elif not file.sensor and file.name in units and MOMENT.search(file.name):
            file, kin = replace(file, sensor=units[file.name]), file.folder
        groups.setdefault((file.device, file.label, kin) if file.sensor else file.name, []).append(file)
    declared = {file.name for file in files if file.sensor or file.name in units}
    recordings = []
    for group in groups.values():
        is_one = all(file.recording and file.name in declared for file in group)
        for together in [group] if is_one else _by_moment(group):
            is_joined = together[0].name in declared or not _are_alike([channels[f.name] for f in together])
            recordings += (
                [Recording(tuple(together))] if is_joined else [Recording((file,)) for file in together]
            )
    order = {file.name: number for number, file in enumerate(files)}
    return sorted(recordings, key=lambda recording: min(order[file.name] for file in recording.files))


def _by_moment(files: list[RecordingFile]) -> list[list[RecordingFile]]:
    groups: list[list[RecordingFile]] = []
    for file in sorted(files, key=lambda file: _moment(file.name)):
        last = groups[-1] if groups else []
        is_near = last and _moment(file.name) - _moment(last[0].name) <= TOGETHER_SECONDS
        if is_near and fold(file.sensor or "") not in [fold(other.sensor or "") for other in last]:
            last.append(file)
        else:
            groups.append([file])
    return groups


def _are_alike(channel_lists: list[Sequence[str]]) -> bool:
    """Two files of acc_x, acc_y and acc_z are no two sensors, even if named 'rotation' and 'light'."""
    first = channel_lists[0]
    names_sensor = any(SENSOR_NAME.search(" ".join(name_words(name))) for name in first)
    return names_sensor and all(list(map(fold, each)) == list(map(fold, first)) for each in channel_lists)
