"""The exports of ELAN, BORIS and Label Studio, as plain ranges."""

import csv
import itertools
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from common.errors import FedsenseError
from common.names import fold, listing
from fedsense.recordings.column_names import LABEL_NAMES, name_key
from fedsense.recordings.formats.json_files import label_studio_ranges
from fedsense.recordings.table.dialect import MISSING, NUMBER, split_line

HEADER_LINES = 60
# ELAN's forms of a time, and the seconds in each of its parts. Frames come last, and are those of PAL.
ELAN_TIMES = {
    r"(\d+):(\d\d):(\d\d[.,]\d+)": (3600, 60, 1),
    r"(\d+[.,]\d+)": (1,),
    r"(\d+)": (0.001,),
    r"(\d+):(\d\d):(\d\d):(\d\d)": (3600, 60, 1, 0.04),
}


class Range(NamedTuple):
    """A row of the table. Its cells stay text until a recording's clock says what they mean."""

    row: int
    cells: dict[str, str]


class Export(NamedTuple):
    """With `is_elapsed`, the times are seconds since the recording began."""

    ranges: list[Range]
    is_elapsed: bool = True
    may_count_rows: bool = False


def read_export(lines: list[str], name: str, tier: str | None) -> Export | None:
    """Return the ranges if the lines are a labelling tool's. `tier` chooses among ELAN's."""
    rows = [(number, line) for number, line in enumerate(lines, 1) if line.strip('\t,;" ')]
    for at, (_, line) in enumerate(rows[:HEADER_LINES]):
        separator = max("\t;,", key=line.count)
        table = ((number, split_line(text, separator)) for number, text in rows[at:])
        if re.search(r"Begin Time - .*End Time - ", line, re.IGNORECASE):
            return _of_one_tier(_elan_with_header(list(table)), name, tier)
        if re.search(r"behaviou?r(al category| type)", line, re.IGNORECASE):
            return _of_one_tier(_boris(list(table), name), name, tier)
        if re.search(r'""start"": ?.*labels"": ?\[', line) and at:
            return Export(_label_studio(rows), is_elapsed=False, may_count_rows=True)
        if re.search(r"(onset|inbed)_n\d|\bd\d+_date", line, re.IGNORECASE):
            return Export(_sleep_log(list(table), name), is_elapsed=False)
    ranges = _elan([(number, line) for number, line in rows if not line.lstrip('"').startswith("#")])
    return _of_one_tier(ranges, name, tier) if ranges else None


def _elan_time(cell: str) -> tuple[int, float] | None:
    """Return a cell's form, and its seconds."""
    for form, (pattern, sizes) in enumerate(ELAN_TIMES.items()):
        if match := re.fullmatch(pattern, cell):
            parts = (float(part.replace(",", ".")) for part in match.groups())
            return form, sum(size * part for size, part in zip(sizes, parts, strict=True))
    return None


def _range(row: int, start: float, end: float, label: str, **more: str) -> Range:
    return Range(row, {"start": f"{start:.3f}", "end": f"{end:.3f}", "label": label, **more})


def _elan(rows: list[tuple[int, str]]) -> list[Range]:
    """A row has the tier, the participant, the beginning, end and length in each form, and the text."""
    ranges = []
    for row, line in rows:
        tier, *cells = split_line(line, "\t" if "\t" in line else max(";,", key=line.count))
        has_participant = bool(cells) and not _elan_time(cells[0])
        cells = cells[has_participant:]
        times = [time for time in itertools.takewhile(bool, map(_elan_time, cells)) if time]
        forms = [form for form, _ in times]
        count = forms.index(forms[0], 1) if forms and forms[0] in forms[1:] else 0
        if not count or forms[:count] != forms[count : 2 * count] or not re.search(r"[^\W\d]", tier):
            return []
        start, end = times[0][1], times[count][1]
        has_length = len(times) >= 3 * count and abs(end - start - times[2 * count][1]) < 0.05
        texts = cells[(2 + has_length) * count :]
        if (
            end < start
            or not texts
            or not (has_participant or has_length)
            or re.fullmatch(r"-?\d*\.\d+", texts[0])
        ):
            return []
        ranges.append(_range(row, start, end, texts[0], tier=tier))
    return ranges


def _elan_with_header(table: list[tuple[int, list[str]]]) -> list[Range]:
    names = [fold(name) for name in table[0][1]]
    first, last = (
        next(at for at, name in enumerate(names) if name.startswith(word))
        for word in ("begin time", "end time")
    )
    tiers = [
        at
        for at, name in enumerate(names)
        if not re.fullmatch(r"(begin time|end time|duration) - .*|file( path)?", name)
    ]
    return [
        _range(row, start[1], end[1], cells[at], tier=table[0][1][at])
        for row, cells in table[1:]
        if len(cells) > last and (start := _elan_time(cells[first])) and (end := _elan_time(cells[last]))
        for at in tiers
        if at < len(cells) and cells[at]
    ]


