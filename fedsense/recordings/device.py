"""One device's recordings as windows, with their labels, places and sides."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from common import limits
from common.arrays import Array, digest
from common.device_data import BETWEEN, EARLY, LATE, DeviceData, Split, Timeline
from common.errors import FedsenseError
from common.federation import MAX_NOTES, HeldOut, Layout
from common.names import distinct_labels, distinct_names, fold, grouped, listing
from common.sensors import AS_RECORDED
from common.settings import Settings
from common.store.atomic import replacing
from common.store.cache import Cache, Entry, mark_used
from common.store.row_file import RowFile
from fedsense.recordings.files import RecordingFile
from fedsense.recordings.holdout import VALIDATION_SHARE, hold_out_by_place, hold_out_in_time
from fedsense.recordings.index import LABEL, Remark, SignalIndex
from fedsense.recordings.layout.snapshot import as_of_now, changed
from fedsense.recordings.timeline import timeline_of

# The settings that decide how a file is read.
READING_KEYS = (
    "channels",
    "columns",
    "time-column",
    "label-column",
    "time-unit",
    "date-order",
    "encoding",
    "max-gap",
    "sample-rate",
    "logger",
    "skip-rows",
    "sensor-column",
    "label-file",
    "label-columns",
    "label-map",
    "units",
)

SLOTS_TOGETHER = 3  # are held out or trained on alike, since neighbours resemble each other


class UnreadableError(FedsenseError):
    """Some of a device's files cannot be read. `index` has the rest, and every problem."""

    def __init__(self, index: SignalIndex) -> None:
        super().__init__(grouped(index.findings.problems)[0])
        self.index = index


def _cache_key(files: Sequence[RecordingFile], settings: Settings) -> object:
    flat = settings.flat()
    fields = [(f.digest, f.name, f.device, f.label, f.sensor, f.recording, f.role) for f in files]
    return (
        fields,
        [flat[name] for name in READING_KEYS],
        bool(settings.dp_epsilon),
        settings.dp_unit == "window" and settings.window,
    )


def cached_signal(files: Sequence[RecordingFile], settings: Settings) -> tuple[SignalIndex, RowFile]:
    """Return the signal of files that have their digests, parsing them if it is not in the cache."""
    cache, key = Cache(settings.cache_dir), _cache_key(files, settings)
    # The roll call reads the files as they are, and then usually fixes the run's rate and units at that.
    for left in ({"units": None, "sample_rate": None}, {"units": None}, {"sample_rate": None}):
        earlier = settings.replace(**left)
        is_alike = earlier != settings and (AS_RECORDED in earlier.units) == (AS_RECORDED in settings.units)
        if is_alike and cache.path("signal", _cache_key(files, earlier)).exists():
            index, signal = cached_signal(files, earlier)
            if index.form._replace(channels=settings.channels).fits(settings):
                return index, signal
    path = cache.path("signal", key, ".rows")

    def parse() -> Entry:
        from fedsense.recordings.parsing import parse_device

        if file := changed(files):
            raise FedsenseError(f"{file.name} has changed since the roll call, and not only at its end.")
        with replacing(path) as output:
            index = parse_device(files, settings, output)
            if index.findings.problems:
                raise UnreadableError(index)
        return index.to_entry()

    index = SignalIndex.from_entry(cache.fetch("signal", key, parse))
    signal = RowFile(path, (index.row_count, len(index.channels)), "float32")
    if not signal.is_whole():
        parse()
    mark_used(path)
    return index, signal


