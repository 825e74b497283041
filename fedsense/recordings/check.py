"""Looking over a folder of recordings before any training."""

import statistics
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from common.device_data import count_classes
from common.errors import FedsenseError
from common.limits import MAX_CLASSES
from common.names import channel_difference, distinct_labels, fold, grouped, label_key, listing
from common.settings import Settings
from fedsense.recordings.account import device_account
from fedsense.recordings.agreement import Form, agreed, commonest, sharing_advice
from fedsense.recordings.device import Recordings, UnreadableError
from fedsense.recordings.files import RecordingFile, by_device
from fedsense.recordings.index import LABEL, LEFT_OUT, Remark
from fedsense.recordings.source import list_folder, taking_part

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
MOST_FORMS = 12


@dataclass
class Findings:
    """A row for each readable device. Errors would stop or spoil a run; warnings are worth a look."""

    rows: list[list[str]] = field(default_factory=list)
    devices: dict[str, dict[str, Any]] = field(default_factory=dict)  # each one's account
    other_files: list[dict[str, str]] = field(default_factory=list)
    units: tuple[str, ...] = ()
    spellings: list[str] = field(default_factory=list)
    channels: tuple[str, ...] = ()
    sample_rate: float | None = None
    forms: list[Remark] = field(default_factory=list)
    errors: list[Remark] = field(default_factory=list)
    warnings: list[Remark] = field(default_factory=list)

    @property
    def understood(self) -> list[str]:
        """A line for each way in which files were read."""
        by_form: dict[str, dict[str, None]] = {}
        for name, form in self.forms:
            by_form.setdefault(form, {})[name] = None
        lines = [f"{listing(names, 2)}: {form}." for form, names in by_form.items()]
        rest = [f"And {len(lines) - MOST_FORMS} more forms."] if len(lines) > MOST_FORMS else []
        return lines[:MOST_FORMS] + rest + self.spellings

    def as_json(self) -> dict[str, Any]:
        """Return what `check --json` prints."""
        return {
            "ready": bool(self.rows and not self.errors),
            "channels": self.channels,
            "sample_rate": self.sample_rate,
            "units": self.units,
            "devices": self.devices,
            "other_files": self.other_files,
            "notes": self.understood,
            "warnings": grouped(self.warnings),
            "problems": grouped(self.errors),
        }


def check_recordings(settings: Settings) -> Findings:
    """Read every file as a run would. One file's problem does not hide another's."""
    listed = list_folder(settings)
    devices, settings = taking_part(by_device(listed.files), settings)
    findings = Findings(
        warnings=[("", text) for text in listed.remarks], errors=[("", text) for text in listed.problems]
    )
    if listed.passed_over:
        findings.warnings.append(
            ("", f"Not read, since they do not fit file-pattern: {listing(listed.passed_over)}.")
        )
    read = {device: found for device, files in devices.items() if (found := _read(files, settings, findings))}
    usable = {device: found for device, found in read.items() if found.facts}
    forms, shared = [found.index.form for found in usable.values()], settings
    if usable:
        shared = agreed(settings, forms)
        findings.sample_rate, findings.units = shared.sample_rate, shared.units
        findings.channels = (usual := commonest(forms)).channels
    for device, found in read.items():
        if device in usable and not (form := found.index.form).fits(shared):
            own = shared if form.is_like(usual) else shared.replace(channels=settings.channels)
            found = _read(found.files, own, findings) or found
            usable[device] = found if found.facts else usable[device]
        findings.devices[device] = device_account(
            found.index, [e for e in listed.left_out if e.device == device]
        )
        findings.forms += found.index.findings.forms
        findings.warnings += found.index.findings.warnings
        findings.errors += found.index.findings.problems
        if found.facts:
            findings.rows.append(_row(device, found))
            (findings.warnings if len(found.windows) else findings.errors).extend(found.unused())
            _check_columns(device, found, forms, findings)
    findings.other_files = [{"name": e.name, "why": e.why} for e in listed.left_out if e.device not in read]
    _check_sizes(usable, findings)
    _check_spellings(usable, settings, findings)
    classes = distinct_labels(name for found in usable.values() for name in found.index.classes)
    if len(classes) > MAX_CLASSES:
        findings.errors.append(
            ("", f"The devices have {len(classes)} classes between them; the limit is {MAX_CLASSES}.")
        )
    if usable and settings.label_column and fold(settings.label_column) != "none" and not classes:
        findings.warnings.append(("", f"No file has labels in a column '{settings.label_column}'."))
    if any(file.role == "labels" for file in listed.files):
        for device in (device for device, found in usable.items() if not found.index.classes):
            findings.warnings.append((device, f"Device {device} has no range in label-file."))
    return findings


