"""What is known of a device's parsed signal. Using it needs no table reader, so a warm cache loads fast."""

from dataclasses import dataclass

from pydantic import BaseModel

from common.arrays import Array
from common.data.recordings.clock import Clock
from common.store.cache import Entry

# The columns of `SignalIndex.stretches`.
FIRST_ROW, LABEL, FILE, START_TIME = range(4)


class FileFacts(BaseModel):
    """What reading one file showed. `rows` counts the resampled rows."""

    name: str
    clock: Clock = Clock()
    own_rate: float | None = None
    rows: int = 0
    gaps: int = 0
    empty_cells: dict[str, int] = {}
    rising: list[str] = []  # channels that only ever go up, as a counter does
    magnitudes: dict[str, float] = {}  # each sensor's mean


@dataclass(frozen=True)
class SignalIndex:
    """A stretch is a run of rows with one file, one label and no gap. No window leaves its stretch."""

    channels: tuple[str, ...]
    classes: tuple[str, ...]
    rate: float
    row_count: int
    files: list[FileFacts]
    stretches: Array

    def to_entry(self) -> Entry:
        files = [facts.model_dump(mode="json") for facts in self.files]
        document = {
            "channels": self.channels,
            "classes": self.classes,
            "rate": self.rate,
            "rows": self.row_count,
        }
        return {"stretches": self.stretches}, document | {"files": files}

    @classmethod
    def from_entry(cls, entry: Entry) -> "SignalIndex":
        arrays, document = entry
        files = [FileFacts.model_validate(facts) for facts in document["files"]]
        names = (tuple(document["channels"]), tuple(document["classes"]))
        return cls(*names, document["rate"], document["rows"], files, arrays["stretches"])
