"""Whose rows a table has, where it lies above several people. Only the whole study can tell."""

from collections.abc import Collection
from dataclasses import replace

from common.errors import FedsenseError
from common.names import listing
from common.settings import Settings
from fedsense.recordings.files import RecordingFile
from fedsense.recordings.labels.matching import owners_in
from fedsense.recordings.labels.ranges import RangeTable, holds_ranges
from fedsense.recordings.labels.reading import read_ranges
from fedsense.recordings.layout.listing import Listing
from fedsense.recordings.layout.participants import person_key


def _column_of(table: RangeTable, names: Collection[str]) -> str | None:
    """Return the column without a role whose values are mostly people's names, whatever it is called."""
    for key in dict.fromkeys(key for each in table.ranges for key in each.cells if key[0] == "#"):
        values = {person_key(each.cells.get(key, "")) for each in table.ranges} - {""}
        known = values.intersection(names)
        # A column that numbers the rows, or that scores them, may pass for one of ids such as 1 and 2.
        are_numbers = all(value.isdigit() for value in values)
        if known and (
            len(known) == len(values) < len(table.ranges)
            if are_numbers
            else 2 * len(known) >= min(len(values), len(names))
        ):
            return key
    return None


def with_owners(listed: Listing, settings: Settings) -> Listing:
    """Give each table of labels its column of owners, and each sheet with a person's name to that person."""
    people = {file.person for file in (*listed.files, *listed.withdrawn)} | listed.rows.keys()
    names = {person_key(name) for person in people for name in (person.name, str(person), person.device)}
    columns: dict[str, str | None] = {}
    sheets: dict[str, RecordingFile] = {}
    for file in {file.name: file for file in listed.files if file.role != "table"}.values():
        try:
            table = read_ranges(file, settings) if holds_ranges(file, settings) else None
        except FedsenseError:  # reading its people will say so
            table = None
        if table and not table.has_owners:
            columns[file.name] = _column_of(table, names)
            table = replace(table, file=replace(file, owner_column=columns[file.name]))
            sheets |= {file.name: file} if file.format == "workbook" and file.member else {}
        strangers = (
            [name for name in dict.fromkeys(owners_in(table)) if name and person_key(name) not in names]
            if table
            else []
        )
        if strangers:
            listed.remarks.append(
                f"{file.name}: the rows of {listing(strangers, 4)} are not used, since nobody has that name. "
                f"The names are such as {listing(sorted(person.name for person in people), 3)}."
            )
    owners = {name: person_key(file.member or "") for name, file in sheets.items()}
    books = {sheets[name].path for name, owner in owners.items() if owner in names}
    owners = {name: owner for name, owner in owners.items() if sheets[name].path in books}
    listed.remarks += [
        f"{name} is not used, since nobody has its name." for name in owners if owners[name] not in names
    ]
    files = [
        replace(file, owner_column=columns.get(file.name) or ("#sheet" if file.name in owners else None))
        for file in listed.files
        if owners.get(file.name) in (None, person_key(file.person.name), person_key(file.device))
    ]
    return replace(listed, files=files)
