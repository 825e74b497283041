"""One wearer's diary, and the row that sums it up."""

import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from common.options import Options, option
from fedsense.model.answering import UNLIKE_FROM
from fedsense.model.diary.days import INTENSITIES, NO_DATA, Day
from fedsense.model.diary.gravity import GravityFit
from fedsense.model.diary.sleep import Night
from fedsense.recordings.files import Person

MEASURES = ("enmo_mg", *(f"{name}_minutes" for name in INTENSITIES))
NO_RECORDING, TOO_FEW_DAYS = "no readable recording", "too few valid days"
UNLIKE = "unlike the training data"


class DiaryOptions(Options):
    """The diary"""

    valid_hours: float = option(
        16.0, "For diaries and tables: the hours of wear that make a day valid", ge=0, le=25
    )
    valid_days: int = option(1, "The valid days that a participant needs", ge=1, le=1000)


def column_of(label: str) -> str:
    """Return the name of a label's minutes in the summary, which a formula can use."""
    name = re.sub(r"\W+", "_", label.casefold()).strip("_")
    is_free = name.isidentifier() and name not in INTENSITIES
    return f"{name}_minutes" if is_free else f"activity_{name}_minutes"


def summary_columns(labels: Sequence[str]) -> list[str]:
    return ["valid_days", *MEASURES, *dict.fromkeys(column_of(label) for label in labels if label != NO_DATA)]


@dataclass
class Wearer:
    """`flag` says why a model's answers, the `by_model` labels, cannot be trusted on this wearer."""

    person: Person
    placement: str | None = None
    days: list[Day] = field(default_factory=list)
    nights: list[Night] = field(default_factory=list)
    fits: dict[str, GravityFit] = field(default_factory=dict)
    flag: str = ""
    by_model: tuple[str, ...] = ()
    possible: tuple[str, ...] = ()  # the labels that it could have got

    def flag_of(self, day: Day) -> str:
        return (self.flag or UNLIKE * (day.strange_share > UNLIKE_FROM)) * (day.hours_worn > 0)

    def valid_days(self, options: DiaryOptions) -> list[Day]:
        return [day for day in self.days if day.is_valid(options.valid_hours)]

    def exclusion(self, options: DiaryOptions) -> str | None:
        """Say why it has no means."""
        if len(self.valid_days(options)) >= options.valid_days:
            return None
        return TOO_FEW_DAYS if self.days else NO_RECORDING

    def summary(self, options: DiaryOptions) -> dict[str, float]:
        """Return the means over the valid days. One without an activity counts as 0."""
        valid = self.valid_days(options)
        values: dict[str, list[float]] = {}
        for day in valid:
            minutes = {total.label: total.minutes for total in day.totals}
            own = day.measures(self.placement)
            for label in self.possible:
                if not (self.flag_of(day) and label in self.by_model):
                    own[column_of(label)] = own.get(column_of(label), 0) + minutes.get(label, 0)
            for name, value in own.items():
                values.setdefault(name, []).append(value)
        means = {
            name: round(statistics.fmean(own), 2)
            for name, own in values.items()
            if len(own) >= options.valid_days
        }
        return {"valid_days": len(valid), **means}
