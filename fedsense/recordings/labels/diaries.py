"""Times as people write them in a diary: '9:00' or '1:15 pm', with the date in a column of its own."""

import re
from datetime import date, timedelta

from common.errors import FedsenseError
from fedsense.recordings.labels.ranges import RangeTable

CLOCK_TIME = re.compile(
    r"(?<![\d:.+-])(\d{1,4}(?=:\d\d:)|\d\d?)(?:[:.h](\d\d))?(?::(\d\d(?:[.,]\d+)?))? ?(?:([ap])\.? ?m\.?)?$",
    re.IGNORECASE,
)
LONGEST_NIGHT = 18  # hours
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


def _plain_date(cell: str) -> str:
    """A spreadsheet may give a date as its count of days, or with a time of 0."""
    if re.fullmatch(r"[3-6]\d{4}([.,]0*)?", cell):
        return str(date(1899, 12, 30) + timedelta(int(cell[:5])))
    return re.sub(r"[T ]00:00(:00(\.0*)?)?$", "", cell)


def days_later(cell: str) -> int:
    """Return the whole days in a time such as 25:10:00."""
    match = re.fullmatch(r"(\d{2,4}):\d\d:[\d.,]+", cell)
    return int(match[1]) // 24 if match else 0


def time_words(table: RangeTable, role: str, *, has_day: bool) -> list[str]:
    """Return each range's start or end, with its date if the table has a column for that."""
    words = [_spelt_out(each.cells[role], not has_day) for each in table.ranges]
    column = next(
        (name for name in (f"{role}-date", "start-date", "date", "day", "evening") if name in table.roles),
        None,
    )
    days = [_plain_date(each.cells[column]) for each in table.ranges] if column else []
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


def is_overnight(start: str, end: str, hours: float) -> bool:
    """Return whether a range whose end seems to come first ends on the next day. 11:30 to 1:00 does not."""
    times = [CLOCK_TIME.search(cell) for cell in (start, end)]
    if not (times[0] and times[1]) or times[1].start():
        return False
    halves = "".join(time[4] or "" for time in times if time).lower()
    is_evening = int(times[0][1]) > 12 or halves == "pp"
    is_night = is_evening and ((int(times[1][1]) <= 12 and halves != "pp") or hours <= LONGEST_NIGHT)
    return halves == "pa" or times[1][1] == "24" or is_night
