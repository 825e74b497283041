"""Reading a device's files once, into one even signal on disk and an index of it."""

from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from common.errors import FedsenseError
from common.names import channel_difference, fold, listing
from common.settings import Settings
from common.store.row_file import RowFile
from fedsense.recordings.agreement import Form, agreed, commonest, sharing_advice
from fedsense.recordings.audit import frozen_rows, label_codes, repeated_rows, repeated_slots, unworn_rows
from fedsense.recordings.files import RecordingFile
from fedsense.recordings.index import (
    FIRST_ROW,
    LABEL,
    RECORDING,
    START_TIME,
    FileAccount,
    Findings,
    LabelAccount,
    RecordingFacts,
    Seconds,
    SignalIndex,
)
from fedsense.recordings.label_book import LabelBook
from fedsense.recordings.labels.coverage import Coverage
from fedsense.recordings.labels.matching import share_out
from fedsense.recordings.labels.ranges import RangeTable, read_ranges
from fedsense.recordings.overlaps import overlaps
from fedsense.recordings.planning import Planned, plan_device
from fedsense.recordings.reading import RecordingReader
from fedsense.recordings.units import commonest_units, differ
from fedsense.recordings.writing import SignalWriter

SLOW_RATIO = 5
SAME_TIME = (
    "{} covers the same time as {}, and is read after it, not beside it. If they are sensors of one "
    "recording, "
    "mark what differs with {{sensor}} in file-pattern."
)


def parse_device(files: Sequence[RecordingFile], settings: Settings, output: BinaryIO) -> SignalIndex:
    """Write the files' signal to `output` as float32 rows, and leave out what must not be trained on.

    One recording's problem does not hide another's: all are in the index's findings.
    """
    index, signal = _parsed(files, settings, output)
    if not (settings.channels or settings.dp_epsilon) and (codes := label_codes(index, signal)):
        earlier, rest = index.findings, tuple(name for name in index.channels if name not in codes)
        output.seek(0)
        output.truncate()
        index, signal = _parsed(files, settings.replace(channels=rest), output)
        _account_for_codes(earlier, codes, index.findings)
    if settings.dp_unit == "window":
        return index.without(repeated_slots(index, settings.window))
    findings, left_out = index.findings, [frozen_rows(index, signal)]
    for first, end in left_out[0].tolist():
        _leave_out(
            index, first, end, "repeats one row for {:,.0f} s, as a sleeping logger does. That is a gap."
        )
    for first, end in unworn_rows(index, signal).tolist():
        if still := end - first - np.diff(left_out[0].clip(first, end)).sum():
            _leave_out(
                index, first, first + still, "lies still for {:,.0f} s, so it was not worn. That is a gap."
            )
            left_out.append(np.array([[first, end]]))
    if len(findings.recordings) > 1:
        pairs, forms = overlaps(findings.recordings, files, index.stretches, index.row_count, index.rate)
        findings.forms += forms
        for later, earlier_one in sorted(pairs.items()):
            name, other = (findings.recordings[number].name for number in (later, earlier_one))
            left_out.append(ranges := repeated_rows(index, signal, later, earlier_one))
            if len(ranges):
                copied = "is a copy of " + other.replace("{", "{{").replace("}", "}}")
                _leave_out(
                    index,
                    ranges[0, 0],
                    ranges[0, 0] + np.diff(ranges).sum(),
                    copied + " for {:,.0f} s, which are left out.",
                )
            else:
                findings.warnings.append((name, SAME_TIME.format(name, other)))
    index = index.without(np.concatenate(left_out))
    findings.labels += _own_labels(index, files)
    return index


def _leave_out(index: SignalIndex, first: int, end: int, cause: str) -> None:
    stretch = index.stretches[np.searchsorted(index.stretches[:, FIRST_ROW], first, side="right") - 1]
    facts, seconds = index.findings.recordings[stretch[RECORDING]], (end - first) / index.rate
    start = facts.clock.at(float(stretch[START_TIME] + (first - stretch[FIRST_ROW]) * 1e6 / index.rate))
    index.findings.warnings.append((facts.name, f"{facts.name}, from {start}: it {cause.format(seconds)}"))
    own = facts.seconds
    kept = max(1 - seconds / (own.measured + own.filled + own.upsampled), 0)
    facts.seconds = Seconds(
        measured=own.measured * kept,
        filled=own.filled * kept,
        upsampled=own.upsampled * kept,
        gap=own.gap + seconds,
    )
    facts.gaps += 1


def _account_for_codes(earlier: Findings, codes: list[str], findings: Findings) -> None:
    why = "it changes only with the label or the file, so it would give the label away"
    for name, file in earlier.files.items():
        for column in (each for each in file.columns if each.role == "channel" and each.name in codes):
            column.role, column.why = "ignored", why
        findings.files[name].columns = file.columns
    name = findings.recordings[0].name if findings.recordings else ""
    findings.warnings += [
        (name, f"{name}, column '{code}' is left out, unless channels names it: {why}.") for code in codes
    ]


