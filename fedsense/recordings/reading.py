"""Reading one recording's files as an even, labelled signal."""

from collections.abc import Iterator, Sequence

from common.errors import FedsenseError
from common.names import fold
from common.settings import Settings
from fedsense.recordings.cleaning.even import EvenSignal
from fedsense.recordings.cleaning.resampling import Piece
from fedsense.recordings.cleaning.sources import SensorSource
from fedsense.recordings.files import RecordingFile
from fedsense.recordings.index import Remark
from fedsense.recordings.label_book import LabelBook
from fedsense.recordings.labels.labelling import RowLabels
from fedsense.recordings.labels.matching import Share
from fedsense.recordings.layout.grouping import Recording
from fedsense.recordings.notes import Log
from fedsense.recordings.table.opening import open_table


class RecordingReader:
    """Gives `settings.channels`, with labels that are numbered in `book`. `kept` has files read already."""

    source_class = SensorSource
    signal_class = EvenSignal

    def __init__(
        self,
        recording: Recording,
        settings: Settings,
        rate: float,
        book: LabelBook,
        shares: Sequence[Share],
        kept: dict[str, SensorSource],
    ) -> None:
        self._settings = settings
        self._book = book
        self._kept = kept
        self._files = recording.files
        self.name = recording.name
        self.signal = self.signal_class(self.name, settings, rate, recording.known_units)
        self.logs = [Log(file.name) for file in self._files]
        of_rows = [share for share in shares if share.table.counts_rows]
        self.by_row = RowLabels(of_rows, self.name, book) if of_rows else None
        self.forms: list[Remark] = [(share.table.file.name, "labels as ranges of rows") for share in of_rows]

    def pieces(self) -> Iterator[Piece]:
        return self.signal.from_files(self._sources(), len(self._files))

    def warnings(self) -> list[Remark]:
        """Return what was left out or mended, once all pieces have been read."""
        found = [(log.name, text) for log in self.logs for text in log.warnings()]
        return found + [(self.name, text) for text in self.signal.warnings]

    def _sources(self) -> Iterator[SensorSource]:
        by_row = self.by_row
        for at, (file, log) in enumerate(zip(self._files, self.logs, strict=True)):
            try:
                source = self._kept.pop(file.name, None)
                if source and not by_row and self._fits(source, file):
                    source.renumber(self._book)
                    self.logs[at] = source.table.log
                    yield source
                    continue
                label = self._book.number(file.label)
            except FedsenseError as error:
                raise FedsenseError(f"{file.name}: {error}") from None
            with open_table(file, self._settings, log) as table:
                yield self.source_class(table, self._settings, file.sensor, self._book, label, by_row)

    def _fits(self, source: SensorSource, file: RecordingFile) -> bool:
        """Return whether a file was read for the very columns that are wanted of it."""
        wanted, names = set(map(fold, self._settings.channels)), source.columns.names
        own = ({fold(names[at]), fold(f"{file.sensor}_{names[at]}")} for at in source.columns.channels)
        return source.sensor == file.sensor and all(each & wanted for each in own)
