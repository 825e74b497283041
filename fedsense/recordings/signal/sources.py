"""An open table as the sound rows of each of its sensors."""

from collections.abc import Iterator

from common.device_data import UNLABELLED
from common.settings import Settings
from fedsense.recordings.label_book import LabelBook
from fedsense.recordings.rows import Rows
from fedsense.recordings.signal.channels import Sensor
from fedsense.recordings.signal.row_reader import RowLabeller, RowReader
from fedsense.recordings.signal.track import Track
from fedsense.recordings.table.base import Table
from fedsense.recordings.table.columns import assign_columns

MIN_SENSOR_ROWS = 3  # a name that fewer rows have is a garbled one


class Source:
    """`sensor` is the one that the whole table is of, if any. The other arguments are `RowReader`'s."""

    def __init__(
        self,
        table: Table,
        settings: Settings,
        sensor: str | None = None,
        book: LabelBook | None = None,
        label: int = UNLABELLED,
        by_row: RowLabeller | None = None,
    ) -> None:
        self.table, self._settings, self._sensor = table, settings, sensor
        self.columns = assign_columns(table, settings, sensor)
        self.is_interleaved = self.columns.sensor is not None
        # A table with none of the wanted channels need not be readable.
        self._reader = (
            RowReader(table, self.columns, settings, book, label, by_row) if self.columns.channels else None
        )
        self._tracks: dict[str | None, Track] = {}
        self._first_rows: dict[str | None, list[int]] = {}

    @property
    def tracks(self) -> list[Track]:
        """The tracks that have shown their pace so far."""
        return [track for track in self._tracks.values() if track.pace and track.channels]

    def sensor_of(self, track: Track) -> Sensor:
        assert track.pace is not None
        prefix = self.table.stated(self.table.logger.prefix) or ""
        return Sensor(track.sensor, tuple(track.channels), track.pace.rate, prefix)

    def blocks(self) -> Iterator[list[tuple[Track, Rows]]]:
        """Yield what each block of the table makes ready, which may be nothing."""
        if self._reader is None:
            return
        for block in self._reader.blocks():
            yield [
                (track, ready)
                for sensor, rows in block.items()
                if len(rows)
                for track in [self._track(sensor, rows)]
                for ready in track.push(rows, is_shared=self.is_interleaved)
            ]
        for sensor, numbers in self._first_rows.items():
            if len(numbers) < MIN_SENSOR_ROWS and len(self._tracks) > 1:
                del self._tracks[sensor]
                self.table.log.damage(
                    "stranger", numbers, f"hardly any other row is of a sensor '{str(sensor)[:40]}'."
                )
        nothing = Rows.none(len(self.columns.channels))
        yield [
            (track, ready)
            for track in self._tracks.values()
            for ready in track.push(nothing, is_last=True, is_shared=self.is_interleaved)
        ]

    def _track(self, sensor: str | None, rows: Rows) -> Track:
        assert self._reader is not None
        if sensor not in self._tracks:
            names = [self.columns.names[column] for column in self.columns.channels]
            self._tracks[sensor] = Track(
                sensor or self._sensor,
                names,
                self._reader.timing,
                self.table.log,
                self._settings,
                is_live=self.table.is_live,
            )
        numbers = self._first_rows.setdefault(sensor, [])
        numbers += rows.numbers[: MIN_SENSOR_ROWS - len(numbers)].tolist()
        return self._tracks[sensor]
