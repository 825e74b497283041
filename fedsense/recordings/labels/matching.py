"""Which ranges of which tables speak of a recording."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from common.names import fold, id_key, listing
from fedsense.recordings.files import RecordingFile
from fedsense.recordings.index import Remark
from fedsense.recordings.labels.ranges import RangeTable
from fedsense.recordings.labels.tools import Range
from fedsense.recordings.layout.grouping import Recording
from fedsense.recordings.layout.label_files import reach_of
from fedsense.recordings.layout.participants import person_key


@dataclass(frozen=True)
class Share:
    """A table with only one recording's ranges. `rivals` are other recordings that they may as well mean."""

    table: RangeTable
    rivals: tuple[str, ...]


def _keys(recording: Recording) -> set[str]:
    """Return all that a table may call a recording."""
    names = {recording.name}
    for file in recording.files:
        path = PurePosixPath(file.name)
        names |= {file.name, path.name, file.stem, file.folder + file.stem, file.recording or ""}
        names.add(file.name.partition("/")[2])
        if file.member:
            names |= {file.path.name, file.path.stem}
        if len(recording.files) > 1:
            names |= {path.parent.name, PurePosixPath(recording.name).stem}
    return set(map(id_key, names)) - {""}


def owners_in(table: RangeTable) -> list[str]:
    """Return whose each row is, as the table spells it."""
    column = table.file.owner_column or ("participant" if "participant" in table.roles else "device")
    return [each.cells.get(column, "") for each in table.ranges]


def _is_of(row: Range, file: RecordingFile) -> bool:
    """A column of people may name a device's only wearer. A site alone stands for all who are there."""
    device, name, whole = (person_key(str(each)) for each in (file.device, file.person.name, file.person))
    person = person_key(row.cells.get(file.owner_column or "participant", ""))
    site = person_key(row.cells.get("device", ""))
    is_unnamed_site = not file.participant and person == name  # its folder is read as a study of its own
    return person in ("", name, whole) and (site in ("", device, name, whole) or is_unnamed_site)


def _is_dated(table: RangeTable) -> bool:
    """Dates say which recording a range is of, whatever its table is called."""
    return any(
        re.search(r"\d{4}.*:", each.cells.get("date", "") + each.cells.get("start", ""))
        for each in table.ranges[:1]
    )


def reviewed_shares(table: RangeTable, files: Sequence[RecordingFile]) -> list[Share]:
    """A table of `fedsense review` names the files that lie beside it, wherever its folder is moved."""
    names = {file.name_beside for file in files if file.path.parent == table.file.path.parent}
    own = tuple(each for each in table.ranges if each.cells["recording"] in names)
    return [Share(replace(table, ranges=own), ())] if own else []


def share_out(
    tables: Sequence[RangeTable], recordings: Sequence[Recording]
) -> tuple[list[list[Share]], list[Remark]]:
    """Return each recording's ranges, and warnings of ranges that name no recording."""
    shares: list[list[Share]] = [[] for _ in recordings]
    keys, warnings = [_keys(recording) for recording in recordings] if tables else [], []
    subjects = {table.file.subject for table in tables}
    for table in tables:
        if "chosen" in table.roles and "recording" in table.roles:
            for own, recording in zip(shares, recordings, strict=True):
                own += reviewed_shares(table, recording.files)
            continue
        file, reach = table.file, reach_of(table.file)
        firsts = (recording.files[0] for recording in recordings)
        near = [
            at
            for at, first in enumerate(firsts)
            if first.person == file.person and first.name.startswith(reach)
        ]
        if "recording" not in table.roles and file.subject not in ("", id_key(file.person.name)):
            named = [at for at in near if file.subject in keys[at]]
            near = named or [at for at in near if not keys[at] & subjects]
            if not named and file.role != "labels" and not table.has_owners and not _is_dated(table):
                use = (
                    f"is taken for {listing((recordings[at].name for at in near), 3)}"
                    if near
                    else "is not used"
                )
                warnings.append((file.name, f"{file.name} is named after no recording, and {use}."))
        by_name: dict[str, list[Range]] = {}
        for each in table.ranges:
            if _is_of(each, file):
                by_name.setdefault(id_key(each.cells.get("recording", "")), []).append(each)
        is_below = fold(reach).startswith(f"{fold(file.device)}/") and not file.participant
        if table.ranges and not by_name and (is_below or file.role == "table"):
            text = (
                f"{file.name} is not used, since it names {listing(dict.fromkeys(owners_in(table)), 3)}, and "
                f"not {file.person.name}. Keep only that person's rows, under that name."
            )
            warnings.append((file.name, text))
        owners: dict[str, list[int]] = {name: [] for name in by_name}
        for at in near:
            for name in by_name.keys() & {"", *keys[at]}:
                owners[name].append(at)
        for name, found in owners.items():
            for at in found:
                rivals = tuple(recordings[other].name for other in found[:4] if other != at)
                shares[at].append(Share(replace(table, ranges=tuple(by_name[name])), rivals))
        # Without a column of devices, a table above several devices names the others' recordings too.
        is_own = table.has_owners or fold(reach).startswith(f"{fold(file.device)}/")
        if is_own and (strays := [by_name[name][0] for name, found in owners.items() if name and not found]):
            names = listing((f"'{each.cells['recording']}'" for each in strays), 3)
            warnings.append(
                (
                    file.name,
                    f"{file.name}, row {strays[0].row}: device {file.device} has no recording {names}.",
                )
            )
    return shares, warnings