def _read(files: list[RecordingFile], settings: Settings, findings: Findings) -> Recordings | None:
    """Return the device's recordings, less any that cannot be read."""
    try:
        try:
            return Recordings(files, settings)
        except UnreadableError as error:
            return Recordings(files, settings, error.index)
    except FedsenseError as error:
        findings.errors.append((files[0].device, str(error)))
        return None


def _row(device: str, found: Recordings) -> list[str]:
    index = found.index
    counts = dict(zip(index.classes, count_classes(found.labels, len(index.classes)).tolist(), strict=True))
    labels = [f"{name} {counts[name]}" for name in distinct_labels(index.classes)]
    if unlabelled := int((found.labels < 0).sum()):
        labels.append(f"no label {unlabelled}")
    return [
        device,
        str(sum(len(facts.files) for facts in found.facts)),
        f"{index.lengths[index.stretches[:, LABEL] != LEFT_OUT].sum() / index.rate / 3600:.2f}",
        listing(f"{rate:g}" for rate in sorted({facts.own_rate for facts in found.facts if facts.own_rate})),
        str(sum(facts.gaps for facts in found.facts)),
        str(len(index.channels)),
        str(len(found.windows)),
        str(np.count_nonzero(found.sides()[1])),
        listing(labels, 12),
    ]


def _check_columns(device: str, found: Recordings, forms: list[Form], findings: Findings) -> None:
    if difference := channel_difference(found.index.channels, findings.channels):
        names = listing((facts.name for facts in found.facts), 3)
        findings.errors.append((names, f"{names}: {difference}. {sharing_advice(forms)}".strip()))
    if flat := found.flat_channels():
        is_dead = len(flat) == len(found.index.channels)
        text = (
            f"Device {device} is flat: {listing(flat)} never {'vary' if len(flat) > 1 else 'varies'}. Is its "
            "sensor stuck?"
        )
        (findings.errors if is_dead else findings.warnings).append((device, text))
    for facts in found.facts:
        texts = [
            f", column '{name}' only ever rises. If it is the time, set time-column; if a counter, list the "
            "others in channels."
            for name in facts.rising
        ]
        if facts.empty_cells:
            counts = listing(f"{count} in '{name}'" for name, count in facts.empty_cells.items())
            texts.append(f" has empty cells: {counts}. Short runs are filled; long ones are gaps.")
        if facts.rows > 1 and (stuck := [name for name in facts.flat if name not in flat]):
            texts.append(f" is flat in {listing(stuck)}.")
        findings.warnings += [(facts.name, facts.name + text) for text in texts]


def _check_spellings(read: dict[str, Recordings], settings: Settings, findings: Findings) -> None:
    seen = {word: name for found in read.values() for word, name in found.index.findings.spellings.items()}
    classes: dict[str | None, list[str]] = {}
    for word, name in seen.items():
        classes.setdefault(name and label_key(name), []).append(word)
    for key, words in classes.items():
        name, quoted = seen[words[0]], listing(f"'{word}'" for word in words)
        if key is None:
            findings.spellings.append(f"label-map drops {quoted}.")
        elif words != [name]:
            findings.spellings.append(f"One class, '{name}': {quoted}.")
    if unused := [old for old, _ in settings.label_map if label_key(old) not in map(label_key, seen)]:
        findings.warnings.append(("", f"label-map names {listing(unused)}, which no file has."))


def _check_sizes(read: dict[str, Recordings], findings: Findings) -> None:
    """Not every unit can be told, so compare each device's liveliest file."""
    peaks: dict[str, dict[str, float]] = {}
    for device, found in read.items():
        for sensor, magnitude in (item for facts in found.facts for item in facts.magnitudes.items()):
            peaks.setdefault(sensor, {})[device] = max(peaks.get(sensor, {}).get(device, 0), magnitude)
    for sensor, of_device in peaks.items():
        middle = statistics.median_low(of_device.values())
        for device, peak in of_device.items():
            if middle > 0 and not 1 / SUSPICIOUS_RATIO < peak / middle < SUSPICIOUS_RATIO:
                text = (
                    f"Device {device}: '{sensor}' is {peak / middle:.3g} times as large as is usual on the "
                    "others. If it is in another unit, add that to its columns' names, as in 'gx [deg/s]'."
                )
                findings.warnings.append((device, text))
