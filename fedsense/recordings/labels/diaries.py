"""Times as people write them in a diary: '9:00' or '1:15 pm', with the date in a column of its own."""

import re

from common.errors import FedsenseError
from fedsense.recordings.labels.ranges import RangeTable

CLOCK_TIME = re.compile(
    r"(?<![\d:.+-])(\d\d?)(?:[:.h](\d\d))?(?::(\d\d(?:[.,]\d+)?))? ?(?:([ap])\.? ?m\.?)?$", re.IGNORECASE
)
DATE = re.compile(r".*(\d+\D+\d+\D+\d\d|\d{4}.*[^\W\d]{3}|[^\W\d]{3}.*\d{4}).*")


def _spelt_out(cell: str, is_elapsed: bool) -> str:
    """Return a time with its hours, minutes and seconds. On a clock without a day, 1:30 is 90 seconds."""
    match = CLOCK_TIME.search(cell)
    if (
        not match
        or not (match[4] or re.search(r"[:h]", match[0]))
        or re.search(r"\d:\d\d.*\d", cell[: match.start()])
    ):
        return cell
    hours, minutes, seconds = int(match[1]), match[2] or "00", match[3] or "00"
    if match[4]:
        hours = hours % 12 + 12 * (match[4].lower() == "p")
    elif is_elapsed and not (match[3] or match.start()):
        return f"{hours // 60:02}:{hours % 60:02}:{minutes}"
    return f"{cell[: match.start()]}{hours % 24:02}:{minutes}:{seconds}"


def time_words(table: RangeTable, role: str, *, has_day: bool) -> list[str]:
    """Return each range's start or end, with its date if the table has a column for that."""
    words = [_spelt_out(each.cells[role], not has_day) for each in table.ranges]
    column = next((name for name in ("date", "day") if name in table.roles), None)
    days = (
        [re.sub(r"[T ]00:00(:00(\.0*)?)?$", "", each.cells[column]) for each in table.ranges]
        if column
        else []
    )
    if not days or not has_day or not re.match(r"\d\d:\d\d:\d\d", words[0]):
        return words
    if all(map(DATE.fullmatch, days)):
        return [f"{day} {word}" for day, word in zip(days, words, strict=True)]
    if len(set(days)) > 1:
        each, day = next(pair for pair in zip(table.ranges, days, strict=True) if not DATE.fullmatch(pair[1]))
        raise FedsenseError(
            f"{table.file.name}, row {each.row}: '{day[:40]}' is not a date, such as 2024-03-14."
        )
    return words


def is_overnight(start: str, end: str) -> bool:
    """Return whether a range whose end seems to come first ends on the next day. 11:30 to 1:00 does not."""
    times = [CLOCK_TIME.search(cell) for cell in (start, end)]
    if not (times[0] and times[1]) or times[1].start():
        return False
    halves = "".join(time[4] or "" for time in times if time).lower()
    return halves == "pa" or times[1][1] == "24" or int(times[0][1]) > 12 >= int(times[1][1])
