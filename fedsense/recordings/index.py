"""What is known of a device's parsed signal. Using it needs no table reader, so a warm cache loads fast."""

from dataclasses import dataclass

from pydantic import BaseModel

from common.arrays import Array
from common.device_data import Samples, Times
from common.store.cache import Entry
from common.windows import Stretches, Windows
from fedsense.recordings.clock import Clock

# The columns of `SignalIndex.stretches`.
FIRST_ROW, LABEL, RECORDING, START_TIME = range(4)
# The name of a file or a recording, and what the user should know of it.
Remark = tuple[str, str]


class RecordingFacts(BaseModel):
    """What reading one recording showed. `rows` counts the resampled rows."""

    name: str
    files: list[int]  # among the device's
    clock: Clock = Clock()
    own_rate: float | None = None
    rows: int = 0
    gaps: int = 0
    empty_cells: dict[str, int] = {}
    rising: list[str] = []  # channels that only ever go up, as a counter does
    flat: list[str] = []  # channels that never vary
    magnitudes: dict[str, float] = {}  # each sensor's mean


class Findings(BaseModel):
    """What a device's files showed. `forms` say how each was understood, and `problems` why it was not."""

    recordings: list[RecordingFacts] = []
    forms: list[Remark] = []
    warnings: list[Remark] = []
    problems: list[Remark] = []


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
        return Windows.cut(signal, Stretches(self.stretches[:, FIRST_ROW], times), length, stride, self.rate)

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
