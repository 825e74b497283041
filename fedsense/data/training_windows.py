"""A signal's windows for training: each within one label, and either trained on or held out."""

from collections.abc import Callable
from functools import partial

import numpy as np

from common import limits
from common.agreement import MAX_NOTES, Layout
from common.arrays import Array, digest
from common.device_data import BETWEEN, EARLY, LATE, UNLABELLED, DeviceData, Split, Timeline
from common.errors import FedsenseError
from common.names import distinct_labels, distinct_names, fold, grouped
from common.settings import Settings
from fedsense.data.holdout import VALIDATION_SHARE, hold_out_in_time
from fedsense.recordings.files import RecordingFile
from fedsense.recordings.index import FROZEN, Remark
from fedsense.recordings.signal import Reading, Signal
from fedsense.recordings.study import is_named
from fedsense.recordings.timeline import timeline_of


class TrainingWindows:
    """The windows of the time that was worn and sound, in order."""

    reading = Reading()

    def __init__(self, signal: Signal, settings: Settings) -> None:
        self.signal = signal
        self.settings = settings
        index = signal.index
        most = index.row_count // settings.hop
        if most > limits.MAX_SAMPLES:
            raise FedsenseError(
                f"{most:,} windows are over the limit of {limits.MAX_SAMPLES:,}. Raise stride."
            )
        windows = signal.windows(settings.window, settings.hop, by_label=True)
        stretches = index.stretch_of(windows.first_rows)
        is_usable = index.labels[stretches] >= UNLABELLED
        self.is_too_short = not len(windows)
        self.windows = windows.take(is_usable)
        self.labels = index.labels[stretches[is_usable]]
        self._truths = index.truths[stretches[is_usable]]
        self._recordings = index.recordings[stretches[is_usable]]
        self._first_files = [signal.files[facts.files[0]] for facts in index.findings.recordings]

    def too_short(self) -> list[Remark]:
        return self.signal.too_short(self.settings.window, by_label=True)

    def require_some(self) -> None:
        """Refuse recordings that are all too short. One whose sensor was stuck or not worn may take part."""
        if self.is_too_short:
            causes = grouped(self.too_short())
            raise FedsenseError(f"{' '.join(causes[:3])} Record for longer, or lower window.")

    def place(self, window: int) -> tuple[RecordingFile, float | str, float | str]:
        """Return a window's file, and its start and end in that file's own times."""
        facts, start = self.signal.index.time_of(int(self.windows.first_rows[window]))
        end = start + self.settings.window * (1e6 / self.signal.index.rate)
        return self.signal.files[facts.files[0]], facts.clock.at(round(start)), facts.clock.at(round(end))

    def sides(self) -> tuple[Array, Array]:
        """Mark the training windows and the held-out ones. A window that straddles the split is neither."""
        settings = self.settings
        is_labelled = (self.labels >= 0) & (self._truths == self.labels)
        test = np.zeros(len(self.windows), bool)
        if settings.holdout_devices:
            is_held = [is_named(file.person, settings.holdout_devices) for file in self._first_files]
            test = np.array(is_held, bool)[self._recordings]
            train = ~test
        else:
            # Unlabelled windows cannot be scored, so holding them out would only waste them.
            train = ~is_labelled
            share = settings.holdout_fraction
            train[is_labelled], test[is_labelled] = self.hold_out(is_labelled, share, is_validation=False)
        if settings.evaluate_on == "validation":
            pool = train & is_labelled
            test = np.zeros_like(test)
            train[pool], test[pool] = self.hold_out(pool, VALIDATION_SHARE, is_validation=True)
        return train, test & is_labelled

    def hold_out(self, pool: Array, share: float, *, is_validation: bool) -> tuple[Array, Array]:
        """Split the marked windows into those to train on, and a `share` to hold out."""
        owners = np.unique([fold(str(file.person)) for file in self._first_files], return_inverse=True)[1]
        groups = owners[self._recordings] * (limits.MAX_CLASSES + 1) + self.labels
        return hold_out_in_time(self.windows.first_rows[pool], groups[pool], self.settings.window, share)

    def _split(self, side: Array, parts: Array | None = None) -> Split:
        files = (self._first_files[number] for number in np.unique(self._recordings[side]))
        wearers = (file.device for file in files if not file.participant)  # whose names stay at their site
        windows = self.windows.take(side)
        is_plain = self._truths == self.labels
        truths = (
            None
            if is_plain.all()
            else np.where(is_plain, self._truths, self._truths.clip(max=UNLABELLED))[side]
        )
        return Split(windows, self.labels[side], distinct_names(wearers), windows.times, parts, truths=truths)

    def _timeline(self, scored: Array | None) -> Callable[[], Timeline]:
        first_rows = None if scored is None else self.windows.first_rows[scored]
        return partial(timeline_of, self.signal, self.settings.window, self.settings.hop, first_rows)

    def _notes(self) -> tuple[str, ...]:
        notes = grouped([*self.signal.index.findings.warnings, *self.too_short()])
        if len(notes) > MAX_NOTES:
            rest = len(notes) - MAX_NOTES + 1
            notes[MAX_NOTES - 1 :] = [f"And {rest} more warnings, which `fedsense check` lists."]
        return tuple(notes)

    def as_data(self, device: str, participant: str = "") -> DeviceData:
        """Return the windows as one participant's data."""
        self.require_some()
        index = self.signal.index
        settings = self.settings
        sides = self.sides()
        parts = None
        is_apart = settings.holdout_devices and settings.evaluate_on == "test"
        timeline = late_timeline = self._timeline(sides[1])
        if settings.cross_validate:
            parts = np.select(sides, [EARLY, LATE], BETWEEN)
            sides = (parts >= 0, parts < 0)
        if settings.cross_validate or (is_apart and not sides[0].any()):
            timeline = self._timeline(None)
        layout = Layout(
            shape=self.windows.shape[1:],
            channels=index.channels,
            classes=index.classes,
            sample_rate=index.rate,
        )
        content = digest([file.digest for file in self.signal.files])
        members = (array for side in sides for array in (self.windows.first_rows[side], self.labels[side]))
        conversions = (facts.conversions for facts in index.findings.recordings if facts.conversions)
        frozen = index.seconds(index.labels == FROZEN)
        is_dead = len(index.flat_channels) == len(index.channels)
        data = DeviceData(
            device,
            layout,
            train=self._split(sides[0], parts),
            test=self._split(sides[1]),
            data_digest=content,
            split_digest=digest(content, layout.model_dump(), index.stretches, *members, *conversions),
            notes=self._notes(),
            units=index.findings.units,
            held_out="people" if is_apart else "later",
            timeline=timeline,
            late_timeline=late_timeline,
            participant=participant,
            stuck_share=1.0 if is_dead else frozen / max(frozen + index.seconds(index.labels >= 0), 1),
        )
        # A label that no whole window carries could be neither learnt nor scored.
        present = (index.classes[label] for label in np.unique(self.labels) if label >= 0)
        return data.with_classes(distinct_labels(present))
