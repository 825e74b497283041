"""Opening a folder as `predict` does, but with its labels."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from common.errors import FedsenseError
from common.names import fold, grouped, require_among
from common.options import Overrides, given
from common.settings import Settings
from common.store.model_file import StoredModel
from fedsense.model.predicting import warn
from fedsense.model.reading import reading_settings
from fedsense.model.sources import Opened
from fedsense.recordings.files import FRAME_INDEX, RecordingFile, by_device
from fedsense.recordings.index import Findings, Remark
from fedsense.recordings.label_book import LabelBook
from fedsense.recordings.labels.coverage import Coverage
from fedsense.recordings.labels.matching import share_out
from fedsense.recordings.layout.label_files import named_files, with_label_path
from fedsense.recordings.layout.listing import find_recordings, single_file
from fedsense.recordings.layout.walking import is_folder
from fedsense.recordings.parsing import label_tables
from fedsense.recordings.planning import plan_device
from fedsense.recordings.reading import RecordingReader
from fedsense.recordings.signal.resampling import Piece


class Labelled:
    """A recording of `device`. As it is read, `stretches` gathers (start, end, label) in microseconds.

    They are kept by the number of gaps before them, since a clock may step back across one.
    """

    def __init__(self, device: str, reader: RecordingReader) -> None:
        self.device, self._reader = device, reader
        self.opened = Opened(reader.name, reader.signal, self._pieces(), is_alone=False)
        self.stretches: dict[int, list[tuple[float, float, int]]] = {}

    def _pieces(self) -> Iterator[Piece]:
        gaps = 0
        for piece in self._reader.pieces():
            rows, step, gaps = piece.rows, 1e6 / self._reader.signal.rate, gaps + piece.follows_gap
            firsts, run = (
                np.flatnonzero(np.diff(rows.labels, prepend=-2)),
                self.stretches.setdefault(gaps, []),
            )
            ends = np.append(rows.times[firsts[1:]], rows.times[-1] + step)
            found = list(
                zip(rows.times[firsts].tolist(), ends.tolist(), rows.labels[firsts].tolist(), strict=True)
            )
            if run and run[-1][2] == found[0][2]:
                found[0] = (run.pop()[0], *found[0][1:])
            run += found
            yield piece


def _holds(folder: Path, table: str) -> bool:
    names = [path.relative_to(folder).as_posix() for path in folder.rglob("*")]
    return bool(named_files(folder, names, table, may_lack=True))


def _listed(folder: Path, settings: Settings, is_own_pattern: bool) -> list[RecordingFile]:
    """List a folder as training would or, if the model's pattern does not fit, as a part of such a folder."""
    try:
        listed = find_recordings(folder, settings)
    except FedsenseError:
        if is_own_pattern or not settings.file_pattern:
            raise
        listed = find_recordings(folder, settings, is_part=True)
    for text in (*listed.problems, *listed.remarks):
        warn(text)
    return listed.files


class LabelledFolder:
    """The recordings of a folder or of one file. Their labels are numbers in `book`."""

    def __init__(self, stored: StoredModel, path: Path, overrides: Overrides) -> None:
        path = path.expanduser().absolute()
        if not path.exists():
            raise FedsenseError(f"Cannot read {path}: No such file or directory.")
        folder = path if is_folder(path) else path.parent
        # Who was held out or left out in training says nothing of this folder.
        changes: dict[str, object] = {"holdout_devices": None, "exclude_devices": None}
        if (table := stored.settings.label_file) and fold(table) != "none" and not _holds(folder, table):
            changes["label_file"] = None
        if (folder / FRAME_INDEX).exists():  # a DataFrame has its own columns
            changes |= dict.fromkeys(("time_column", "time_unit", "label_column", "sensor_column"))
        fresh = replace(stored, settings=stored.settings.replace(**changes))
        self.settings = settings = reading_settings(fresh, with_label_path(given(overrides), folder))
        self.book, self._rate = LabelBook(settings.label_map), stored.federation.layout.sample_rate
        is_own = "file-pattern" in given(overrides)
        devices = by_device(
            _listed(path, settings, is_own) if folder == path else single_file(path, settings)
        )
        require_among(devices, "holdout-devices", settings.holdout_devices)
        require_among(devices, "exclude-devices", settings.exclude_devices)
        chosen = set(map(fold, settings.holdout_devices or devices))
        self.devices = {
            d: own for d, own in devices.items() if fold(d) in chosen and not settings.excludes(d)
        }

    def __iter__(self) -> Iterator[Labelled]:
        remarks: list[Remark] = []
        for device, files in self.devices.items():
            findings = Findings()
            plan = plan_device(files, self.settings, findings)
            tables = label_tables(plan.label_files, self.settings, findings)
            if findings.problems:
                raise FedsenseError(grouped(findings.problems)[0])
            shares, strays = share_out(tables, [planned.recording for planned in plan.recordings])
            remarks += [*findings.warnings, *strays]
            coverage = Coverage(tables, self.book)
            for planned, own in zip(plan.recordings, shares, strict=True):
                reader = RecordingReader(planned.recording, self.settings, self._rate, self.book, own)
                yield Labelled(device, reader)
                remarks += reader.warnings()
                reader.account_for(coverage)
            problems, misses = coverage.misses(is_alone=len(self.devices) == 1)
            if problems:
                raise FedsenseError(grouped(problems)[0])
            remarks += misses
        for text in grouped(remarks):
            warn(text)
