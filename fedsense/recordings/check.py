"""Looking over a folder of recordings before any training."""

import statistics
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from common.data.device_data import count_classes
from common.data.recordings import units
from common.data.recordings.device import Recordings
from common.data.recordings.files import RecordingFile
from common.data.recordings.parsing import commonest_channels, probe
from common.data.recordings.source import check_holdout, device_files
from common.data.recordings.tables import EmptyTableError
from common.errors import FedsenseError
from common.limits import MAX_CLASSES
from common.names import channel_difference, distinct_names, fold, listing
from common.settings import Settings

HEADER = (
    "Device",
    "Files",
    "Hours",
    "Rate Hz",
    "Gaps",
    "Channels",
    "Windows",
    "Held out",
    "Labels (windows)",
)
SUSPICIOUS_RATIO = 6


@dataclass
class Findings:
    """A row for each readable device. Errors would stop or spoil a run; warnings are worth a look."""

    rows: list[list[str]] = field(default_factory=list)
    channels: tuple[str, ...] = ()
    sample_rate: float | None = None
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def check_recordings(settings: Settings) -> Findings:
    """Read every file as a run would. One file's problem does not hide another's."""
    devices, passed_over = device_files(settings)
    check_holdout(list(devices), settings)
    findings = Findings()
    if passed_over:
        findings.warnings.append(f"Not read, since they do not fit file-pattern: {listing(passed_over)}.")
    read = {device: found for device, files in devices.items() if (found := _read(files, settings, findings))}
    if not read:
        return findings
    findings.sample_rate = statistics.median_low(found.index.rate for found in read.values())
    findings.channels = commonest_channels([found.index.channels for found in read.values()])
    for device, found in read.items():
        if found.index.rate != findings.sample_rate:
            again = _read(list(found.files), settings.replace(sample_rate=findings.sample_rate), findings)
            found = read[device] = again or found
        findings.rows.append(_row(device, found))
        (findings.warnings if len(found.windows) else findings.errors).extend(found.unused_files())
        _check_columns(found, findings)
    _check_units(read, findings)
    classes = distinct_names(name for found in read.values() for name in found.index.classes)
    if len(classes) > MAX_CLASSES:
        findings.errors.append(
            f"The devices have {len(classes)} classes between them; the limit is {MAX_CLASSES}."
        )
    if settings.label_column and fold(settings.label_column) != "none" and not classes:
        findings.warnings.append(f"No file has labels in a column '{settings.label_column}'.")
    return findings


def _read(files: list[RecordingFile], settings: Settings, findings: Findings) -> Recordings | None:
    """Return the device's recordings, less any files that cannot be read."""
    with suppress(FedsenseError):
        return Recordings(files, settings)
    channels = {}
    for file in files:
        try:
            probe(file, settings)
            channels[file] = Recordings([file], settings).index.channels
        except EmptyTableError as error:
            (findings.warnings if len(files) > 1 else findings.errors).append(str(error))
        except FedsenseError as error:
            findings.errors.append(str(error))
    if not channels:
        return None
    usual = commonest_channels(list(channels.values()))
    sound = [file for file, own in channels.items() if not _report_channels(file.name, own, usual, findings)]
    try:
        return Recordings(sound, settings)
    except FedsenseError as error:
        findings.errors.append(str(error))
        return None


def _report_channels(name: str, own: tuple[str, ...], usual: tuple[str, ...], findings: Findings) -> bool:
    if difference := channel_difference(own, usual):
        findings.errors.append(f"{name}: {difference}.")
    return bool(difference)


def _row(device: str, found: Recordings) -> list[str]:
    index = found.index
    counts = dict(zip(index.classes, count_classes(found.labels, len(index.classes)).tolist(), strict=True))
    labels = [f"{name} {counts[name]}" for name in distinct_names(index.classes)]
    if unlabelled := int((found.labels < 0).sum()):
        labels.append(f"no label {unlabelled}")
    return [
        device,
        str(len(found.files)),
        f"{index.row_count / index.rate / 3600:.2f}",
        listing(f"{rate:g}" for rate in sorted({facts.own_rate for facts in index.files if facts.own_rate})),
        str(sum(facts.gaps for facts in index.files)),
        str(len(index.channels)),
        str(len(found.windows)),
        str(np.count_nonzero(found.sides()[1])),
        listing(labels, 12),
    ]


def _check_columns(found: Recordings, findings: Findings) -> None:
    _report_channels(
        listing((file.name for file in found.files), 3), found.index.channels, findings.channels, findings
    )
    for facts in found.index.files:
        if facts.empty_cells:
            counts = listing(f"{count} in '{name}'" for name, count in facts.empty_cells.items())
            findings.warnings.append(
                f"{facts.name} has empty cells: {counts}. Short runs are filled; long ones are gaps."
            )
        for name in facts.rising:
            findings.warnings.append(
                f"{facts.name}, column '{name}' only ever rises. If it is a time "
                "or a counter, set time-column or channels."
            )


def _check_units(read: dict[str, Recordings], findings: Findings) -> None:
    unit_of = {
        (device, facts.name): unit
        for device, found in read.items()
        for facts in found.index.files
        if (unit := units.acceleration_unit(facts.magnitudes))
    }
    usual = Counter(unit_of.values()).most_common(1)[0][0] if unit_of else None
    odd: dict[tuple[str, str], list[str]] = {}
    for (device, name), unit in unit_of.items():
        if unit != usual:
            odd.setdefault((device, unit), []).append(name)
    for (device, unit), names in odd.items():
        findings.errors.append(
            f"Device {device} seems to record acceleration in {unit} ({listing(names, 3)}), "
            f"and the rest in {usual}. "
            f"Convert to one unit: 1 g is {units.STANDARD_GRAVITY} m/s²."
        )
    # Other sensors have no constant to check against, so compare each device's liveliest file.
    peaks: dict[str, dict[str, float]] = {}
    for device, found in read.items():
        for sensor, magnitude in (item for facts in found.index.files for item in facts.magnitudes.items()):
            peaks.setdefault(sensor, {})[device] = max(peaks.get(sensor, {}).get(device, 0), magnitude)
    for sensor, by_device in peaks.items():
        middle = statistics.median_low(by_device.values())
        for device, peak in by_device.items():
            is_far = middle > 0 and not 1 / SUSPICIOUS_RATIO < peak / middle < SUSPICIOUS_RATIO
            if is_far and not any(device == flagged for flagged, _ in odd):
                findings.warnings.append(
                    f"Device {device}: '{sensor}' is {peak / middle:.3g} times "
                    "as large as is usual on the others. "
                    "Is it in other units, such as m/s² for g, or degrees for radians?"
                )
