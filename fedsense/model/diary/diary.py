"""Going through a study, a wearer at a time."""

from collections.abc import Callable, Iterator
from dataclasses import astuple, fields
from datetime import UTC, tzinfo
from itertools import groupby

import numpy as np
import pandas as pd

from common.arrays import Array
from common.options import Options, Overrides, option
from common.store.model_file import StoredModel
from fedsense.model.answering import Answerer
from fedsense.model.diary.cores import on_all_cores
from fedsense.model.diary.days import BOUT, NO_DATA, Day, LabelTotal, dated_days, in_order, undated_day
from fedsense.model.diary.local_time import LocalTime, zone_named
from fedsense.model.over_time import Judge, states_of
from fedsense.model.prediction import UNKNOWN_LABEL
from fedsense.model.reading import open_study
from fedsense.model.spans import Span, merged
from fedsense.recordings.files import Person
from fedsense.recordings.index import RecordingFacts
from fedsense.recordings.notes import warn
from fedsense.recordings.signal import Signal
from fedsense.recordings.study import Location
from fedsense.recordings.wear import NOT_WORN

DAY_COLUMNS = ("device", "date", *(each.name for each in fields(LabelTotal)), "participant")
ASSUMED_UTC = (
    "The clocks give no local time, so days end at midnight UTC. Set timezone, as in timezone=Europe/London."
)
# Gets a person, its recording, and each bout as it is found.
Witness = Callable[[Person, RecordingFacts, Span], None]


class DiaryOptions(Options):
    """The diary"""

    timezone: str | None = option(None, "The wearers' time zone, such as `Europe/London`")
    valid_hours: float = option(16.0, "Hours of wear that make a day valid", ge=0, le=25)


class Diary:
    """Every wearer's days. A recording that cannot be read is left out, and named."""

    def __init__(
        self, judge: Judge, stored: StoredModel, source: Location | pd.DataFrame, overrides: Overrides
    ) -> None:
        keys = {key.replace("_", "-"): value for key, value in overrides.items()}
        self.options = DiaryOptions.parse(
            {key: keys.pop(key) for key in DiaryOptions.own_keys() if key in keys}
        )
        self._zone = zone_named(self.options.timezone) if self.options.timezone else None
        self._judge = judge
        self._stored = stored
        self._has_assumed_utc = False
        self.study = open_study(stored, source, keys)
        self.labels = (*dict.fromkeys([*states_of(stored), NOT_WORN]), NO_DATA)

    def days(self, witness: Witness = lambda *_: None) -> Iterator[Day]:
        with on_all_cores(self._judge) as judge:
            answerer = Answerer(judge, self._stored, self.study.settings)
            for person, signal in self.study.signals(needs_labels=False, may_lack_files=True):
                yield from self._wearer(person, signal, answerer, witness)
        if self._has_assumed_utc:
            warn(ASSUMED_UTC)

    def _wearer(self, person: Person, signal: Signal, answerer: Answerer, witness: Witness) -> Iterator[Day]:
        slack = 2 * self.study.settings.window / signal.index.rate
        dated = []
        zone = self._zone
        for recording, found in groupby(_bouts(signal, answerer), lambda each: each[0]):
            spans = []
            for _, span in found:
                witness(person, recording, span)
                spans.append(span)
            bouts, own_zone = self._in_seconds(recording, spans)
            if own_zone:
                dated.append(bouts)
                zone = zone or own_zone
            else:
                yield undated_day(person, recording.name, in_order(bouts, slack)[0], self.labels)
        if dated:
            bouts, twice = in_order(np.concatenate(dated), slack)
            if twice > slack * len(dated):
                warn(f"{person}'s recordings overlap for {twice / 60:,.1f} minutes, which count only once.")
            yield from dated_days(person, bouts, self.labels, zone or UTC)

    def _in_seconds(self, recording: RecordingFacts, spans: list[Span]) -> tuple[Array, tzinfo | None]:
        """Return a recording's bouts and, if it has dates, the wearer's zone."""
        local = LocalTime(recording.clock, self._zone) if recording.clock.is_dated else None
        rows = []
        shift = end = 0.0
        for span in spans:
            if local:
                start, end = local.moments(span.start, span.end)
            else:  # a clock that starts again is time that goes on
                shift = max(shift, end - span.start / 1e6)
                start = shift + span.start / 1e6
                end = shift + span.end / 1e6
            rows.append((start, end, self.labels.index(span.label), span.strange, False))
        self._has_assumed_utc |= bool(local and local.is_assumed)
        return np.array(rows, BOUT), local.zone if local else None


def _bouts(signal: Signal, answerer: Answerer) -> Iterator[tuple[RecordingFacts, Span]]:
    """Yield bouts that cover the whole signal, in their recordings' times.

    What is left after a segment's last window goes to that one, and a segment without any is unknown.
    """
    spans = merged(answerer.of_signal(signal))
    span = next(spans, None)
    for segment, (start, end) in enumerate(signal.segment_ranges()):
        own = []
        while span and span.segment == segment:
            own.append(span)
            span = next(spans, None)
        last = own.pop() if own else Span(start, end, UNKNOWN_LABEL, 0.0)
        for bout in (*own, last._replace(end=end)):
            for recording, first, until in signal.in_files(segment, bout.start, bout.end):
                yield recording, bout._replace(start=first, end=until)


def day_rows(day: Day) -> Iterator[tuple[object, ...]]:
    """Yield a day's rows under DAY_COLUMNS."""
    return ((day.person.device, day.date, *astuple(total), day.person.name) for total in day.totals)


def days_frame(
    judge: Judge, stored: StoredModel, source: Location | pd.DataFrame, settings: Overrides
) -> pd.DataFrame:
    rows = [row for day in Diary(judge, stored, source, settings).days() for row in day_rows(day)]
    return pd.DataFrame(rows, columns=list(DAY_COLUMNS))
