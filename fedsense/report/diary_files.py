"""The four files of `fedsense diary`."""

import io
import shutil
import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import TextIO

from common.store.atomic import replacing, write_atomically
from common.store.model_file import Timing
from fedsense.model.diary.study import DAY_COLUMNS, Study, day_rows
from fedsense.model.predicting import noting_warnings
from fedsense.model.sources import Opened
from fedsense.model.spans import Span
from fedsense.report.diary_page import diary_page
from fedsense.spreadsheet import write_rows

DAYS, WEAR, BOUTS, PAGE = FILES = ("days.csv", "wear.csv", "bouts.csv", "diary.html")
WEAR_COLUMNS = ("device", "date", "hours_worn", "valid")
BOUT_COLUMNS = ("device", "recording", "start", "end", "label", "confidence")
# Gets a device, a recording's name, and the hours of it that have been gone through.
Progress = Callable[[str, str, float], None]


class _BoutWriter:
    """Keeps a recording's bouts aside until it has been read to its end."""

    def __init__(self, file: TextIO, aside: TextIO, progress: Progress) -> None:
        self._file, self._aside, self._progress = file, aside, progress
        self._opened: Opened | None = None

    def __call__(self, device: str, opened: Opened, span: Span | None) -> None:
        if opened is not self._opened:
            self._opened = opened
            self._aside.seek(0)
            self._aside.truncate()
        if span is None:
            self._aside.seek(0)
            shutil.copyfileobj(self._aside, self._file)
            return
        times = map(opened.signal.clock.at, (span.start, span.end))
        write_rows(self._aside, [(device, opened.name, *times, span.label, round(span.confidence, 3))])
        self._progress(device, opened.name, span.end / 3.6e9)


def write_diary(
    study: Study, timing: Timing, folder: Path, progress: Progress, warnings: Iterable[str] = ()
) -> int:
    """Write the files, or none if that fails, and return the number of days. `warnings` go on the page."""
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
        aside = stack.enter_context(tempfile.TemporaryFile("w+", encoding="utf-8", newline=""))
        days, valid_hours = list(study.days(_BoutWriter(bouts, aside, progress))), study.options.valid_hours
        for day in days:
            write_rows(totals, day_rows(day))
            write_rows(
                wear,
                [(day.device, day.date, round(day.hours_worn, 2), str(day.is_valid(valid_hours)).lower())],
            )
        write_atomically(
            folder / PAGE, diary_page(days, study.labels, timing, valid_hours, [*warnings, *said])
        )
    return len(days)
