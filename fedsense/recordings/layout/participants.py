"""participants.csv: a row for each person. Where its ids are in the paths, it settles whose each file is."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from common.errors import FedsenseError
from common.names import fold, id_key, listing
from fedsense.recordings.files import Person, RecordingFile, by_device
from fedsense.recordings.formats.contents import read_lines
from fedsense.recordings.layout.patterns import fields_of, patterns_for
from fedsense.spreadsheet import from_text

# At the top of a study or in a device's folder. A workbook with several sheets has a name for each.
TABLE_NAME = re.compile(r"([^/]+/)?participants\.(csv|tsv|txt|xlsx|xlsm|xls|ods)(/[^/]+)?", re.IGNORECASE)
ID_COLUMNS = (
    r"(participant|subject|patient|person|wearer|study|record)[\W_]*id",
    r"participant|subject|p?id",
)
MISSING = ("", "n/a", "na", "nan", "null", "#n/a", "-", ".", "?")
MAX_BYTES, HEADER_LINES = 2**26, 20
Row = dict[str, str]  # by column, without the missing cells


@dataclass
class Enrolment:
    """Each person's row, also of those who have no files."""

    rows: dict[Person, Row] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)


def person_key(name: str) -> str:
    """Return the form in which BIDS's 'sub-007', '007' and a spreadsheet's '7' are one person."""
    return re.sub(r"^sub (?=.)", "", id_key(name))


def _id_column(cells: Sequence[str]) -> int | None:
    places = (at for name in ID_COLUMNS for at, cell in enumerate(cells) if re.fullmatch(name, fold(cell)))
    return next(places, None)


def read_table(file: RecordingFile, encoding: str) -> dict[str, Row] | None:
    """Return the rows by id, or None if no column is named as one of ids is."""
    lines = read_lines(file, encoding, MAX_BYTES)
    for number, line in enumerate(lines[:HEADER_LINES]):
        separator = max(",;\t|", key=line.count)
        names = [name.strip() for name in next(csv.reader([line], delimiter=separator), [])]
        column = _id_column(names)
        if column is not None:
            rows = csv.reader((f"{each}\n" for each in lines[number + 1 :]), delimiter=separator)
            return _by_id(file, names, column, list(rows))
    return None


def _by_id(file: RecordingFile, names: list[str], column: int, table: list[list[str]]) -> dict[str, Row]:
    twice = [name for name, count in Counter(map(fold, filter(None, names))).items() if count > 1]
    if twice:
        raise FedsenseError(f"{file.name} has two columns '{twice[0]}'. Rename one.")
    rows: dict[str, Row] = {}
    spellings: dict[str, str] = {}
    for cells in table:
        if any(cell.strip() for cell in cells[len(names) :]):
            raise FedsenseError(
                f"{file.name}: the row of '{cells[column][:40]}' has more cells than the header. "
                "Put quotes round a cell that holds a comma."
            )
        pairs = zip(names, (from_text(cell.strip()) for cell in cells), strict=False)
        row = {name: cell for name, cell in pairs if name and fold(cell) not in MISSING}
        name = row.pop(names[column], None)
        if name is None or name == names[column]:
            continue
        name = spellings.setdefault(person_key(name), name)
        if rows.setdefault(name, row) != row:
            raise FedsenseError(
                f"{file.name} has two rows for {name}. Keep one for each person. If two sites use that id, "
                "give each site's folder a table of its own."
            )
    return rows


def with_participants(
    files: list[RecordingFile], tables: Sequence[RecordingFile], encoding: str
) -> tuple[list[RecordingFile], Enrolment]:
    """Give each file the participant whom its nearest table names in its path."""
    enrolment = Enrolment()
    settled: dict[str, RecordingFile] = {}
    homes: dict[str, list[RecordingFile]] = {}
    for table in tables:
        homes.setdefault(table.name[: table.name.lower().rfind("participants.")], []).append(table)
    for home in sorted(homes, key=len, reverse=True):
        read = ((table, read_table(table, encoding)) for table in homes[home])
        table, rows = next((each for each in read if each[1] is not None), (homes[home][0], None))
        if rows is None:
            raise FedsenseError(f"{table.name} has no column of ids. Call that column participant_id.")
        own = [file for file in files if file.name.startswith(home) and file.name not in settled]
        own = _settled(own, home, table, set(map(person_key, rows)))
        settled |= {file.name: file for file in own}
        _enrol(own, table, rows, enrolment)
    return [settled.get(file.name, file) for file in files], enrolment


def _settled(
    files: list[RecordingFile], home: str, table: RecordingFile, ids: set[str]
) -> list[RecordingFile]:
    def score(found: list[str]) -> tuple[int, int]:
        keys = set(map(person_key, filter(None, found)))
        return len(keys & ids), -len(keys - ids) - found.count("")

    paths = [file.name.removeprefix(home) for file in files]
    ways = [[file.person.name for file in files]]
    if not any(file.participant for file in files):
        for pattern in patterns_for(paths, "participant"):
            ways.append([(fields_of(pattern, path) or {}).get("participant", "") for path in paths])
    names = max(ways, key=score)
    matched, others = score(names)
    if not matched or 2 * matched < min(len(ids), matched - others):
        return files
    if names is ways[0]:
        return [replace(file, is_assumed=False) for file in files]
    spellings: dict[str, str] = {}
    found = []
    for file, name in zip(files, names, strict=True):
        participant = spellings.setdefault(person_key(name or file.stem), name or file.stem)
        found.append(replace(file, participant=participant, is_assumed=False))
    # One person in several top folders: those are visits, and not sites.
    if len({file.person for file in found}) > len(spellings):
        return [replace(file, device=table.device) for file in found]
    return found


def _enrol(
    files: list[RecordingFile], table: RecordingFile, rows: dict[str, Row], enrolment: Enrolment
) -> None:
    by_key = {person_key(name): row for name, row in rows.items()}
    people = list(dict.fromkeys(file.person for file in files))
    present = {person_key(person.name) for person in people}
    enrolment.rows |= {p: by_key[person_key(p.name)] for p in people if person_key(p.name) in by_key}
    absent = [name for name in rows if person_key(name) not in present]
    devices = list(by_device(files))
    for name in absent:
        is_a_device = bool(people) and not any(person.participant for person in people)
        device = devices[0] if len(devices) == 1 else table.device
        enrolment.rows[Person(name) if is_a_device else Person(device, name)] = rows[name]
    if absent:
        enrolment.remarks.append(f"{table.name} names {listing(absent)}, but there are no files of theirs.")
    strangers = [person.name for person in people if person not in enrolment.rows]
    if strangers:
        enrolment.remarks.append(f"{table.name} has no row for {listing(strangers)}.")
