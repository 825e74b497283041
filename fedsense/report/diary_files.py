"""The four files of `fedsense diary`."""

import io
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TextIO

from common.store.atomic import replacing, write_atomically
from common.store.model_file import Timing
from fedsense.model.diary.diary import DAY_COLUMNS, Diary, day_rows
from fedsense.model.spans import Span
from fedsense.recordings.files import Person
from fedsense.recordings.index import RecordingFacts
from fedsense.recordings.notes import noting_warnings
from fedsense.report.diary_page import diary_page
from fedsense.spreadsheet import write_rows

DAYS, WEAR, BOUTS, PAGE = FILES = ("days.csv", "wear.csv", "bouts.csv", "diary.html")
WEAR_COLUMNS = ("device", "date", "hours_worn", "valid", "participant")
BOUT_COLUMNS = ("device", "recording", "start", "end", "label", "confidence", "participant")
# Gets a device, a recording's name, and the hours of it that have been gone through.
Progress = Callable[[Person, str, float], None]


def write_diary(diary: Diary, timing: Timing, folder: Path, progress: Progress) -> int:
    """Write the files, or none if that fails, and return the number of days."""
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack, noting_warnings() as said:

        def table(name: str, header: tuple[str, ...]) -> TextIO:
            file = io.TextIOWrapper(
                stack.enter_context(replacing(folder / name)), "utf-8", newline="", write_through=True
            )
            stack.callback(file.detach)
            write_rows(file, [header])
            return file

        totals, wear, bouts = map(table, (DAYS, WEAR, BOUTS), (DAY_COLUMNS, WEAR_COLUMNS, BOUT_COLUMNS))

        def write_bout(person: Person, recording: RecordingFacts, span: Span) -> None:
            times = map(recording.clock.at, (span.start, span.end))
            write_rows(
                bouts,
                [(person.device, recording.name, *times, span.label, round(span.confidence, 3), person.name)],
            )
            progress(person, recording.name, span.end / 3.6e9)

        days = list(diary.days(write_bout))
        valid_hours = diary.options.valid_hours
        for day in days:
            write_rows(totals, day_rows(day))
            write_rows(
                wear,
                [
                    (
                        day.person.device,
                        day.date,
                        round(day.hours_worn, 2),
                        str(day.is_valid(valid_hours)).lower(),
                        day.person.name,
                    )
                ],
            )
        write_atomically(folder / PAGE, diary_page(days, diary.labels, timing, valid_hours, said))
    return len(days)
