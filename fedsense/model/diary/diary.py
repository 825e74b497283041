"""Going through a study, a wearer at a time."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import astuple, fields
from datetime import UTC, datetime, timedelta, tzinfo
from typing import TYPE_CHECKING

import numpy as np

from common.arrays import Array
from common.errors import FedsenseError, ResumableError
from common.names import fold, listing
from common.options import Overrides
from common.store.model_file import StoredModel
from fedsense.model.answering import Answerer
from fedsense.model.diary.bouts import Bout, bouts_of, with_sleep
from fedsense.model.diary.cores import on_all_cores
from fedsense.model.diary.days import BOUT, NO_DATA, Day, LabelTotal, dated_days, in_order, undated_day
from fedsense.model.diary.epochs import DATED, EPOCH, Measured, measured
from fedsense.model.diary.sleep import SLEEP, Night, nights_in
from fedsense.model.diary.wearer import DiaryOptions, Wearer
from fedsense.model.over_time import Judge, states_of
from fedsense.model.reading import open_study, plain_study
from fedsense.model.unit_watch import OTHER_UNIT
from fedsense.recordings.files import Person, RecordingFile
from fedsense.recordings.formats.samples import placement_in
from fedsense.recordings.notes import noting_warnings, warn
from fedsense.recordings.signal import Reading, Signal
from fedsense.recordings.study import Location, Study
from fedsense.recordings.true_time import zone_of
from fedsense.recordings.wear import NOT_WORN

if TYPE_CHECKING:
    import pandas as pd

DAY_COLUMNS = ("device", "date", *(each.name for each in fields(LabelTotal)), "participant")
ASSUMED_UTC = (
    "The clocks give no local time, so days end at midnight UTC. Set timezone, as in timezone=Europe/London."
)
NO_PLACEMENT = (
    "It is not known where {} wore the sensor, so there is no intensity and no sleep. Set placement=wrist, "
    "hip, thigh or other; or give participants.csv a column 'placement'."
)
NO_GRAVITY = (
    "{} has no acceleration with gravity in a known unit, so there is no ENMO, no intensity and no sleep."
)
Witness = Callable[[Person, Bout], None]


class Diary:
    """Every wearer's days, with a model's activities if there is one. A bad file is left out, and named."""

    def __init__(
        self,
        study: Study,
        options: DiaryOptions,
        judge: Judge | None = None,
        stored: StoredModel | None = None,
    ) -> None:
        self.study = study
        self.options = options
        self.stored = stored
        self._judge = judge
        self._by_model = tuple(states_of(stored)) if stored else ()
        self._knows_sleep = any(re.match(r"a?sleep", fold(label)) for label in self._by_model)
        own = self._by_model or ("awake", "worn")
        self.labels = (*dict.fromkeys([*own, *[SLEEP] * (not self._knows_sleep), NOT_WORN]), NO_DATA)
        self._lacking: dict[str, list[Person]] = {}

    @classmethod
    def of(
        cls,
        source: "Location | pd.DataFrame",
        overrides: Overrides,
        judge: Judge | None = None,
        stored: StoredModel | None = None,
    ) -> "Diary":
        keys = {key.replace("_", "-"): value for key, value in overrides.items()}
        options = DiaryOptions.parse({key: keys.pop(key) for key in DiaryOptions.own_keys() if key in keys})
        return cls(
            open_study(stored, source, keys) if stored else plain_study(source, keys), options, judge, stored
        )

    def wearers(self, witness: Witness = lambda *_: None) -> Iterator[Wearer]:
        with ExitStack() as stack:
            judge = self._judge and stack.enter_context(on_all_cores(self._judge))
            for person, signal in self.study.signals(
                needs_labels=False, may_lack_files=True, before=self._raw_signal
            ):
                yield self.wearer(person, signal, judge, witness)
        yield from map(Wearer, self.study.listed.absent)
        for text, people in self._lacking.items():
            warn(text.format(listing(people, 3)))

    def _raw_signal(self, files: Sequence[RecordingFile]) -> Signal | None:
        """Return all channels at the sensor's own rate, for which the published rules were made."""
        settings = self.study.settings
        plain = Study(
            {}, self.study.listed, settings.replace(channels=(), units=(), sample_rate=None), Reading()
        )
        try:
            signal = plain.signal_of(files, needs_labels=False) if self.stored else None
        except ResumableError:
            raise
        except FedsenseError:
            return None
        return signal if signal and not signal.index.findings.problems else None

    def wearer_of(self, person: Person, files: Sequence[RecordingFile]) -> Wearer:
        if not files:
            return Wearer(person)
        self._raw_signal(files)
        return self.wearer(person, self.study.signal_of(files, needs_labels=False), self._judge)

    def stated_place(self, person: Person) -> str | None:
        """Return a person's cell of participants.csv."""
        cells = self.study.listed.rows.get(person, {})
        return next((cell for name, cell in cells.items() if fold(name) == "placement"), None)

    def _placement(self, person: Person, signal: Signal) -> str | None:
        stated = {facts.header.placement for facts in signal.index.findings.recordings} - {None}
        if self.stated_place(person):
            return placement_in(self.stated_place(person)) or "other"
        of_model = self.stored.settings.placement if self.stored else None
        return self.study.settings.placement or ("other" if len(stated) > 1 else next(iter(stated), of_model))

    def wearer(
        self, person: Person, signal: Signal, judge: Judge | None, witness: Witness = lambda *_: None
    ) -> Wearer:
        wearer = Wearer(person, self._placement(person, signal), by_model=self._by_model)
        recordings = signal.index.findings.recordings
        if not signal.index.row_count:
            return wearer
        raw = self._raw_signal(signal.files)
        is_alike = raw and [facts.name for facts in raw.index.findings.recordings] == [
            f.name for f in recordings
        ]
        found = (measured(raw) if raw and is_alike else None) or measured(signal)
        if not (found and wearer.placement):
            self._lacking.setdefault(NO_PLACEMENT if found else NO_GRAVITY, []).append(person)
        epochs, wearer.fits = found or Measured(np.empty(0, EPOCH), {})
        zone = self._zone(person, signal)
        has_nights = found is not None and wearer.placement == "wrist"
        sleep = {}
        for track in np.unique(epochs["track"]).tolist() if has_nights else ():
            nights = _nights(
                epochs[epochs["track"] == track], zone if track == DATED else recordings[track].name
            )
            wearer.nights += nights
            sleep[track] = np.concatenate([np.empty((0, 2)), *sorted((n.sleep for n in nights), key=np.min)])
        worn = "awake" if has_nights else "worn"
        wearer.possible = (
            *(self._by_model or [worn]),
            *[SLEEP] * (has_nights and not self._knows_sleep),
            NOT_WORN,
        )
        answerer = Answerer(judge, self.stored, self.study.settings) if judge and self.stored else None
        tracks: dict[int, list[tuple[object, ...]]] = {}
        with noting_warnings() as said:
            for bout in with_sleep(bouts_of(signal, answerer, worn), {} if self._knows_sleep else sleep):
                witness(person, bout)
                span = bout.span
                times = (span.start / 1e6 + bout.shift, span.end / 1e6 + bout.shift)
                tracks.setdefault(bout.track, []).append(
                    (*times, self.labels.index(span.label), span.strange, False)
                )
        wearer.flag = self._flag(wearer, said)
        for track, rows in tracks.items():
            wearer.days += self._days(
                signal, track, np.array(rows, BOUT), epochs[epochs["track"] == track], zone
            )
        return wearer

    def _flag(self, wearer: Wearer, said: list[str]) -> str:
        trained = self.stored.settings.placement if self.stored else None
        if trained and wearer.placement != trained:
            warn(f"{wearer.person}'s placement is {wearer.placement}, and the model's is {trained}.")
            return (
                f"the model is for the {trained}" if trained != "other" else "the model is for another place"
            )
        return "in another unit than the training data" * any(OTHER_UNIT in text for text in said)

    def _zone(self, person: Person, signal: Signal) -> tzinfo:
        index = signal.index
        dated = index.recordings[index.is_dated]
        if not len(dated):
            return UTC
        first = index.findings.recordings[dated[0]]
        if first.clock.own_offset == 0 and not self.study.settings.timezone:
            self._lacking.setdefault(ASSUMED_UTC, []).append(person)
        return zone_of(first, self.study.settings.timezone)

    def _days(self, signal: Signal, track: int, bouts: Array, epochs: Array, zone: tzinfo) -> list[Day]:
        recordings = signal.index.findings.recordings
        slack = 2 * self.study.settings.window / signal.index.rate
        bouts, twice = in_order(bouts, slack)
        if twice > slack * len(recordings):
            warn(
                f"{signal.name}: the recordings overlap for {twice / 60:,.1f} minutes, which count only once."
            )
        if track == DATED:
            return list(dated_days(bouts, epochs, self.labels, zone))
        return [undated_day(recordings[track].name, bouts, epochs, self.labels)]


def _nights(epochs: Array, zone_or_name: tzinfo | str) -> list[Night]:
    if isinstance(zone_or_name, str):
        return [
            night._replace(date=zone_or_name) for night in nights_in(epochs, lambda at: str(at // 86_400))
        ]
    return nights_in(
        epochs, lambda at: str((datetime.fromtimestamp(at, zone_or_name) - timedelta(hours=12)).date())
    )


def day_rows(wearer: Wearer) -> Iterator[tuple[object, ...]]:
    """Yield a wearer's rows under DAY_COLUMNS."""
    person = wearer.person
    return (
        (person.device, day.date, *astuple(total), person.name) for day in wearer.days for total in day.totals
    )
