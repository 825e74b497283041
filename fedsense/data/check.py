"""Looking over a folder of recordings before any training."""

import statistics
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from common.device_data import count_classes
from common.errors import FedsenseError
from common.limits import MAX_CLASSES
from common.names import distinct_labels, fold, grouped, label_key, listing
from common.settings import Settings
from fedsense.data.private import windows_class
from fedsense.data.training_windows import TrainingWindows
from fedsense.recordings.account import device_account
from fedsense.recordings.files import by_person
from fedsense.recordings.index import Remark, SignalIndex
from fedsense.recordings.layout.listing import existing
from fedsense.recordings.study import agreed_signals, list_folder, taking_part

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
class Checked:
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


def check_recordings(settings: Settings) -> Checked:
    """Read every file as a run would. One file's problem does not hide another's."""
    listed = list_folder(existing(settings.data_dir, "recordings"), settings)
    people, settings = taking_part(by_person(listed.files), settings)
    checked = Checked(
        warnings=[("", text) for text in listed.remarks], errors=[("", text) for text in listed.problems]
    )
    kind = windows_class(settings)
    signals, shared, checked.channels, misfits = agreed_signals(people, settings, kind.reading)
    usable = {str(person): own.index for person, own in signals.items() if own.index.findings.recordings}
    checked.sample_rate = shared.sample_rate
    checked.units = shared.units
    for person, signal in signals.items():
        device = str(person)
        findings = signal.index.findings
        checked.devices[device] = device_account(
            signal.index, [e for e in listed.left_out if e.device == device]
        )
        checked.forms += findings.forms
        # At a site, a run goes on without a file that cannot be read.
        (checked.warnings if person.participant else checked.errors).extend(findings.problems)
        checked.warnings += findings.warnings
        try:
            if device in usable:
                _check_windows(device, kind(signal, settings), checked)
        except FedsenseError as error:
            checked.errors.append((device, str(error)))
    checked.other_files = [
        {"name": e.name, "why": e.why} for e in listed.left_out if e.device not in checked.devices
    ]
    checked.errors += misfits.values()
    _check_sizes(usable, checked)
    _check_spellings(usable, settings, checked)
    classes = distinct_labels(name for index in usable.values() for name in index.classes)
    if len(classes) > MAX_CLASSES:
        checked.errors.append(
            ("", f"The devices have {len(classes)} classes between them; the limit is {MAX_CLASSES}.")
        )
    if usable and settings.label_column and fold(settings.label_column) != "none" and not classes:
        checked.warnings.append(("", f"No file has labels in a column '{settings.label_column}'."))
    if any(file.role == "labels" for file in listed.files):
        for device in (device for device, index in usable.items() if not index.classes):
            checked.warnings.append((device, f"Device {device} has no range in label-file."))
    return checked


def _check_windows(device: str, found: TrainingWindows, checked: Checked) -> None:
    index = found.signal.index
    recordings = index.findings.recordings
    (checked.errors if found.is_too_short else checked.warnings).extend(found.too_short())
    counts = dict(zip(index.classes, count_classes(found.labels, len(index.classes)).tolist(), strict=True))
    labels = [f"{name} {counts[name]}" for name in distinct_labels(index.classes)]
    unlabelled = np.count_nonzero(found.labels < 0)
    if unlabelled:
        labels.append(f"no label {unlabelled}")
    row = [
        device,
        str(sum(len(facts.files) for facts in recordings)),
        f"{index.row_count / index.rate / 3600:.2f}",
        listing(f"{rate:g}" for rate in sorted({facts.own_rate for facts in recordings if facts.own_rate})),
        str(sum(facts.gaps for facts in recordings)),
        str(len(index.channels)),
        str(len(found.windows)),
        str(np.count_nonzero(found.sides()[1])),
        listing(labels, 12),
    ]
    checked.rows.append(row)
    if len(index.flat_channels) == len(index.channels):
        text = f"Device {device} is flat in every channel. Mend its sensor, or name it in exclude-devices."
        checked.errors.append((device, text))


def _check_spellings(read: dict[str, SignalIndex], settings: Settings, checked: Checked) -> None:
    seen = {word: name for index in read.values() for word, name in index.findings.spellings.items()}
    classes: dict[str | None, list[str]] = {}
    for word, name in seen.items():
        classes.setdefault(name and label_key(name), []).append(word)
    for key, words in classes.items():
        name, quoted = seen[words[0]], listing(f"'{word}'" for word in words)
        if key is None:
            checked.spellings.append(f"label-map drops {quoted}.")
        elif words != [name]:
            checked.spellings.append(f"One class, '{name}': {quoted}.")
    if unused := [old for old, _ in settings.label_map if label_key(old) not in map(label_key, seen)]:
        checked.warnings.append(("", f"label-map names {listing(unused)}, which no file has."))


def _check_sizes(read: dict[str, SignalIndex], checked: Checked) -> None:
    """Not every unit can be told, so compare each device's liveliest file."""
    peaks: dict[str, dict[str, float]] = {}
    for device, index in read.items():
        for sensor, magnitude in (
            item for facts in index.findings.recordings for item in facts.magnitudes.items()
        ):
            peaks.setdefault(sensor, {})[device] = max(peaks.get(sensor, {}).get(device, 0), magnitude)
    for sensor, of_device in peaks.items():
        middle = statistics.median_low(of_device.values())
        for device, peak in of_device.items():
            if middle > 0 and not 1 / SUSPICIOUS_RATIO < peak / middle < SUSPICIOUS_RATIO:
                text = (
                    f"Device {device}: '{sensor}' is {peak / middle:.3g} times as large as is usual on the "
                    "others. If it is in another unit, add that to its columns' names, as in 'gx [deg/s]'."
                )
                checked.warnings.append((device, text))
