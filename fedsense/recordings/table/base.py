"""What every kind of table gives."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from fedsense.recordings.formats.samples import Header
from fedsense.recordings.loggers import GENERIC, Logger
from fedsense.recordings.notes import Log

# A file's form is judged from this many lines with digits, so a live stream needs no more.
HEAD_ROWS = 48


class Block(NamedTuple):
    """Rows with a column for each name, by position, indexed by the row number that an editor shows.

    A damaged line is an empty row, and `lost` says how many samples it stood for.
    """

    frame: pd.DataFrame
    lost: dict[int, int]


class Table(ABC):
    """Named columns, and rows in blocks. `head` has the first rows, for judging what the columns are."""

    names: list[str]
    head: pd.DataFrame
    decimal = "."
    logger: Logger = GENERIC
    first_lines = ""  # in which the logger's patterns are searched for
    time_unit: str | None = None  # if the format itself says what its clock counts
    rate: float | None = None  # that the file states
    header = Header()
    units: Sequence[str] = ()  # what a row under the header says of each column
    left_out: Sequence[str] = ()  # the sensors that the file has and the table lacks
    is_inverted = False  # its acceleration has the opposite of the usual sign
    is_numbered = False  # nothing names the columns
    is_stream = False  # damage never ends it
    is_live = False  # its later rows may not have been measured yet

    def __init__(self, log: Log) -> None:
        self.log, self.name = log, log.name

    def stated(self, pattern: str | None) -> str | None:
        """Return what one of the logger's patterns finds in the first lines."""
        return self.logger.find(pattern, self.first_lines)

    @abstractmethod
    def blocks(self, text_columns: list[int]) -> Iterator[Block]:
        """Yield all rows, the head's first and by themselves. `text_columns` are not read as numbers."""
