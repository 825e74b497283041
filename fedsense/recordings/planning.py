"""A first look at a device's files: which are recordings, of which sensors, and which hold labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from common.errors import FedsenseError
from common.names import fold, listing
from common.settings import Settings
from fedsense.recordings.index import Findings
from fedsense.recordings.labels.ranges import holds_ranges
from fedsense.recordings.layout.files import RecordingFile
from fedsense.recordings.layout.grouping import Recording, group_files, with_usual_sensor
from fedsense.recordings.loggers import GENERIC, LOGGERS, Logger, fits
from fedsense.recordings.notes import Log
from fedsense.recordings.signal.channels import (
    Sensor,
    default_channels,
    for_each_sensor,
    is_too_slow,
    leader,
)
from fedsense.recordings.signal.sources import Source
from fedsense.recordings.table.base import EmptyTableError
from fedsense.recordings.table.opening import open_table


@dataclass(frozen=True)
class Probe:
    """What a file's first rows show. `form` says it in words."""

    logger: Logger
    sensors: list[Sensor]
    is_interleaved: bool
    unit: str | None
    form: str


@dataclass(frozen=True)
class Planned:
    """A recording, with the channels and the rate that it would have by itself."""

    recording: Recording
    channels: tuple[str, ...]
    rate: float


@dataclass
class DeviceFiles:
    recordings: list[Planned] = field(default_factory=list)
    label_files: list[RecordingFile] = field(default_factory=list)


def probe(file: RecordingFile, settings: Settings) -> Probe:
    """Read a file until its sensors have shown their pace: to its end, if more may appear later."""
    with open_table(file, settings, Log(file.name)) as table:
        source = Source(table, settings, with_usual_sensor(file).sensor)
        for _ in source.blocks():
            if source.tracks and not (source.is_interleaved or source.tracks[0].never_filled):
                break
        sensors = [source.sensor_of(track) for track in source.tracks]
        may_drop = sensors and not (settings.channels or source.is_interleaved)
        empty = source.tracks[0].never_filled if may_drop else []
        if empty and (columns := tuple(name for name in sensors[0].columns if name not in empty)):
            sensors = [replace(sensors[0], columns=columns)]
        return Probe(
            table.logger,
            sensors,
            source.is_interleaved,
            table.stated(table.logger.unit),
            _form(source, empty),
        )


def _form(source: Source, empty: list[str]) -> str:
    columns, table = source.columns, source.table
    if not source.tracks:
        return "not read, as it has none of the channels"
    timing = source.tracks[0].timing
    is_dates = isinstance(timing.clock.origin, str) and not table.logger.wall_time
    unit = "dates" if is_dates else timing.clock.unit
    paces = [(track.sensor, track.pace) for track in source.tracks if track.pace]
    rates = listing(
        f"{sensor} {pace.rate:g} Hz" if source.is_interleaved else f"{pace.rate:g} Hz"
        for sensor, pace in paces
    )
    parts = {
        "logger": table.logger.name if table.logger is not GENERIC else "",
        "clock": f"'{timing.column}' in {unit}" if timing.column else "the row count",
        "bursts": "spread out evenly" if any(pace.burst for _, pace in paces) else "",
        "sensors": f"in '{columns.names[columns.sensor]}'" if columns.sensor is not None else "",
        "rate": rates + (" as stated" if table.stated(table.logger.rate) else ""),
        "channels": listing(
            (name for at in columns.channels if (name := columns.names[at]) not in empty), 12
        ),
        "labels": f"in '{columns.names[columns.label]}'" if columns.label is not None else "",
        "empty": listing(empty, 12),
        "ignored": listing(columns.ignored, 12),
    }
    return "; ".join(f"{title} {text}" for title, text in parts.items() if text)


def plan_device(files: Sequence[RecordingFile], settings: Settings, findings: Findings) -> DeviceFiles:
    """Return the recordings and the tables of labels. What is wrong with a file goes to `findings`."""
    plan = DeviceFiles()
    probes: dict[RecordingFile, Probe | FedsenseError] = {}
    for file in files:
        if holds_ranges(file, settings):
            plan.label_files.append(file)
        elif file.role == "candidate":
            findings.warnings.append(
                (file.name, f"{file.name} is not read: it holds no ranges, and does not fit file-pattern.")
            )
        else:
            try:
                probes[file] = probe(file, settings)
            except FedsenseError as error:
                probes[file] = error
    exports = {
        (file.folder, found.logger)
        for file, found in probes.items()
        if isinstance(found, Probe) and found.logger.side_files
    }
    exports |= {
        (file.folder, logger) for file in probes for logger in LOGGERS if logger.name == settings.logger
    }
    sound = {}
    for file, found in probes.items():
        if logger := _exporter(file, exports, settings):
            findings.forms.append((file.name, f"a side file of {logger.name}, not read"))
        elif isinstance(found, Probe):
            sound[file.name] = found
            findings.forms.append((file.name, found.form))
        elif isinstance(found, EmptyTableError) and len(probes) > 1:
            findings.warnings.append((file.name, str(found)))
        else:
            findings.problems.append((file.name, str(found)))
    units = {name: found.unit for name, found in sound.items() if found.unit}
    columns = {name: [c for sensor in found.sensors for c in sensor.columns] for name, found in sound.items()}
    for recording in group_files([file for file in probes if file.name in sound], units, columns):
        try:
            plan.recordings.append(_planned(recording, sound, settings, findings))
        except FedsenseError as error:
            findings.problems.append((recording.name, str(error)))
    return plan


def _exporter(file: RecordingFile, exports: set[tuple[str, Logger]], settings: Settings) -> Logger | None:
    """Return the logger whose export a file is a side file of, unless `channels` asks for it."""
    if file.sensor or any(fold(name).startswith(f"{fold(file.stem)}_") for name in settings.channels):
        return None
    name = file.name.removesuffix(".gz")
    folders = {file.folder, file.folder[: file.folder.rfind("/", 0, -1) + 1]}
    for logger in LOGGERS if exports else ():
        if any(
            (folder, logger) in exports and fits(logger.side_files, name[len(folder) :]) for folder in folders
        ):
            return logger
    return None


def _planned(
    recording: Recording, probes: dict[str, Probe], settings: Settings, findings: Findings
) -> Planned:
    sensors: dict[str, Sensor] = {}
    for file in recording.files:
        for sensor in probes[file.name].sensors:
            sensor = sensor if probes[file.name].is_interleaved else replace(sensor, name=file.sensor)
            sensors.setdefault(fold(sensor.name or ""), sensor)
    found = list(sensors.values())
    if not found:  # reading it will say which channel it lacks
        return Planned(recording, settings.channels, settings.sample_rate or 1)
    for slow in (sensor for sensor in found if is_too_slow(sensor, found) and not settings.channels):
        text = (
            f"{recording.name}: {slow.name}, at {slow.rate:g} Hz, is too slow, and is left out unless "
            "channels names it."
        )
        findings.warnings.append((recording.name, text))
    channels = for_each_sensor(settings.channels, found) or default_channels(found, recording.name)
    return Planned(recording, channels, found[leader(found)].rate)
