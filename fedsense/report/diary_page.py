"""diary.html: each wearer's days, for a reader who is no engineer."""

from collections.abc import Sequence
from itertools import groupby

from common.store.model_file import Timing
from fedsense.model.diary.days import Day
from fedsense.report.pages import page
from fedsense.report.wording import counted


def diary_page(
    days: Sequence[Day], labels: Sequence[str], timing: Timing, valid_hours: float, warnings: Sequence[str]
) -> str:
    """Return the whole page. The days of one wearer follow each other."""
    wearers = {person: list(own) for person, own in groupby(days, lambda day: str(day.person))}
    lead = f"{counted(len(wearers), 'wearer')} wore a sensor for {sum(day.hours_worn for day in days):.1f} h."
    return page("diary", "Activity diary", lead, wearers=wearers, warnings=warnings)