def _of_one_tier(ranges: list[Range], name: str, chosen: str | None) -> Export:
    """Tiers that overlap speak of different things. Those that do not are each for some activities."""
    tiers = list(dict.fromkeys(each.cells["tier"] for each in ranges))
    spans = sorted(
        (
            own.get("device", ""),
            own.get("recording", ""),
            *(float(own[end].replace(",", ".")) for end in ("start", "end")),
        )
        for _, own in ranges
        if tiers[1:] and NUMBER.fullmatch(own["start"]) and NUMBER.fullmatch(own["end"])
    )
    overlap = any(a[:2] == b[:2] and b[2:3] < a[3:] for a, b in itertools.pairwise(spans))
    named = [tier for tier in tiers if fold(tier) == fold(chosen or "")]
    if not named and overlap:
        named = [tier for tier in tiers if name_key(tier) in LABEL_NAMES]
        if len(named) != 1:
            raise FedsenseError(
                f"{name} has the tiers or categories {listing(tiers)}, which overlap. Say which has the "
                f"activities, as in label-column='{tiers[0]}'"
            )
    return Export([each for each in ranges if each.cells["tier"] in (named or tiers)])


def _boris(table: list[tuple[int, list[str]]], name: str) -> list[Range]:
    """Its aggregated events are ranges. Its tabular ones have a row for each start, and for each stop."""
    keys = [name_key(cell).replace("behaviour", "behavior") for cell in table[0][1]]
    events = [(row, dict(zip(keys, cells, strict=False))) for row, cells in table[1:]]
    columns = {"device": "subject", "recording": "observationid"}
    columns = {role: key for role, key in columns.items() if len({each.get(key) for _, each in events}) > 1}
    ranges, opened = [], {}
    for row, event in events:
        cells = {role: event.get(key, "") for role, key in (*columns.items(), ("label", "behavior"))}
        cells["tier"] = event.get("behavioralcategory", "")
        key, status = tuple(cells.values()), fold(event.get("status") or event.get("behaviortype", ""))
        if start := event.get("starts"):
            ranges.append(Range(row, cells | {"start": start, "end": event.get("stops") or start}))
        elif status == "start":
            opened[key] = Range(row, cells | {"start": event.get("time", "")})
        elif status == "stop" and key in opened:
            ranges.append(opened.pop(key))
            ranges[-1].cells["end"] = event.get("time", "")
    # A glance at the file's head ends anywhere.
    for each in opened.values() if name else ():
        raise FedsenseError(f"{name}, row {each.row}: '{each.cells['label']}' starts, and never stops.")
    return ranges


def _sleep_log(table: list[tuple[int, list[str]]], name: str) -> list[Range]:
    """GGIR's has a row for each wearer. Its nights count from the recording's first, or each has its date."""
    keys = [fold(cell) for cell in table[0][1]]
    ranges = []
    for row, cells in table[1:]:
        own = {key: cell for key, cell in zip(keys, cells, strict=False) if fold(cell) not in MISSING}
        for key, start in own.items():
            basic = re.fullmatch(r"(?:onset|inbed)_n(\d+)", key)
            advanced = re.fullmatch(r"d(\d+)_(?:inbed|onset|sleeponset|lightsout|tobed|bedstart)", key)
            night = int((basic or advanced or [0, 0])[1])
            ends = (f"wakeup_n{night}", f"outbed_n{night}") if basic else (f"d{night + 1}_wakeup",)
            end = next((own[name] for name in ends if name in own), None)
            if night and end:
                found = {
                    "participant": cells[0],
                    "start": start,
                    "end": end,
                    "label": "sleep",
                    "night": str(night),
                }
                ranges.append(
                    Range(row, found | ({} if basic else {"evening": own.get(f"d{night}_date", "")}))
                )
    if name and not ranges:
        raise FedsenseError(f"{name} has no night with both ends. Give each night a row of its own.")
    return ranges


def _label_studio(rows: Sequence[tuple[int, str]]) -> list[Range]:
    ranges, separator = [], max(",;\t", key=rows[0][1].count)
    csv.field_size_limit(max(csv.field_size_limit(), *(len(line) for _, line in rows)))
    for (row, _), task in zip(
        rows[1:], csv.DictReader((line for _, line in rows), delimiter=separator), strict=False
    ):
        for key, cell in task.items():
            with suppress(ValueError, TypeError):
                task[key] = json.loads(cell)
        roles = ("recording", "start", "end", "label")
        ranges += [
            Range(row, dict(zip(roles, map(str, each), strict=True))) for each in label_studio_ranges(task)
        ]
    return ranges
