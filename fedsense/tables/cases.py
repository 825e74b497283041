"""A device's participants as rows of a table: their diaries' summaries, joined to participants.csv."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from common.arrays import digest
from common.errors import FedsenseError
from common.settings import Settings
from common.store.cache import Cache, Entry
from common.store.model_file import StoredModel
from fedsense.model.diary.diary import Diary
from fedsense.model.diary.wearer import NO_RECORDING, TOO_FEW_DAYS, DiaryOptions, summary_columns
from fedsense.model.learnt_from import LearntFrom
from fedsense.model.model import Model
from fedsense.model.reading import study_of
from fedsense.recordings.files import Person, RecordingFile, by_person
from fedsense.recordings.layout.listing import Listing
from fedsense.recordings.layout.snapshot import as_of_now
from fedsense.tables.asking import DIARY_KEYS
from fedsense.tables.question import Question, column_key

ANALYSED, NO_MEASURE, NO_VALUE = "analysed", "a missing measure", "a missing value in participants.csv"
FATES = (ANALYSED, NO_RECORDING, TOO_FEW_DAYS, NO_MEASURE, NO_VALUE)
PLACEMENTS = ("wrist", "hip")  # which have rules of their own
NUMBER = re.compile(r"[+\u2212-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,2})?", re.IGNORECASE)
SITE = "device"


class Case(NamedTuple):
    """`mark` stands for the participant's name. `cells` has those of the table's columns that they have."""

    mark: str
    cells: dict[str, str]
    fate: str
    placement: str | None
    is_new: bool | None


def number_in(cell: str) -> float | None:
    return float(cell.replace(",", ".").replace("\u2212", "-")) if NUMBER.fullmatch(cell) else None


@dataclass(frozen=True)
class Cohort:
    """The `people` of one device. `listed` may have others' files too."""

    people: Sequence[Person]
    listed: Listing
    settings: Settings
    question: Question

    def cases(self, stored: StoredModel | None, learnt_from: LearntFrom | None, run_id: str) -> list[Case]:
        """A run keeps to the rows that it first got, though the recordings grow."""
        reading = {key: value for key, value in self.question.reading.items() if key in DIARY_KEYS}
        reading |= {"label-file": "none", "cache-dir": self.settings.cache_dir}
        options = DiaryOptions.parse({key: reading.pop(key, None) for key in DiaryOptions.own_keys()})
        study = study_of(stored, self.listed, reading)
        diary = Diary(study, options, Model(stored).judge if stored else None, stored)
        files = by_person(file for file in self.listed.files if file.role == "table")
        found = []
        for person in self.people:
            cache = Cache(self.settings.cache_dir).of(person.name)
            row = cache.fetch(
                "case", (run_id, person), partial(self._row, person, files.get(person, ()), diary)
            )[1]
            is_new = learnt_from.is_new(person) if learnt_from else True
            found.append(Case(digest(person.name)[:16], **row, is_new=is_new))
        return found

    def _row(self, person: Person, files: Sequence[RecordingFile], diary: Diary) -> Entry:
        columns = self.question.columns
        stated = self.listed.rows.get(person, {})
        cells = {column_key(name): cell for name, cell in stated.items()}
        measures = set(columns).intersection(summary_columns(diary.labels))
        if len(cells) < len(stated) or measures & cells.keys():
            raise FedsenseError("two of its columns, or a column and a measure, have one name. Rename one.")
        summary, exclusion, placement = self._summary(person, files, diary) if measures else ({}, None, None)
        cells |= {name: repr(value) for name, value in summary.items()} | {SITE: person.device}
        missing = set(columns) - cells.keys()
        fate = (exclusion or NO_MEASURE) if missing & measures else NO_VALUE if missing else ANALYSED
        own = {name: " ".join(cells[name].split()) for name in columns if name in cells}
        return {}, {"cells": own, "fate": fate, "placement": placement}

    def _summary(
        self, person: Person, files: Sequence[RecordingFile], diary: Diary
    ) -> tuple[dict[str, float], str | None, str | None]:
        """Return a person's row of summary.csv, any reason for their exclusion, and their placement."""
        cache = Cache(self.settings.cache_dir).of(person.name)
        contents = [(file.name, file.digest, file.sensor) for file in as_of_now(files, cache)]
        model = diary.stored and (diary.stored.digest, diary.stored.labels)
        key = (contents, model, diary.study.settings.flat(), diary.options.flat(), diary.stated_place(person))

        def summarise() -> Entry:
            wearer = diary.wearer_of(person, files)
            return {}, {
                "row": [wearer.summary(diary.options), wearer.exclusion(diary.options), wearer.placement]
            }

        summary, exclusion, placement = cache.fetch("summary", key, summarise)[1]["row"]
        return summary, exclusion, placement