class Recordings:
    """All windows of some files, in file and time order.

    With `index`, that of an `UnreadableError`, they can be counted but not read.
    """

    def __init__(
        self, files: Sequence[RecordingFile], settings: Settings, index: SignalIndex | None = None
    ) -> None:
        self.files, self._settings = as_of_now(files, Cache(settings.cache_dir)), settings
        self._content = digest([file.digest for file in self.files])
        if index is None:
            self.index, signal = cached_signal(self.files, settings)
        else:
            self.index, signal = (
                index,
                RowFile(Path(os.devnull), (index.row_count, len(index.channels)), "float32"),
            )
        self.facts = self.index.findings.recordings
        if (most := self.index.row_count // settings.hop) > limits.MAX_SAMPLES:
            raise FedsenseError(
                f"{most:,} windows are over the limit of {limits.MAX_SAMPLES:,}. Raise stride."
            )
        self.windows = self.index.windows(signal, settings.window, settings.hop)
        self.labels, self._numbers = (
            self.index.stretches[self.windows.stretches, LABEL],
            self.windows.times.recordings,
        )

    def place(self, window: int) -> tuple[RecordingFile, float | str, float | str]:
        """Return a window's file, and its start and end in that file's own times."""
        start, facts = float(self.windows.times.starts[window]), self.facts[self._numbers[window]]
        end = start + self._settings.window * (1e6 / self.index.rate)
        return self.files[facts.files[0]], facts.clock.at(start), facts.clock.at(end)

    def sides(self) -> tuple[Array, Array]:
        """Mark the training windows and the held-out ones. A window that straddles the split is neither."""
        settings, starts = self._settings, self.windows.first_rows
        devices, owners = np.unique(
            [fold(self.files[f.files[0]].device) for f in self.facts], return_inverse=True
        )
        groups = owners[self._numbers] * (limits.MAX_CLASSES + 1) + self.labels
        is_labelled = self.labels >= 0

        def split(pool: Array, share: float, salt: float) -> tuple[Array, Array]:
            if settings.dp_unit != "window":
                return hold_out_in_time(starts[pool], groups[pool], settings.window, share)
            held = hold_out_by_place(self._places()[pool] // (1 if salt else SLOTS_TOGETHER), share, salt)
            return ~held, held

        if settings.holdout_devices:
            test = np.isin(devices, [fold(name) for name in settings.holdout_devices])[owners[self._numbers]]
            train = ~test
        else:
            # Unlabelled windows cannot be scored, so holding them out would only waste them.
            train, test = ~is_labelled, np.zeros(len(starts), bool)
            train[is_labelled], test[is_labelled] = split(is_labelled, settings.holdout_fraction, 0)
        if settings.evaluate_on == "validation":
            pool, test = train & is_labelled, np.zeros(len(starts), bool)
            train[pool], test[pool] = split(pool, VALIDATION_SHARE, 0.5)
        return train, test & is_labelled

    def _places(self) -> Array:
        """Return each window's slot.

        Where rows are only counted, a lost one would shift that, so a digest.
        """
        length, clocks = self._settings.window * 1e6 / self.index.rate, [facts.clock for facts in self.facts]
        origins = np.array([clock.position for clock in clocks])[self._numbers]
        places = np.rint((origins + self.windows.times.starts) / length).astype(np.int64)
        for at in np.flatnonzero(np.array([f.counts_rows for f in self.facts], bool)[self._numbers]):
            places[at] = int(digest(self.windows[at : at + 1])[:8], 16)
        return np.asarray(places)

    def unused(self) -> list[Remark]:
        """Say which recordings gave no window, and why."""
        window, notes = self._settings.window, []
        for number in np.setdiff1d(np.arange(len(self.facts)), self._numbers):
            facts = self.facts[number]
            if facts.rows >= window and facts.seconds.measured < 1e-3:
                why = "all of it is left out"
            elif facts.rows >= window:
                why = f"gaps or label changes leave no {window} rows in a row"
            else:
                why = f"it is shorter than a window, with {facts.rows} of {window} rows"
            if facts.empty_cells:
                why += f" (empty cells in {listing(facts.empty_cells)}; channels can leave a column out)"
            notes.append((facts.name, f"{facts.name} gives no window: {why}."))
        return notes

    def flat_channels(self) -> list[str]:
        """Return the channels that vary in none of the recordings."""
        measured = [facts for facts in self.facts if facts.rows > 1]
        return [name for name in self.index.channels if measured and all(name in f.flat for f in measured)]

    def _split(self, side: Array, parts: Array | None = None) -> Split:
        wearers = (
            self.files[self.facts[number].files[0]].device for number in np.unique(self._numbers[side])
        )
        windows = self.windows.take(side)
        return Split(windows, self.labels[side], distinct_names(wearers), windows.times, parts)

    def _timeline(self, scored: Array | None) -> Callable[[], Timeline]:
        return partial(timeline_of, self.index, self.windows, self._settings.hop, scored)

    def as_device(self, device: str) -> DeviceData:
        """Return the windows as one device's data."""
        index, settings = self.index, self._settings
        if not (len(self.windows) or settings.dp_epsilon):  # with noise, even that is a secret
            raise FedsenseError(f"{' '.join(grouped(self.unused())[:3])} Record for longer, or lower window.")
        notes = grouped([*index.findings.warnings, *self.unused()])
        if flat := self.flat_channels():
            notes.insert(0, f"These channels never vary: {listing(flat)}.")
        if len(notes) > MAX_NOTES:
            notes[MAX_NOTES - 1 :] = [
                f"And {len(notes) - MAX_NOTES + 1} more warnings, which `fedsense check` lists."
            ]
        sides, parts = self.sides(), None
        is_apart = settings.holdout_devices and settings.evaluate_on == "test"
        timeline = late_timeline = self._timeline(sides[1])
        if settings.cross_validate:
            parts = np.select(sides, [EARLY, LATE], BETWEEN)
            sides, timeline = (parts >= 0, parts < 0), self._timeline(None)
        elif is_apart and not sides[0].any():
            timeline = self._timeline(None)
        train, test = self._split(sides[0], parts), self._split(sides[1])
        layout = Layout(
            shape=self.windows.shape[1:],
            channels=index.channels,
            classes=index.classes,
            sample_rate=index.rate,
        )
        members = (array for side in sides for array in (self.windows.first_rows[side], self.labels[side]))
        split_digest = digest(
            self._content,
            layout.model_dump(),
            index.stretches,
            *members,
            *(f.conversions for f in self.facts if f.conversions),
        )
        held_out: HeldOut = "people" if is_apart else "later"
        data = DeviceData(
            device,
            layout,
            train,
            test,
            self._content,
            split_digest,
            tuple(notes),
            index.findings.units,
            held_out,
            timeline=timeline,
            late_timeline=late_timeline,
        )
        # A label that no whole window carries could be neither learnt nor scored.
        return data.with_classes(
            distinct_labels(index.classes[label] for label in np.unique(self.labels) if label >= 0)
        )
