"""What is known of a parsed signal. Using it needs no table reader, so a warm cache loads fast."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from pydantic import BaseModel

from common.arrays import Array
from common.store.cache import Entry
from fedsense.recordings.agreement import Form
from fedsense.recordings.clock import EPOCH_SECONDS, Clock
from fedsense.recordings.formats.samples import Header

# The columns of `SignalIndex.stretches`. OFFSET is the microseconds by which its clock is ahead of UTC.
# TRUTH is the label to score by: one that no model has chosen or suggested.
FIRST_ROW, LABEL, RECORDING, START_TIME, OFFSET, TRUTH = range(6)
# The name of a file or a recording, and what the user should know of it.
Remark = tuple[str, str]
# In place of a label, beside UNLABELLED: the sensor was not worn; or it froze, which its label contradicts.
UNWORN, FROZEN = -2, -3


class ColumnAccount(BaseModel):
    name: str
    role: Literal["clock", "channel", "label", "sensor", "ignored"]
    why: str = ""


class FileAccount(BaseModel):
    """`rows` counts those that were left out or mended, by the cause."""

    name: str
    role: Literal["recording", "labels", "left out"]
    why: str = ""
    columns: list[ColumnAccount] = []
    rows: dict[str, int] = {}


class LabelAccount(BaseModel):
    """A spelling, the class that it `becomes`, and how much of what its source states lies on the signal."""

    label: str
    becomes: str | None
    source: str
    stated_seconds: float
    seconds: float


class Seconds(BaseModel):
    """From a recording's first row to its last. `upsampled` is the share of rows beyond the sensor's own."""

    measured: float = 0
    filled: float = 0
    upsampled: float = 0
    gap: float = 0


class RecordingFacts(BaseModel):
    """What reading one recording showed. `rows` counts the resampled rows."""

    name: str
    files: list[int]  # among the device's
    clock: Clock = Clock()
    own_rate: float | None = None
    header: Header = Header()
    rows: int = 0
    rows_a_step: float = 1  # of its table, for each of those
    gaps: int = 0
    counts_rows: bool = False  # for it has no times
    seconds: Seconds = Seconds()
    conversions: dict[str, str] = {}  # by channel
    empty_cells: dict[str, int] = {}
    rising: list[str] = []  # channels that only ever go up, as a counter does
    flat: list[str] = []  # channels that never vary
    magnitudes: dict[str, float] = {}  # each sensor's mean


class Findings(BaseModel):
    """What a device's files showed. `forms` say how each was understood, and `problems` why it was not."""

    recordings: list[RecordingFacts] = []
    files: dict[str, FileAccount] = {}
    labels: list[LabelAccount] = []
    spellings: dict[str, str | None] = {}
    units: tuple[str, ...] = ()
    forms: list[Remark] = []
    warnings: list[Remark] = []
    problems: list[Remark] = []

    def leave_out(self, name: str, why: str, among: list[Remark] | None = None) -> None:
        """Account for a file that is not read, and enter the cause `among` the warnings or the problems."""
        self.files[name] = FileAccount(name=name, role="left out", why=why)
        if among is not None:
            among.append((name, why))


