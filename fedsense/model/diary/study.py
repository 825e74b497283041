"""Going through a study's folder, a wearer and a recording at a time."""

from collections.abc import Callable, Iterator
from dataclasses import astuple, fields
from datetime import UTC, tzinfo
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from common.arrays import Array
from common.errors import FedsenseError
from common.names import grouped
from common.options import Options, Overrides, option
from common.store.model_file import StoredModel
from common.wear import NOT_WORN
from fedsense.model.diary.cores import on_all_cores
from fedsense.model.diary.days import BOUT, NO_DATA, Day, Total, dated_days, in_order, undated_day
from fedsense.model.diary.local_time import LocalTime, zone_named
from fedsense.model.labelled import LabelledFolder
from fedsense.model.over_time import Judge, states_of
from fedsense.model.predicting import too_short, warn, window_spans
from fedsense.model.sources import Opened
from fedsense.model.spans import Span, merged
from fedsense.recordings.frame_files import as_folder
from fedsense.recordings.index import Findings
from fedsense.recordings.layout.grouping import Recording
from fedsense.recordings.planning import plan_device
from fedsense.recordings.reading import RecordingReader

DAY_COLUMNS = ("device", "date", *(each.name for each in fields(Total)))
ASSUMED_UTC = (
    "The clocks give no local time, so days end at midnight UTC. Set timezone, as in timezone=Europe/London."
)
# Gets a device, its recording, and each bout as it is found, and then None once the recording has proved
# sound.
Witness = Callable[[str, Opened, Span | None], None]


class DiaryOptions(Options):
    """The diary"""

    timezone: str | None = option(None, "The wearers' time zone, such as `Europe/London`")
    valid_hours: float = option(16.0, "Hours of wear that make a day valid", ge=0, le=25)


class Study:
    """Iterating over it yields every wearer's days.

    A recording that cannot be read is left out, and named.
    """

    def __init__(self, judge: Judge, stored: StoredModel, path: Path, overrides: Overrides) -> None:
        keys = {key.replace("_", "-"): value for key, value in overrides.items()}
        self.options = DiaryOptions.parse(
            {key: keys.pop(key) for key in DiaryOptions.own_keys() if key in keys}
        )
        self._zone = zone_named(self.options.timezone) if self.options.timezone else None
        self._judge, self._stored, self._has_assumed_utc = judge, stored, False
        self.folder = LabelledFolder(stored, path, keys)
        self.labels = (*dict.fromkeys([*states_of(stored), NOT_WORN]), NO_DATA)

    def days(self, witness: Witness = lambda *_: None) -> Iterator[Day]:
        has_any = False
        with on_all_cores(self._judge) as judge:
            for device in self.folder.devices:
                for day in self._wearer(judge, device, witness):
                    has_any = True
                    yield day
        if not has_any:
            raise FedsenseError("No recording gave an answer, so there is no diary. The warnings say why.")

    def _wearer(self, judge: Judge, device: str, witness: Witness) -> Iterator[Day]:
        findings, files = Findings(), [file for file in self.folder.devices[device] if file.role == "table"]
        plan = plan_device(files, self.folder.settings, findings)
        for text in grouped(findings.warnings):
            warn(text)
        for name, text in findings.problems:
            warn(_left_out(name, text))
        dated, zone = list[Array](), self._zone
        slack = 2 * self.folder.settings.window / (self._stored.federation.layout.sample_rate or np.inf)
        for recording in (planned.recording for planned in plan.recordings):
            try:
                bouts, own_zone = self._bouts(judge, device, recording, witness)
            except (FedsenseError, OSError) as error:
                warn(_left_out(recording.name, str(error)))
                continue
            if own_zone:
                dated, zone = [*dated, bouts], zone or own_zone
            else:
                yield undated_day(device, recording.name, in_order(bouts, slack)[0], self.labels)
        if dated:
            bouts, twice = in_order(np.concatenate(dated), slack)
            if twice > slack * len(dated):
                warn(
                    f"The recordings of {device} overlap for {twice / 60:,.1f} minutes, which count "
                    f"only once."
                )
            yield from dated_days(device, bouts, self.labels, zone or UTC)

    def _bouts(
        self, judge: Judge, device: str, recording: Recording, witness: Witness
    ) -> tuple[Array, tzinfo | None]:
        """Return a recording's bouts and, if it has dates, the wearer's zone."""
        settings = self.folder.settings
        reader = RecordingReader(recording, settings, self._stored.federation.layout.sample_rate)
        opened, local = Opened(reader.name, reader.signal, reader.pieces(), is_alone=False), None

        def rows() -> Iterator[tuple[float, float, int, float]]:
            nonlocal local
            shift = latest = 0.0
            for span in merged(window_spans(judge, self._stored, opened, settings)):
                witness(device, opened, span)
                if (clock := opened.signal.clock).is_dated:
                    local = local or LocalTime(clock, self._zone)
                    start, end = local.moments(span.start, span.end)
                else:  # a clock that starts again is time that goes on
                    shift = max(shift, latest - span.start / 1e6)
                    start, end = shift + span.start / 1e6, (latest := shift + span.end / 1e6)
                yield start, end, self.labels.index(span.label), span.strange

        bouts = np.fromiter(rows(), BOUT)
        if not len(bouts):
            raise FedsenseError(too_short(opened, settings))
        witness(device, opened, None)
        for _, text in reader.warnings():
            warn(text)
        if local and local.is_assumed and not self._has_assumed_utc:
            self._has_assumed_utc = True
            warn(ASSUMED_UTC)
        return bouts, local.zone if local else None


def _left_out(name: str, cause: str) -> str:
    return f"{cause} It is left out." if name in cause else f"{name} is left out: {cause}"


def day_rows(day: Day) -> Iterator[tuple[object, ...]]:
    """Yield a day's rows under DAY_COLUMNS."""
    return ((day.device, day.date, *astuple(total)) for total in day.totals)


def days_frame(
    judge: Judge, stored: StoredModel, source: str | PathLike[str] | pd.DataFrame, settings: Overrides
) -> pd.DataFrame:
    with as_folder(source) as path:
        rows = [row for day in Study(judge, stored, path, settings).days() for row in day_rows(day)]
    return pd.DataFrame(rows, columns=list(DAY_COLUMNS))
