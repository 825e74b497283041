"""Looking over a folder of recordings before any training."""

import statistics
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from common import sensors as units
from common.device_data import count_classes
from common.errors import FedsenseError
from common.limits import MAX_CLASSES
from common.names import channel_difference, distinct_names, fold, listing
from common.settings import Settings
from fedsense.recordings.device import Recordings, UnreadableError
from fedsense.recordings.index import Remark
from fedsense.recordings.layout.files import RecordingFile, by_device
from fedsense.recordings.parsing import commonest_channels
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
        return lines[:MOST_FORMS] + rest


def check_recordings(settings: Settings) -> Findings:
    """Read every file as a run would. One file's problem does not hide another's."""
    listed = list_folder(settings)
    devices, settings = taking_part(by_device(listed.files), settings)
    findings = Findings(warnings=[("", text) for text in listed.remarks])
    if listed.passed_over:
        findings.warnings.append(
            ("", f"Not read, since they do not fit file-pattern: {listing(listed.passed_over)}.")
        )
    read = {device: found for device, files in devices.items() if (found := _read(files, settings, findings))}
    usable = {device: found for device, found in read.items() if found.facts}
    if usable:
        findings.sample_rate = statistics.median_low(found.index.rate for found in usable.values())
        findings.channels = commonest_channels([found.index.channels for found in usable.values()])
    for device, found in read.items():
        if device in usable and found.index.rate != findings.sample_rate:
            again = _read(found.files, settings.replace(sample_rate=findings.sample_rate), findings)
            found = usable[device] = again or found
        findings.forms += found.index.findings.forms
        findings.warnings += found.index.findings.warnings
        findings.errors += found.index.findings.problems
        if device in usable:
            findings.rows.append(_row(device, found))
            (findings.warnings if len(found.windows) else findings.errors).extend(found.unused())
            _check_columns(device, found, findings)
    _check_units(usable, findings)
    classes = distinct_names(name for found in usable.values() for name in found.index.classes)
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
    labels = [f"{name} {counts[name]}" for name in distinct_names(index.classes)]
    if unlabelled := int((found.labels < 0).sum()):
        labels.append(f"no label {unlabelled}")
    return [
        device,
        str(sum(len(facts.files) for facts in found.facts)),
        f"{index.row_count / index.rate / 3600:.2f}",
        listing(f"{rate:g}" for rate in sorted({facts.own_rate for facts in found.facts if facts.own_rate})),
        str(sum(facts.gaps for facts in found.facts)),
        str(len(index.channels)),
        str(len(found.windows)),
        str(np.count_nonzero(found.sides()[1])),
        listing(labels, 12),
    ]


def _check_columns(device: str, found: Recordings, findings: Findings) -> None:
    if difference := channel_difference(found.index.channels, findings.channels):
        names = listing((facts.name for facts in found.facts), 3)
        findings.errors.append((names, f"{names}: {difference}."))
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


def _check_units(read: dict[str, Recordings], findings: Findings) -> None:
    unit_of = {
        (device, facts.name): unit
        for device, found in read.items()
        for facts in found.facts
        if (unit := units.acceleration_unit(facts.magnitudes))
    }
    usual = Counter(unit_of.values()).most_common(1)[0][0] if unit_of else None
    odd: dict[tuple[str, str], list[str]] = {}
    for (device, name), unit in unit_of.items():
        if unit != usual:
            odd.setdefault((device, unit), []).append(name)
    for (device, unit), names in odd.items():
        text = (
            f"Device {device} seems to record acceleration in {unit} ({listing(names, 3)}), and the rest in "
            f"{usual}. Convert to one unit: 1 g is {units.STANDARD_GRAVITY} m/s²."
        )
        findings.errors.append((device, text))
    # Other sensors have no constant to check against, so compare each device's liveliest file.
    peaks: dict[str, dict[str, float]] = {}
    for device, found in read.items():
        for sensor, magnitude in (item for facts in found.facts for item in facts.magnitudes.items()):
            peaks.setdefault(sensor, {})[device] = max(peaks.get(sensor, {}).get(device, 0), magnitude)
    for sensor, of_device in peaks.items():
        middle = statistics.median_low(of_device.values())
        for device, peak in of_device.items():
            is_far = middle > 0 and not 1 / SUSPICIOUS_RATIO < peak / middle < SUSPICIOUS_RATIO
            if is_far and not any(device == flagged for flagged, _ in odd):
                text = (
                    f"Device {device}: '{sensor}' is {peak / middle:.3g} times as large as is usual on the "
                    "others. Is it in other units, such as m/s² for g, or degrees for radians?"
                )
                findings.warnings.append((device, text))