def _parsed(
    files: Sequence[RecordingFile], settings: Settings, output: BinaryIO
) -> tuple[SignalIndex, RowFile]:
    findings = Findings()
    plan = plan_device(files, settings, findings)
    tables = label_tables(plan.label_files, settings, findings)
    if not (plan.recordings or findings.problems):
        names = listing(file.name for file in files)
        findings.problems.append((names, f"{names}: there are no rows of numbers, so nothing is readable."))
    forms = [planned.form for planned in plan.recordings] or [Form((), 1.0, ())]
    usual = commonest(forms)
    settings = agreed(settings, forms).replace(channels=usual.channels)
    rate, own_units = settings.sample_rate or 1, commonest_units(form.units for form in forms)
    findings.units = commonest_units(
        [
            [word for word in own_units if not differ([word], settings.units)],
            [word for word in settings.units if differ([word], own_units)],
        ]
    )
    shares, strays = share_out(tables, [planned.recording for planned in plan.recordings])
    findings.warnings += strays
    book = LabelBook(settings.label_map)
    writer, coverage = SignalWriter(output, usual.channels, rate), Coverage(tables, book)
    numbers = {file.name: at for at, file in enumerate(files)}
    for planned, own in zip(plan.recordings, shares, strict=True):
        recording = planned.recording
        facts = RecordingFacts(
            name=recording.name, files=[numbers[f.name] for f in recording.files], own_rate=planned.form.rate
        )
        try:
            _require_channels(planned, usual, forms)
            reader = RecordingReader(recording, settings, rate, book, own, plan.kept)
            writer.add(len(findings.recordings), reader, facts)
            _account_for(reader, facts, rate, findings)
            reader.account_for(coverage)
        except FedsenseError as error:
            findings.problems.append((recording.name, str(error)))
            for file in recording.files:
                findings.leave_out(file.name, str(error))
    problems, warnings = coverage.misses(
        is_alone=not all(f.name.startswith(f"{f.device}/") for f in files if f.role == "table")
    )
    findings.problems += problems
    findings.warnings += warnings
    table = np.concatenate([np.empty((0, 5), np.int64), *writer.stretches])
    index = SignalIndex(
        usual.channels, tuple(book.names), rate, writer.row_count, findings, table[:, :4], table[:, 4]
    )
    findings.spellings, findings.labels = book.spellings, coverage.accounts()
    output.flush()
    return index, RowFile(Path(output.name), (index.row_count, len(index.channels)), "float32")


def _account_for(reader: RecordingReader, facts: RecordingFacts, rate: float, findings: Findings) -> None:
    findings.warnings += reader.warnings()
    findings.forms += reader.forms
    findings.recordings.append(facts)
    for log in reader.logs:
        findings.files[log.name].rows = log.counts
    if facts.own_rate and SLOW_RATIO * facts.own_rate <= 1.03 * rate:
        text = (
            f"{facts.name} has {facts.own_rate:g} rows a second, and is raised to {rate:g} Hz. Quick "
            f"motion is "
            "missing from it. Lower sample-rate, or leave its device out with exclude-devices."
        )
        findings.warnings.append((facts.name, text))
    for change in dict.fromkeys(facts.conversions.values()):
        names = listing(name for name, own in facts.conversions.items() if own == change)
        findings.forms.append((facts.name, f"{names} converted {change}"))


def _own_labels(index: SignalIndex, files: Sequence[RecordingFile]) -> list[LabelAccount]:
    """Account for the labels in the recordings' own columns and paths, which cannot miss the signal."""
    labels, findings = index.stretches[:, LABEL], index.findings
    seconds = np.bincount(labels[labels >= 0], index.lengths[labels >= 0], len(index.classes)) / index.rate
    columns = {
        f"column '{c.name}'" for file in findings.files.values() for c in file.columns if c.role == "label"
    }
    source = " or ".join([*sorted(columns), *["the path"] * any(file.label for file in files)])
    return [
        LabelAccount(label=name, becomes=name, source=source, stated_seconds=rest, seconds=rest)
        for name, whole in zip(index.classes, seconds.tolist(), strict=True)
        if source
        and (rest := round(whole - sum(each.seconds for each in findings.labels if each.becomes == name), 3))
        > 0.1
    ]


def label_tables(files: list[RecordingFile], settings: Settings, findings: Findings) -> list[RangeTable]:
    """Read the tables of ranges, and note what is wrong with any."""
    tables = []
    for file in files:
        try:
            if fold(settings.label_file or "") == "none" or (settings.label_file and file.role != "labels"):
                findings.leave_out(
                    file.name, "ranges that label-file does not name, not read", findings.forms
                )
            else:
                tables.append(read_ranges(file, settings))
                findings.files[file.name] = FileAccount(name=file.name, role="labels")
        except FedsenseError as error:
            findings.leave_out(
                file.name, str(error), findings.warnings if file.role == "candidate" else findings.problems
            )
    return tables


def _require_channels(planned: Planned, usual: Form, forms: list[Form]) -> None:
    own, sensor = planned.form, planned.recording.files[0].sensor
    if own.channels and fold(f"{sensor}_{own.channels[0]}") in map(
        fold, usual.channels
    ):  # its other sensors' files are missing
        own = own._replace(channels=tuple(f"{sensor}_{name}" for name in own.channels))
    if (difference := channel_difference(own.channels, usual.channels)) and not own.is_like(usual):
        advice = sharing_advice([usual, *(own if form == planned.form else form for form in forms)]) or (
            "If the files are sensors of one recording, mark what differs with {sensor} in file-pattern."
        )
        raise FedsenseError(f"{planned.recording.name}: {difference}. {advice}")
