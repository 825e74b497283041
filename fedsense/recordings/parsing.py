"""Reading a participant's files once, into one even signal on disk and an index of it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO

import numpy as np

from common.errors import FedsenseError
from common.names import channel_difference, fold, listing
from common.settings import Settings
from common.store.row_file import RowFile
from fedsense.recordings.agreement import Form, agreed, commonest, sharing_advice
from fedsense.recordings.audit import channel_warnings, label_codes
from fedsense.recordings.files import RecordingFile, by_person
from fedsense.recordings.index import LABEL, FileAccount, Findings, LabelAccount, RecordingFacts, SignalIndex
from fedsense.recordings.label_book import LabelBook
from fedsense.recordings.labels.coverage import Coverage
from fedsense.recordings.labels.matching import share_out
from fedsense.recordings.labels.overlay import with_labels
from fedsense.recordings.labels.ranges import RangeTable
from fedsense.recordings.labels.reading import read_ranges
from fedsense.recordings.layout.wearers import merging_advice
from fedsense.recordings.meeting import dated_order, joined, rewritten
from fedsense.recordings.notes import EmptyTableError
from fedsense.recordings.overlaps import copied_rows
from fedsense.recordings.planning import DeviceFiles, Planned, plan_device
from fedsense.recordings.reading import RecordingReader
from fedsense.recordings.stillness import with_frozen_marked, with_unworn_marked
from fedsense.recordings.true_time import with_true_times
from fedsense.recordings.units import commonest_units, differ
from fedsense.recordings.writing import SignalWriter

SLOW_RATIO = 5


class Parser:
    """Writes some files' signal to `output` as float32 rows, at `rate` Hz or else at the settings' rate.

    One recording's problem does not hide another's: all are in the index's findings.
    """

    reader_class = RecordingReader

    def __init__(
        self, files: Sequence[RecordingFile], settings: Settings, rate: float | None, output: BinaryIO
    ) -> None:
        self.files = files
        self.settings = settings
        self._rate = rate
        self.output = output

    def parse(self) -> SignalIndex:
        index = self._written(self.settings)
        codes = self.label_codes(index)
        if codes:
            earlier = index.findings
            others = tuple(name for name in index.channels if name not in codes)
            index = self._written(self.settings.replace(channels=others))
            _account_for_codes(earlier, codes, index.findings)
        index = self.audited(index)
        index.findings.warnings += channel_warnings(index)
        index.findings.labels += _own_labels(index, self.files)
        return index

    def rows(self, index: SignalIndex) -> RowFile:
        return RowFile(Path(self.output.name), (index.row_count, len(index.channels)), "float32")

    def label_codes(self, index: SignalIndex) -> list[str]:
        return [] if self.settings.channels else label_codes(index, self.rows(index))

    def audited(self, index: SignalIndex) -> SignalIndex:
        """Leave out copies, join the files that meet, and mark the time that must not be trained on."""
        files = [self.files[facts.files[0]] for facts in index.findings.recordings]
        index, is_copy = index.split(copied_rows(index, self.rows(index), files))
        order = dated_order(index, files)
        index = rewritten(index, self.rows(index), order[~is_copy[order]], self.output)
        index, begins_clock = joined(index, files, self.settings.max_gap)
        index = with_unworn_marked(index, self.rows(index), begins_clock)
        return with_frozen_marked(index, self.rows(index))

    def _written(self, settings: Settings) -> SignalIndex:
        findings = Findings()
        plan = plan_device(self.files, settings, findings, self.reader_class.source_class)
        _require_one_sensor(plan)
        tables = _label_tables(plan.label_files, settings, findings)
        if not (plan.recordings or findings.problems):
            names = listing(file.name for file in self.files)
            findings.problems.append(
                (names, f"{names}: there are no rows of numbers, so nothing is readable.")
            )
        forms = [planned.form for planned in plan.recordings] or [Form((), 1.0, ())]
        usual = commonest(forms)
        settings = agreed(settings, forms).replace(channels=usual.channels)
        rate = self._rate or settings.sample_rate or 1
        own_units = commonest_units(form.units for form in forms)
        kept_units = [word for word in own_units if not differ([word], settings.units)]
        new_units = [word for word in settings.units if differ([word], own_units)]
        findings.units = commonest_units([kept_units, new_units])
        shares, strays = share_out(tables, [planned.recording for planned in plan.recordings])
        findings.warnings += strays
        book = LabelBook(settings.label_map)
        writer = SignalWriter(self.output, usual.channels, rate)
        coverage = Coverage(tables, book)
        numbers = {file.name: at for at, file in enumerate(self.files)}
        of_times = []
        for planned, own in zip(plan.recordings, shares, strict=True):
            recording = planned.recording
            files = [numbers[file.name] for file in recording.files]
            facts = RecordingFacts(name=recording.name, files=files, own_rate=planned.form.rate)
            facts.header = plan.headers[recording.files[0].name]
            try:
                _require_channels(planned, usual, forms)
                reader = self.reader_class(recording, settings, rate, book, own, plan.kept)
                writer.add(len(findings.recordings), reader, facts)
                _account_for(reader, facts, rate, findings)
                of_times.append([share for share in own if not share.table.counts_rows])
                if reader.by_row:
                    coverage.add_rows(recording.name, reader.by_row, facts.rows_a_step * rate)
            except FedsenseError as error:
                findings.problems.append((recording.name, str(error)))
                for file in recording.files:
                    findings.leave_out(file.name, str(error))
        writer.drop_unfinished()
        self.output.flush()
        table = np.concatenate(writer.stretches)
        index = SignalIndex(
            usual.channels, (), rate, writer.row_count, findings, table[:, :-1], table[:, -1] > 0
        )
        firsts = [self.files[facts.files[0]] for facts in findings.recordings]
        index = with_labels(
            with_true_times(index, firsts, settings.timezone), of_times, settings, book, coverage
        )
        is_alone = not all(f.name.startswith(f"{f.device}/") for f in self.files if f.role == "table")
        problems, warnings = coverage.misses(is_alone=is_alone)
        findings.problems += problems
        findings.warnings += warnings
        findings.spellings = book.spellings
        findings.labels = coverage.accounts()
        return replace(index, classes=tuple(book.names))


def _require_one_sensor(plan: DeviceFiles) -> None:
    """Refuse recordings by different sensors that are only assumed to be one person's."""
    files = [planned.recording.files[0] for planned in plan.recordings]
    for own in by_person(file for file in files if file.is_assumed).values():
        firsts = {plan.headers[file.name].serial: file.name for file in reversed(own)}
        firsts.pop(None, None)
        apart = list(pairwise(sorted(firsts.values())))
        if apart:
            cause = f"{apart[0][0]} and {apart[0][1]} come from sensors with different serial numbers."
            raise FedsenseError(f"{cause} {merging_advice(own, apart)}")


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


def _label_tables(files: list[RecordingFile], settings: Settings, findings: Findings) -> list[RangeTable]:
    """Read the tables of ranges, and note what is wrong with any."""
    tables = []
    for file in files:
        try:
            if fold(settings.label_file or "") == "none":
                findings.leave_out(file.name, "ranges, not read under label-file=none", findings.forms)
            else:
                tables.append(read_ranges(file, settings))
                findings.files[file.name] = FileAccount(name=file.name, role="labels")
        except EmptyTableError as error:  # such as a sheet of instructions
            findings.leave_out(file.name, str(error), None if file.member else findings.problems)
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