@dataclass(frozen=True)
class SignalIndex:
    """A stretch is some rows with one recording, one label and no gap.

    A segment is stretches that follow without a gap, even from one file to the next, and are all worn or
    all not worn. `begins_segment` marks its first.
    """

    channels: tuple[str, ...]
    classes: tuple[str, ...]
    rate: float
    row_count: int
    findings: Findings
    stretches: Array
    begins_segment: Array

    @property
    def form(self) -> Form:
        return Form(self.channels, self.rate, self.findings.units)

    @property
    def lengths(self) -> Array:
        """Each stretch's rows."""
        return np.diff(self.stretches[:, FIRST_ROW], append=self.row_count)

    @property
    def first_rows(self) -> Array:
        return self.stretches[:, FIRST_ROW]

    @property
    def labels(self) -> Array:
        return self.stretches[:, LABEL]

    @property
    def truths(self) -> Array:
        return self.stretches[:, TRUTH]

    @property
    def recordings(self) -> Array:
        return self.stretches[:, RECORDING]

    @property
    def segments(self) -> Array:
        """The number of each stretch's segment."""
        return np.asarray(np.cumsum(self.begins_segment) - 1)

    @property
    def starts(self) -> Array:
        """Each stretch's start in microseconds, since 1970 if its recording has dates."""
        origins = np.array([facts.clock.position for facts in self.findings.recordings], np.float64)
        return np.asarray(origins[self.recordings] + self.stretches[:, START_TIME])

    @property
    def moments(self) -> Array:
        """The same in UTC, as far as the time zone is known."""
        return np.asarray(self.starts - self.stretches[:, OFFSET])

    @property
    def durations(self) -> Array:
        return np.asarray(self.lengths * (1e6 / self.rate))

    @property
    def is_dated(self) -> Array:
        """Marks the stretches whose clock had been set."""
        return np.asarray((self.starts > 1e6 * EPOCH_SECONDS[0]) & (self.starts < 1e6 * EPOCH_SECONDS[1]))

    @property
    def flat_channels(self) -> list[str]:
        """Those that vary in none of the recordings."""
        measured = [facts for facts in self.findings.recordings if facts.rows > 1]
        return [name for name in self.channels if measured and all(name in f.flat for f in measured)]

    def stretch_of(self, rows: Array | int) -> Array:
        return np.asarray(np.searchsorted(self.first_rows, rows, side="right") - 1)

    def seconds(self, is_counted: Array) -> float:
        """Return the length of the marked stretches."""
        return float(self.lengths[is_counted].sum() / self.rate)

    def time_of(self, row: int) -> tuple[RecordingFacts, float]:
        """Return a row's recording, and its microseconds since that one's first row."""
        first, _, recording, start = self.stretches[self.stretch_of(row), :OFFSET].tolist()
        return self.findings.recordings[recording], start + (row - first) * 1e6 / self.rate

    def warn_of(self, is_marked: Array, cause: str, end: str) -> None:
        """Warn once for each recording of the marked stretches, with their start and their seconds."""
        for number in np.unique(self.recordings[is_marked]):
            own = is_marked & (self.recordings == number)
            facts, start = self.time_of(int(self.first_rows[own][0]))
            place = f"{facts.name}, from {facts.clock.at(start)}"
            text = f"{place}: it {cause} for {self.seconds(own):,.0f} s, {end}"
            self.findings.warnings.append((facts.name, text))

    def split(self, ranges: Array) -> tuple["SignalIndex", Array]:
        """Cut the stretches at both ends of some (first row, end) ranges, and mark those within them."""
        firsts = np.union1d(self.first_rows, ranges[ranges < self.row_count])
        parents = self.stretch_of(firsts)
        offsets = firsts - self.first_rows[parents]
        stretches = self.stretches[parents]
        stretches[:, FIRST_ROW] = firsts
        stretches[:, START_TIME] += np.rint(offsets * 1e6 / self.rate).astype(np.int64)
        begins = self.begins_segment[parents] & (offsets == 0)
        is_within = within(firsts, np.sort(ranges[:, 0]), np.sort(ranges[:, 1]))
        return replace(self, stretches=stretches, begins_segment=begins), is_within

    def relabelled(self, is_changed: Array, label: int) -> "SignalIndex":
        """Return the index with another label on the marked stretches."""
        stretches = self.stretches.copy()
        stretches[is_changed, LABEL] = stretches[is_changed, TRUTH] = label
        changes_wear = np.diff(stretches[:, LABEL] == UNWORN, prepend=False)
        return replace(self, stretches=stretches, begins_segment=self.begins_segment | changes_wear)

    def to_entry(self) -> Entry:
        document = {
            "channels": self.channels,
            "classes": self.classes,
            "rate": self.rate,
            "rows": self.row_count,
            "findings": self.findings.model_dump(mode="json"),
        }
        return {"stretches": self.stretches, "begins-segment": self.begins_segment}, document

    @classmethod
    def from_entry(cls, entry: Entry) -> "SignalIndex":
        arrays, document = entry
        return cls(
            tuple(document["channels"]),
            tuple(document["classes"]),
            document["rate"],
            document["rows"],
            Findings.model_validate(document["findings"]),
            arrays["stretches"],
            arrays["begins-segment"],
        )


def within(rows: Array, firsts: Array, ends: Array) -> Array:
    """Mark the rows that lie in any of some ranges, which are in order and may overlap."""
    return np.asarray(np.searchsorted(firsts, rows, side="right") > np.searchsorted(ends, rows, side="right"))
