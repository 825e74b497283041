"""Reading the rows of a table of ranges, as people keep them."""

import re
from collections.abc import Iterator

from common.errors import FedsenseError
from common.names import listing
from common.settings import Settings
from fedsense.recordings.column_names import named_unit
from fedsense.recordings.files import RecordingFile
from fedsense.recordings.formats.contents import read_lines
from fedsense.recordings.formats.json_files import LABEL_STUDIO
from fedsense.recordings.labels.ranges import (
    HEADER_LINES,
    ROLES,
    RangeTable,
    find_header,
    is_enough,
    roles_of,
)
from fedsense.recordings.labels.tools import Range, read_export
from fedsense.recordings.notes import EmptyTableError
from fedsense.recordings.table.dialect import NUMBER, SEPARATORS, filled_width, split_line
from fedsense.spreadsheet import from_text

MAX_BYTES = 2**26
HEADING = (
    "#heading"  # the last line that had only a name. The cells of a column without a role are under '#3'
)
# A diary gives these once, above their rows.
CARRIED = ("date", "day", "start-date", "device", "participant")
OWN_ROLES = ("start", "end", "first-row", "last-row", "label")


def _whole_rows(lines: list[str]) -> list[str]:
    """Join the lines of a quoted cell. Empty ones take their places, so that the rows keep their numbers."""
    lines = list(lines)
    for at, line in enumerate(lines):
        if line.count('"') % 2 and re.search(r'(^|[,;\t])"([^"]|"")*$', line):
            ends = (
                to
                for to, later in enumerate(lines[at + 1 : at + HEADER_LINES], at + 2)
                if later.count('"') % 2
            )
            end = next(ends, at + 1)
            lines[at:end] = [" ".join(filter(None, lines[at:end])), *[""] * (end - at - 1)]
    return lines


def read_ranges(file: RecordingFile, settings: Settings) -> RangeTable:
    lines = _whole_rows(read_lines(file, settings.encoding, MAX_BYTES))
    given = settings.label_columns
    export = None if given else read_export(lines, file.name, settings.label_column)
    if export:
        found = tuple(dict.fromkeys(role for each in export.ranges for role in each.cells))
        unit = "s" if export.is_elapsed else None
        return RangeTable(file, found, tuple(export.ranges), unit, export.is_elapsed, export.may_count_rows)
    header = find_header(lines, given, may_lack_ends=not given)
    if header:
        above, separator, names, roles = header
        above += 1
    elif file.format == "workbook" and file.member and not given:
        raise EmptyTableError(f"{file.name} has no table of ranges, and is not read.")
    else:
        above, separator, names, roles = _without_header(lines, given)
    ranges = list(_ranges(file, lines, above, separator, names, roles, is_named=bool(header or given)))
    if not is_enough(roles):
        ranges = _until_the_next(ranges, file.owner_column)
        roles = [*roles, "end", *["end-date"] * ("date" in roles)]
    unit = named_unit(names[roles.index("start")]) if "start" in roles else None
    is_audacity = not (header or given) and separator == "\t"
    return RangeTable(file, tuple(roles), tuple(ranges), unit, is_audacity, lines[0] == LABEL_STUDIO)


def _without_header(lines: list[str], given: tuple[str, ...]) -> tuple[int, str, list[str], list[str]]:
    samples = [line for line in lines if line.strip() and not line.startswith("\\")][:HEADER_LINES]
    # A space separates only if nothing else does, as it may be part of a date or a label.
    fitting = (
        mark for mark in SEPARATORS if 2 * sum(len(split_line(s, mark)) >= 3 for s in samples) > len(samples)
    )
    names = list(given or ("start", "end", "label"))
    roles = roles_of(names)
    if not is_enough(roles):
        raise FedsenseError(
            f"label-columns={','.join(given)} must name a label, and start and end, or first-row and "
            f"last-row. Its names can be: {listing(ROLES, len(ROLES))}."
        )
    above = next((at for at, line in enumerate(lines) if len(re.findall(r"\d+", line)) >= 2), len(lines))
    return above, next(fitting, ","), names, roles


def _heading(cells: list[str], first_role: str) -> str | None:
    """Return the name in a row that has nothing else, such as 'P001' or 'Participant: P001'."""
    text = " ".join(filter(None, cells))
    titled = re.fullmatch(
        r"(?:participant|subject|patient|wearer|name|id)(?: id)?(?: ?: ?| (?=\D))(.+)", text, re.I
    )
    is_time = re.search(r"\d[:./-]\d|^\d{5}|\d{4}$", text) or (
        first_role != "date" and NUMBER.fullmatch(text)
    )
    is_alone = filled_width(cells) == 1 and first_role not in ("device", "participant", "day", "label")
    return titled[1] if titled and filled_width(cells) <= 2 else text if is_alone and not is_time else None


def _ranges(
    file: RecordingFile,
    lines: list[str],
    above: int,
    separator: str,
    names: list[str],
    roles: list[str],
    *,
    is_named: bool,
) -> Iterator[Range]:
    keys = [role or f"#{at}" for at, role in enumerate(roles)]
    carried: dict[str, str] = {}
    has_rows = False
    for row, line in enumerate(lines, 1):
        cells = split_line(line, separator)
        heading = _heading(cells, roles[0]) if is_named and separator != " " and any(cells) else None
        carried |= {HEADING: heading} if heading else {}
        is_units = not has_rows and not re.search(r"\d", line) and all(len(cell) <= 4 for cell in cells)
        is_note = not re.search(r"\w", line) or line.startswith(("\\", "# ")) or cells == names
        if row <= above or heading or is_note or (is_units and filled_width(cells) > 1):
            continue
        if separator == " " and roles[-1] == "label" and not any(map(NUMBER.fullmatch, cells[len(roles) :])):
            cells[len(roles) - 1 :] = [" ".join(cells[len(roles) - 1 :])]
        if filled_width(cells) > len(roles):
            advice = "" if is_named else " Name them with label-columns, as in device,start,end,label"
            raise FedsenseError(
                f"{file.name}, row {row}: {filled_width(cells)} cells, and {len(roles)} were "
                f"expected.{advice}"
            )
        named = dict(zip(keys, [*map(from_text, cells), *[""] * len(roles)], strict=False))
        if named.get("date") == "" or named.get("day") == "":
            named["inherits"] = "its date"
        carried |= {key: cell for key, cell in named.items() if cell and (key in CARRIED or key[0] == "#")}
        named |= carried
        if "end-date" in named:
            named["end-date"] = named["end-date"] or named.get("start-date", "")
        for role in ("start", "end") if "date" in named else ():  # a spreadsheet's share of a day
            if re.fullmatch(r"0[.,]\d{3,}|0[.,][257]\d?", named.get(role, "")):
                seconds = round(86_400 * float(named[role].replace(",", ".")))
                named[role] = f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"
        if any(named.get(role) for role in OWN_ROLES):
            has_rows = True
            yield Range(row, named)


def _until_the_next(ranges: list[Range], owner_column: str | None) -> list[Range]:
    """End each row where its owner's next one starts. The last has no end, and labels nothing."""
    last: dict[tuple[str | None, ...], Range] = {}
    for each in ranges:
        owner = tuple(map(each.cells.get, ("device", "participant", "recording", owner_column or "")))
        for own in (last.get(owner, each), each):
            own.cells.update({"end": each.cells["start"], "end-date": each.cells.get("date", "")})
        last[owner] = each
    return ranges
