"""What is known of a device's parsed signal. Using it needs no table reader, so a warm cache loads fast."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from pydantic import BaseModel

from common.arrays import Array
from common.device_data import Samples, Times
from common.store.cache import Entry
from common.windows import Stretches, Windows
from fedsense.recordings.agreement import Form
from fedsense.recordings.clock import Clock

# The columns of `SignalIndex.stretches`.
FIRST_ROW, LABEL, RECORDING, START_TIME = range(4)
# The name of a file or a recording, and what the user should know of it.
Remark = tuple[str, str]


LEFT_OUT = -2  # as a stretch's label: its rows are stored, and never used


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
    rows: int = 0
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
    """A stretch is a run of rows with one recording, one label and no gap. No window leaves its stretch."""

    channels: tuple[str, ...]
    classes: tuple[str, ...]
    rate: float
    row_count: int
    findings: Findings
    stretches: Array
    segments: Array  # for each stretch, the gaps before it in its recording

    def windows(self, signal: Samples, length: int, stride: int) -> Windows:
        """Cut the signal that this is the index of."""
        times = Times(self.stretches[:, START_TIME], self.stretches[:, RECORDING], self.segments)
        found = Windows.cut(signal, Stretches(self.stretches[:, FIRST_ROW], times), length, stride, self.rate)
        return found.take(self.stretches[found.stretches, LABEL] != LEFT_OUT)

    @property
    def form(self) -> Form:
        return Form(self.channels, self.rate, self.findings.units)

    @property
    def lengths(self) -> Array:
        """Each stretch's rows."""
        return np.diff(self.stretches[:, FIRST_ROW], append=self.row_count)

    def without(self, ranges: Array) -> "SignalIndex":
        """Return the index with some (first row, end) ranges left out, so that each is a gap."""
        if not len(ranges):
            return self
        firsts = np.union1d(self.stretches[:, FIRST_ROW], ranges[ranges < self.row_count])
        parents = np.searchsorted(self.stretches[:, FIRST_ROW], firsts, side="right") - 1
        stretches = self.stretches[parents]
        stretches[:, START_TIME] += np.rint((firsts - stretches[:, FIRST_ROW]) * 1e6 / self.rate).astype(
            np.int64
        )
        stretches[:, FIRST_ROW] = firsts
        begun, ended = (np.searchsorted(np.sort(ranges[:, side]), firsts, side="right") for side in (0, 1))
        stretches[begun > ended, LABEL] = LEFT_OUT
        return replace(self, stretches=stretches, segments=self.segments[parents] + ended)

    def to_entry(self) -> Entry:
        document = {
            "channels": self.channels,
            "classes": self.classes,
            "rate": self.rate,
            "rows": self.row_count,
            "findings": self.findings.model_dump(mode="json"),
        }
        return {"stretches": self.stretches, "segments": self.segments}, document

    @classmethod
    def from_entry(cls, entry: Entry) -> "SignalIndex":
        arrays, document = entry
        names = (tuple(document["channels"]), tuple(document["classes"]))
        findings = Findings.model_validate(document["findings"])
        return cls(
            *names, document["rate"], document["rows"], findings, arrays["stretches"], arrays["segments"]
        )
