"""A file among the recordings, and what its path says of it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from common.names import id_key

if TYPE_CHECKING:
    import pandas as pd

FRAME_LIST = "frames.fedsense"  # stands for a DataFrame's recordings, whose signals are in the cache
LABEL_WORDS = re.compile(
    r"(?<![a-z])(reviewed-labels|label(led|ed|s)?( track)?|annotations?|ranges|segments|diary|diaries"
    r"|predictions?|sleep[ _]?log)(?![a-z])",
    re.I,
)
FORMATS = {
    "text": r"csv|tsv|txt|dat",
    "parquet": "parquet",
    "json": r"json|jsonl|ndjson",
    "workbook": r"(xlsx|xlsm|xls|ods)(/[^/]+)?",
    "binary": r"cwa|gt3x|bin",
    "archive": "zip",
}
_ENDINGS = {name: re.compile(rf"\.({ends})(\.gz)?$", re.IGNORECASE) for name, ends in FORMATS.items()}
CONTAINER = re.compile(r"\.(zip|xlsx|xlsm|xls|ods)(?=/|$)", re.IGNORECASE)


def format_of(name: str) -> str | None:
    """Return the key in FORMATS that a file's name gives."""
    return next((kind for kind, ending in _ENDINGS.items() if ending.search(name)), None)


class Person(NamedTuple):
    """A participant of a device that holds several; or, without one, a device's only wearer."""

    device: str
    participant: str | None = None

    @property
    def name(self) -> str:
        return self.participant or self.device

    def __str__(self) -> str:
        return f"{self.device}/{self.participant}" if self.participant else self.device


@dataclass(frozen=True)
class RecordingFile:
    """A file, its name below `data-dir`, and what its path says of it.

    `label-file` names the `labels`; a `candidate` is no recording, but its name suggests labels. `size` and
    `digest` say what it held when it was listed, and `stamp` when that was last changed. A `member` is a
    file of the zip archive at `path`, or a sheet of that workbook. A DataFrame's recording is no file, and
    has its rows in `frame`. If it `is_assumed`, only the lack of a pattern says whose it is.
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
    member: str | None = None
    participant: str | None = None
    is_assumed: bool = False
    owner_column: str | None = None  # of a table of labels, if only its values show that it has one
    frame: "pd.DataFrame | None" = field(default=None, compare=False, repr=False)

    @classmethod
    def below(cls, folder: Path, name: str, member: str | None = None, **fields: Any) -> "RecordingFile":
        """Return the file of a name, which ends in its member's if it has one."""
        return cls(folder / name[: len(name) - len(member or "")], name, member=member, **fields)

    @property
    def person(self) -> Person:
        return Person(self.device, self.participant)

    def as_entry(self) -> dict[str, Any]:
        """Return the JSON values from which `below` gives it again."""
        return {key: value for key, value in vars(self).items() if key not in ("path", "frame")}

    @property
    def format(self) -> str:
        """A file that the user's pattern asks for is text, unless its name says otherwise."""
        if self.frame is not None:
            return "frame"
        is_sheet = self.member and format_of(self.path.name) == "workbook"
        return "workbook" if is_sheet else format_of(self.name) or "text"

    @property
    def name_beside(self) -> str:
        """Its name as seen from the folder that it, or its archive, lies in."""
        return f"{self.path.name}/{self.member}" if self.member else self.path.name

    @property
    def has_lines(self) -> bool:
        """Whether it is text, or is read by way of text."""
        return self.format in ("text", "json", "workbook")

    @property
    def stem(self) -> str:
        """Its own name, without folders and endings."""
        return PurePosixPath(re.sub(r"\.gz$", "", self.name, flags=re.IGNORECASE)).stem

    @property
    def subject(self) -> str:
        """What a table of labels is named after, as an id: 'monday' for monday.labels.csv."""
        return id_key(LABEL_WORDS.sub("", self.path.stem if self.format == "workbook" else self.stem))

    @property
    def folder(self) -> str:
        """Its folder below `data-dir` with a closing slash, or nothing."""
        return self.name[: self.name.rfind("/") + 1]


def by_device(files: Iterable[RecordingFile]) -> dict[str, list[RecordingFile]]:
    """Group files by their device, keeping the order."""
    groups: dict[str, list[RecordingFile]] = {}
    for file in files:
        groups.setdefault(file.device, []).append(file)
    return groups


def by_person(files: Iterable[RecordingFile]) -> dict[Person, list[RecordingFile]]:
    """Group files by whose they are, keeping the order."""
    groups: dict[Person, list[RecordingFile]] = {}
    for file in files:
        groups.setdefault(file.person, []).append(file)
    return groups
