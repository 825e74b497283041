"""withdrawn.csv: the people whose recordings, in its folder and below, are never read again."""

import csv
import io
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from common.errors import FedsenseError
from common.store.atomic import write_atomically
from fedsense.recordings.files import RecordingFile
from fedsense.recordings.layout.participants import person_key
from fedsense.spreadsheet import from_text, write_rows

FILE_NAME = "withdrawn.csv"
HEADER = ["participant", "file"]


class Entry(NamedTuple):
    participant: str
    file: str  # below the list's folder, so that it is known under any pattern


def _entries(folder: Path) -> list[Entry]:
    path = folder / FILE_NAME
    if not path.is_file():
        return []
    text = path.read_bytes().decode("utf-8-sig", "replace")
    rows = [
        row for row in csv.reader(io.StringIO(text), delimiter=max(",;\t", key=text[:20].count)) if any(row)
    ]
    if rows[:1] != [HEADER]:
        raise FedsenseError(f"{path} is not a list that `fedsense withdraw` wrote. Restore it, or rename it.")
    return [Entry(*map(from_text, [*row, ""][:2])) for row in rows[1:]]


def add_to_list(folder: Path, participant: str, files: Iterable[RecordingFile]) -> None:
    """Enter a person, and their files, in a folder's list."""
    own = [Entry(participant, file.path.relative_to(folder).as_posix()) for file in files if not file.member]
    text = io.StringIO()
    write_rows(text, [HEADER, *dict.fromkeys([*_entries(folder), *(own or [Entry(participant, "")])])])
    write_atomically(folder / FILE_NAME, text.getvalue())


class Withdrawn:
    """The lists in and above some files' folders, each read once."""

    def __init__(self) -> None:
        self._around = lru_cache(maxsize=None)(self._read)

    def _read(self, folder: Path) -> tuple[dict[str, str], frozenset[Path]]:
        """Return the people by their keys, and the files, of the lists in a folder and above it."""
        people, paths = self._around(folder.parent) if folder.parent != folder else ({}, frozenset())
        entries = _entries(folder)
        if entries:
            people = people | {person_key(entry.participant): entry.participant for entry in entries}
            paths |= {folder / entry.file for entry in entries}
        return people, paths

    def has(self, file: RecordingFile) -> bool:
        people, paths = self._around(file.path.parent)
        return bool(people) and (person_key(file.person.name) in people or file.path in paths)

    def names_in(self, folders: Sequence[Path]) -> list[str]:
        """Return those who have withdrawn in some folders, whether or not their files are still there."""
        return sorted({name for folder in folders for name in self._around(folder)[0].values()})
