"""The files of `fedsense diary`."""

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from common.errors import FedsenseError
from common.store.atomic import writing_to
from fedsense.model.diary.bouts import Bout
from fedsense.model.diary.diary import DAY_COLUMNS, Diary, day_rows
from fedsense.model.diary.wearer import MEASURES, Wearer, summary_columns
from fedsense.recordings.files import Person
from fedsense.recordings.notes import noting_warnings
from fedsense.report.diary_page import DiaryPage
from fedsense.report.methods_text import diary_methods
from fedsense.spreadsheet import write_rows

# Each table has the device first, and the participant last.
COLUMNS = {
    "days.csv": DAY_COLUMNS[1:-1],
    "wear.csv": ("date", "hours_worn", "valid", "flag"),
    "bouts.csv": ("recording", "start", "end", "label", "confidence"),
    "measures.csv": ("date", *MEASURES),
    "nights.csv": ("date", "start", "end", "sleep_minutes"),
}
SUMMARY, METHODS, PAGE = "summary.csv", "methods.md", "diary.html"
FILES = (*COLUMNS, SUMMARY, METHODS, PAGE)
# Gets a person, a recording's name, and the hours of it that have been gone through.
Progress = Callable[[Person, str, float], None]


def _rows(wearer: Wearer, diary: Diary) -> Iterator[tuple[str, Iterable[object]]]:
    yield from (("days.csv", row[1:-1]) for row in day_rows(wearer))
    if not wearer.days:
        yield "wear.csv", ("", 0, "false", "no readable recording")
    for day in wearer.days:
        is_valid = str(day.is_valid(diary.options.valid_hours)).lower()
        yield "wear.csv", (day.date, round(day.hours_worn, 2), is_valid, wearer.flag_of(day))
        yield "measures.csv", (day.date, *map(day.measures(wearer.placement).get, MEASURES))
    zones = {day.date: day.zone for day in wearer.days}
    for night in wearer.nights:
        zone = zones.get(night.date, next(filter(None, zones.values()), None))
        ends = (night.sleep[0, 0], night.sleep[-1, 1])
        times = (
            f"{datetime.fromtimestamp(at, zone):%Y-%m-%dT%H:%M:%S}" if zone else round(at) for at in ends
        )
        yield "nights.csv", (night.date, *times, round(night.minutes, 2))
    yield SUMMARY, map(wearer.summary(diary.options).get, summary_columns(diary.labels))


def require_writable(folder: Path) -> None:
    """Say before the work if a file cannot be replaced, as on Windows while a spreadsheet has it open."""
    for path in filter(Path.exists, (folder / name for name in FILES)):
        try:
            path.open("r+b").close()
        except OSError as error:
            raise FedsenseError(
                f"{path} cannot be replaced: {error.strerror}. Close it, if it is open."
            ) from None


def write_diary(diary: Diary, folder: Path, progress: Progress) -> None:
    """Write all the files, or none."""
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".", dir=folder)
    with scratch:
        with writing_to(folder):
            _write(diary, Path(scratch.name), progress)
        require_writable(folder)
        for name in FILES:
            Path(scratch.name, name).replace(folder / name)


def _write(diary: Diary, folder: Path, progress: Progress) -> None:
    with ExitStack() as stack, noting_warnings() as said:
        tables = {}
        for name, columns in (*COLUMNS.items(), (SUMMARY, summary_columns(diary.labels))):
            tables[name] = stack.enter_context((folder / name).open("w", encoding="utf-8", newline=""))
            write_rows(tables[name], [("device", *columns, "participant")])

        def write_bout(person: Person, bout: Bout) -> None:
            recording, span = bout[:2]
            times = map(recording.clock.at, (span.start, span.end))
            confidence = None if math.isnan(span.confidence) else round(span.confidence, 3)
            write_rows(
                tables["bouts.csv"],
                [(person.device, recording.name, *times, span.label, confidence, person.name)],
            )
            progress(person, recording.name, span.end / 3.6e9)

        page = DiaryPage(diary)
        wearers = []
        for wearer in diary.wearers(write_bout):
            for name, cells in _rows(wearer, diary):
                write_rows(tables[name], [(wearer.person.device, *cells, wearer.person.name)])
            page.add(wearer)
            wearers.append((wearer.exclusion(diary.options), replace(wearer, days=[], nights=[])))
        (folder / METHODS).write_text(diary_methods(diary, wearers), "utf-8")
        (folder / PAGE).write_text(page.text(said), "utf-8")
