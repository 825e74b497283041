"""A spreadsheet's sheets as rows of text, through calamine."""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, time, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from common.errors import FedsenseError
from common.limits import MAX_FILE_BYTES, MAX_SHEET_CELLS
from fedsense.recordings.notes import EmptyTableError

if TYPE_CHECKING:
    from python_calamine import CalamineWorkbook

NARROW = 26  # columns with a name of one letter


@contextmanager
def _workbook(content: bytes, name: str) -> Iterator["CalamineWorkbook"]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        if zipfile.is_zipfile(source := io.BytesIO(content)):
            _check_extent(zipfile.ZipFile(source), name)
        yield CalamineWorkbook.from_filelike(io.BytesIO(content))
    except (CalamineError, zipfile.BadZipFile, OSError) as error:
        raise FedsenseError(f"{name} is damaged, or is no spreadsheet: {error}. Save it as CSV.") from None


def _check_extent(archive: zipfile.ZipFile, name: str) -> None:
    """calamine makes room for every cell up to the furthest, so one stray cell could take all memory."""
    is_huge = sum(each.file_size for each in archive.infolist()) > MAX_FILE_BYTES
    for part in (each for each in archive.namelist() if "worksheets/" in each and not is_huge):
        rows, columns = 0, NARROW
        with archive.open(part) as sheet:
            while block := sheet.read(2**24):
                rows = max([rows, *map(int, re.findall(rb'row r="(\d+)', block))])
                for letters in set(re.findall(rb' r="([A-Z]{2,3})\d', block)):
                    columns = max(columns, sum(26**at * (each - 64) for at, each in enumerate(letters[::-1])))
        is_huge |= rows * columns > MAX_SHEET_CELLS
    if is_huge:
        raise FedsenseError(f"{name} spans over {MAX_SHEET_CELLS:,} cells, the limit. Save it as CSV.")


def sheet_names(path: Path, name: str) -> list[str]:
    """Return the sheets of a workbook that has several."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as workbook:
            return workbook.sheet_names if len(workbook.sheet_names) > 1 else []
    except (CalamineError, OSError) as error:
        raise FedsenseError(f"{name} is damaged, or is no spreadsheet: {error}. Save it as CSV.") from None


def sheet_rows(content: bytes, name: str, sheet: str | None) -> Iterator[list[str]]:
    """Yield the rows of a sheet or, without its name, of the only one that holds anything."""
    with _workbook(content, name) as workbook:
        sheets = map(workbook.get_sheet_by_name, [sheet] if sheet else workbook.sheet_names)
        filled = [each for each in sheets if each.height]
        if not filled:
            raise EmptyTableError(f"{name} is empty.")
        if len(filled) > 1:
            raise FedsenseError(f"{name} has several sheets. Take it out of its archive.")
        for row in filled[0].iter_rows():
            yield [_text(cell) for cell in row]


def _text(cell: object) -> str:
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() else repr(cell)
    if isinstance(cell, datetime | time):
        return cell.isoformat(timespec="microseconds")
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(cell.total_seconds(), 60)
        return f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    return " ".join(str(cell).split())
