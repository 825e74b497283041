"""A first look at a device's files: which are recordings, of which sensors, and which hold labels."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from common.device_data import UNLABELLED
from common.errors import FedsenseError
from common.names import fold, listing
from common.settings import Settings
from fedsense.recordings.agreement import Form
from fedsense.recordings.axes import Meaning
from fedsense.recordings.cleaning.channels import (
    Sensor,
    default_channels,
    for_each_sensor,
    is_too_slow,
    leader,
    locate,
    units_after,
)
from fedsense.recordings.cleaning.sources import SensorSource
from fedsense.recordings.files import RecordingFile
from fedsense.recordings.formats.samples import Header
from fedsense.recordings.index import ColumnAccount, FileAccount, Findings
from fedsense.recordings.label_book import LabelBook
from fedsense.recordings.labels.ranges import holds_ranges
from fedsense.recordings.layout.grouping import Recording, group_files, with_usual_sensor
from fedsense.recordings.loggers import GENERIC, LOGGERS, Logger, fits
from fedsense.recordings.notes import EmptyTableError, Log
from fedsense.recordings.table.opening import open_table
from fedsense.recordings.units import completed

SMALL_BYTES, KEPT_BYTES = 2**20, 2**26  # for one file, and for all of a device's


@dataclass(frozen=True)
class Probe:
    """What a file's first rows show. `form` says it in words."""

    logger: Logger
    sensors: list[Sensor]
    is_interleaved: bool
    unit: str | None
    form: str
    columns: list[ColumnAccount]
    header: Header


@dataclass(frozen=True)
class Planned:
    """A recording, and the form that it would have by itself."""

    recording: Recording
    form: Form


@dataclass
class DeviceFiles:
    recordings: list[Planned] = field(default_factory=list)
    label_files: list[RecordingFile] = field(default_factory=list)
    headers: dict[str, Header] = field(default_factory=dict)
    kept: dict[str, SensorSource] = field(default_factory=dict)  # small files that have been read already


def probe(
    file: RecordingFile,
    settings: Settings,
    source_class: type[SensorSource],
    kept: dict[str, SensorSource] | None,
) -> Probe:
    """Read a file until its sensors have shown their pace: to its end, if more may appear later.

    With `kept`, it is read whole, labels and all, and entered there.
    """
    with open_table(file, settings, Log(file.name)) as table:
        book = None if kept is None else LabelBook(settings.label_map)
        label = book.number(file.label) if book else UNLABELLED
        source = source_class(table, settings, with_usual_sensor(file).sensor, book, label)
        if kept is not None:
            source.keep()
            kept[file.name] = source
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
            _columns(source, empty),
            table.header,
        )


def _columns(source: SensorSource, empty: list[str]) -> list[ColumnAccount]:
    columns = source.columns
    roles: dict[int | None, Any] = dict.fromkeys(columns.channels, "channel") | dict.fromkeys(
        (*columns.time, columns.counter), "clock"
    )
    roles |= {columns.label: "label", columns.sensor: "sensor"}
    reasons = columns.ignored | {at: "it is empty" for at in columns.channels if columns.names[at] in empty}
    return [
        *(
            ColumnAccount(name=name, role="ignored" if at in reasons else roles[at], why=reasons.get(at, ""))
            for at, name in enumerate(columns.names)
            if at in roles or at in reasons
        ),
        *(ColumnAccount(name=name, role="ignored", why="no motion sensor") for name in source.table.left_out),
    ]


def _form(source: SensorSource, empty: list[str]) -> str:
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
    counted = (
        "the row count" if columns.counter is None else f"the counter '{columns.names[columns.counter]}'"
    )
    parts = {
        "logger": table.logger.name if table.logger is not GENERIC else "",
        "clock": f"'{timing.column}' in {unit}" if timing.column else counted,
        "bursts": "spread out evenly" if any(pace.burst for _, pace in paces) else "",
        "sensors": f"in '{columns.names[columns.sensor]}'" if columns.sensor is not None else "",
        "rate": rates + (" as stated" if table.rate else ""),
        "channels": listing(
            (name for at in columns.channels if (name := columns.names[at]) not in empty), 12
        ),
        "labels": f"in '{columns.names[columns.label]}'" if columns.label is not None else "",
        "empty": listing(empty, 12),
        "ignored": listing([*(columns.names[at] for at in columns.ignored), *table.left_out], 12),
    }
    return "; ".join(f"{title} {text}" for title, text in parts.items() if text)


