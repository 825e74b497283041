"""A file among the recordings, and what its path says of it."""

import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

from common.names import id_key

# A DataFrame is written as such files, and their index.
FRAME_SUFFIX, FRAME_INDEX = ".frame", "frames.fedsense"
LABEL_WORDS = re.compile(
    r"(?<![a-z])(label(led|ed|s)?( track)?|annotations?|ranges|segments|predictions?)(?![a-z])", re.I
)


@dataclass(frozen=True)
class RecordingFile:
    """A file, its name below `data-dir`, and what its path says of it.

    `label-file` names the `labels`; a `candidate` is no recording, but its name suggests labels. `size` and
    `digest` say what it held when it was listed, and `stamp` when that was last changed.
    """

    path: Path
    name: str
    device: str
    label: str | None = None
    sensor: str | None = None
    recording: str | None = None
    role: Literal["table", "labels", "candidate"] = "table"
    size: int | None = None
    digest: str | None = None
    stamp: str | None = None

    @property
    def is_parquet(self) -> bool:
        return self.name.lower().removesuffix(".gz").endswith(".parquet")

    @property
    def is_text(self) -> bool:
        return not (self.is_parquet or self.name.endswith(FRAME_SUFFIX))

    @property
    def stem(self) -> str:
        """Its own name, without folders and endings."""
        return PurePosixPath(re.sub(r"\.gz$", "", self.name, flags=re.IGNORECASE)).stem

    @property
    def subject(self) -> str:
        """What a table of labels is named after, as an id: 'monday' for monday.labels.csv."""
        return id_key(LABEL_WORDS.sub("", self.stem))

    @property
    def folder(self) -> str:
        """Its folder below `data-dir` with a closing slash, or nothing."""
        return self.name[: self.name.rfind("/") + 1]


def by_device(files: list[RecordingFile]) -> dict[str, list[RecordingFile]]:
    """Group files by their device, keeping the order."""
    groups: dict[str, list[RecordingFile]] = {}
    for file in files:
        groups.setdefault(file.device, []).append(file)
    return groups
