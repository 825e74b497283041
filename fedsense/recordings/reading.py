"""Reading one recording's files as an even, labelled signal."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from common.errors import FedsenseError
from common.names import fold
from common.settings import Settings
from fedsense.recordings.cleaning.even import EvenSignal
from fedsense.recordings.cleaning.resampling import Piece
from fedsense.recordings.cleaning.sources import Source
from fedsense.recordings.files import RecordingFile
from fedsense.recordings.index import Remark
from fedsense.recordings.label_book import LabelBook
from fedsense.recordings.labels import labelling
from fedsense.recordings.labels.coverage import Coverage
from fedsense.recordings.labels.matching import Share
from fedsense.recordings.layout.grouping import Recording
from fedsense.recordings.notes import Log
from fedsense.recordings.table.opening import open_table


class RecordingReader:
    """Gives `settings.channels`, with labels that are numbered in `book`. `kept` has files read already."""

    source_class = Source
    signal_class = EvenSignal

    def __init__(
        self,
        recording: Recording,
        settings: Settings,
        rate: float,
        book: LabelBook,
        shares: Sequence[Share],
        kept: dict[str, Source],
    ) -> None:
        self._settings = settings
        self._book = book
        self._kept = kept
        self._files = recording.files
        self.name = recording.name
        self.signal = self.signal_class(self.name, settings, rate, recording.known_units)
        self._first = np.inf
        self._last = -np.inf
        self.logs = [Log(file.name) for file in self._files]
        self._of_rows = [share for share in shares if share.table.counts_rows]
        self._of_time = [share for share in shares if not share.table.counts_rows]
        self._labellers: list[tuple[labelling.Labeller, Sequence[Share]]] = []
        self.forms: list[Remark] = [
            (share.table.file.name, "labels as ranges of rows") for share in self._of_rows
        ]

    def pieces(self) -> Iterator[Piece]:
        by_time = None
        for piece in self.signal.from_files(self._sources(), len(self._files)):
            rows = piece.rows
            if self._of_time:
                by_time = by_time or self._by_time()
                rows = replace(rows, labels=by_time(rows.times, rows.labels))
            self._first = min(self._first, rows.times[0])
            self._last = max(self._last, rows.times[-1])
            yield replace(piece, rows=rows)

    def account_for(self, coverage: Coverage) -> None:
        """Enter what its ranges labelled, once all pieces have been read."""
        signal, extent = self.signal, max(self._last - self._first, 0) / 1e6
        for labeller, shares in self._labellers:
            rate = signal.rows_a_step * signal.rate if shares[0].table.counts_rows else signal.rate
            coverage.add(self.name, labeller, signal.clock, rate, extent)

    def warnings(self) -> list[Remark]:
        """Return what was left out or mended, once all pieces have been read."""
        found = [(log.name, text) for log in self.logs for text in log.warnings()]
        for labeller, shares in self._labellers:
            if not labeller.hits.any():
                table = shares[0].table.file.name
                found.append((self.name, f"{self.name}: no range of {table} falls within it."))
        return found + [(self.name, text) for text in self.signal.warnings]

    def _sources(self) -> Iterator[Source]:
        by_row = None
        if self._of_rows:
            by_row = labelling.by_row(self._of_rows, self.name, self._book)
            self._labellers.append((by_row, self._of_rows))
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

    def _fits(self, source: Source, file: RecordingFile) -> bool:
        """Return whether a file was read for the very columns that are wanted of it."""
        wanted, names = set(map(fold, self._settings.channels)), source.columns.names
        own = ({fold(names[at]), fold(f"{file.sensor}_{names[at]}")} for at in source.columns.channels)
        return source.sensor == file.sensor and all(each & wanted for each in own)

    def _by_time(self) -> labelling.Labeller:
        signal = self.signal
        labeller, readings = labelling.by_time(
            self._of_time, self.name, self._book, signal.clock, signal.rate, self._settings.date_order
        )
        self._labellers.append((labeller, self._of_time))
        for share, reading in zip(self._of_time, readings, strict=True):
            self.forms.append((share.table.file.name, f"labels as ranges of time: {reading}"))
        return labeller