def plan_device(
    files: Sequence[RecordingFile], settings: Settings, findings: Findings, source_class: type[SensorSource]
) -> DeviceFiles:
    """Return the recordings and the tables of labels. What is wrong with a file goes to `findings`."""
    plan, room = DeviceFiles(), KEPT_BYTES
    probes: dict[RecordingFile, Probe | FedsenseError] = {}
    for file in files:
        if holds_ranges(file, settings):
            plan.label_files.append(file)
        elif file.role == "candidate":
            text = f"{file.name} is not read: it holds no ranges, and does not fit file-pattern."
            findings.leave_out(file.name, text, findings.warnings)
        else:
            try:
                is_small = (
                    file.format == "text"
                    and 0 < (size := file.size or 0) <= min(SMALL_BYTES, room)
                    and not file.name.endswith(".gz")
                    and not file.member
                )
                room -= size if is_small else 0
                probes[file] = probe(file, settings, source_class, plan.kept if is_small else None)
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
            findings.leave_out(file.name, f"a side file of {logger.name}, not read", findings.forms)
        elif isinstance(found, Probe):
            sound[file.name] = found
            findings.forms.append((file.name, found.form))
            findings.files[file.name] = FileAccount(name=file.name, role="recording", columns=found.columns)
        elif isinstance(found, EmptyTableError) and len(probes) > 1:
            is_blank_sheet = file.format == "workbook" and file.member and str(found).endswith("is empty.")
            findings.leave_out(file.name, str(found), None if is_blank_sheet else findings.warnings)
        else:
            findings.leave_out(file.name, str(found), findings.problems)
    plan.headers = {name: found.header for name, found in sound.items()}
    units = {name: found.unit for name, found in sound.items() if found.unit}
    columns = {name: [c for sensor in found.sensors for c in sensor.columns] for name, found in sound.items()}
    recordings = group_files([file for file in probes if file.name in sound], units, columns)
    known = _known_units([_sensors(recording, sound) for recording in recordings])
    for recording in (replace(each, known_units=known) for each in recordings):
        try:
            plan.recordings.append(_planned(recording, _sensors(recording, sound), settings, findings))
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


def _known_units(recordings: list[list[Sensor]]) -> dict[Meaning, str]:
    """Return the units that any of a device's files show. Degrees are the surer sign, so they come last."""
    gauges = [g for sensors in recordings for g in completed([g for s in sensors for g in s.gauges], {})]
    return {
        g.meaning: g.unit for g in sorted(gauges, key=lambda g: g.unit == "deg/s") if g.meaning and g.unit
    }


def _sensors(recording: Recording, probes: dict[str, Probe]) -> list[Sensor]:
    sensors: dict[str, Sensor] = {}
    for file in recording.files:
        for sensor in probes[file.name].sensors:
            sensor = sensor if probes[file.name].is_interleaved else replace(sensor, name=file.sensor)
            sensors.setdefault(fold(sensor.name or ""), sensor)
    return list(sensors.values())


def _planned(recording: Recording, found: list[Sensor], settings: Settings, findings: Findings) -> Planned:
    if not found:  # reading it will say which channel it lacks
        return Planned(recording, Form(settings.channels, settings.sample_rate or 1, ()))
    for slow in (sensor for sensor in found if is_too_slow(sensor, found) and not settings.channels):
        text = (
            f"{recording.name}: {slow.name}, at {slow.rate:g} Hz, is too slow, and is left out unless "
            "channels names it."
        )
        findings.warnings.append((recording.name, text))
        for file in (file for file in recording.files if file.sensor == slow.name):
            findings.leave_out(file.name, text)
    channels = for_each_sensor(settings.channels, found) or default_channels(found, recording.name)
    units: tuple[str, ...] = ()
    with suppress(FedsenseError):  # likewise
        units = units_after(locate(channels, found, (), recording.known_units, recording.name))
    return Planned(recording, Form(channels, found[leader(found)].rate, units))
