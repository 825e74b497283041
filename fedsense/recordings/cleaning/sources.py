"""An open table as the sound rows of each of its sensors."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from common.arrays import Array
from common.device_data import UNLABELLED
from common.settings import Settings
from fedsense.recordings.axes import meanings
from fedsense.recordings.cleaning.channels import Sensor
from fedsense.recordings.cleaning.row_reader import RowLabeller, RowReader
from fedsense.recordings.cleaning.track import Track
from fedsense.recordings.label_book import LabelBook
from fedsense.recordings.rows import Rows
from fedsense.recordings.table.base import Table
from fedsense.recordings.table.columns import assign_columns
from fedsense.recordings.units import gauges_of

MIN_SENSOR_ROWS = 3  # a name that fewer rows have is a garbled one
Ready = list[tuple[Track, Rows]]


class SensorSource:
    """`sensor` is the one that the whole table is of, if any. The other arguments are `RowReader`'s."""

    track_class = Track

    def __init__(
        self,
        table: Table,
        settings: Settings,
        sensor: str | None = None,
        book: LabelBook | None = None,
        label: int = UNLABELLED,
        by_row: RowLabeller | None = None,
    ) -> None:
        self.table, self._settings, self.sensor, self._book = table, settings, sensor, book
        self._kept: list[Ready] | None = None
        self.columns = assign_columns(table, settings, sensor)
        self.is_interleaved = self.columns.sensor is not None
        # A table with none of the wanted channels need not be readable.
        self._reader = (
            RowReader(table, self.columns, settings, book, label, by_row) if self.columns.channels else None
        )
        self._tracks: dict[str | None, Track] = {}
        self._sensors: dict[Track, Sensor] = {}
        self._first_rows: dict[str | None, list[int]] = {}

    @property
    def tracks(self) -> list[Track]:
        """The tracks that have shown their pace so far."""
        return [track for track in self._tracks.values() if track.pace and track.channels]

    def sensor_of(self, track: Track) -> Sensor:
        assert track.pace is not None
        if track not in self._sensors:
            table, names = self.table, tuple(track.channels)
            stated = dict(zip(self.columns.names, table.units, strict=False))
            gauges = gauges_of(
                meanings(names, track.sensor),
                [(name, stated.get(name, "")) for name in names],
                self.telling_values(track),
                track.pace.rate,
                table.logger.units,
                lacks_gravity=table.logger.lacks_gravity,
                is_inverted=table.is_inverted,
            )
            prefix = table.stated(table.logger.prefix) or ""
            self._sensors[track] = Sensor(track.sensor, names, track.pace.rate, prefix, gauges)
        return self._sensors[track]

    def telling_values(self, track: Track) -> Array:
        """Return the rows by which a unit may be told."""
        return track.first_values

    def keep(self) -> None:
        """Read all rows now, so that a small file need not be opened twice."""
        self._kept = list(self.blocks())

    def renumber(self, book: LabelBook) -> None:
        """Give the kept rows' labels their numbers in another book."""
        assert self._book is not None and self._kept is not None
        numbers = np.array([*book.adopt(self._book), UNLABELLED])
        self._kept = [
            [(track, replace(rows, labels=numbers[rows.labels])) for track, rows in ready]
            for ready in self._kept
        ]

    def blocks(self) -> Iterator[Ready]:
        """Yield what each block of the table makes ready, which may be nothing."""
        if self._kept is not None:
            yield from self._kept
            return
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
            self._tracks[sensor] = self.track_class(
                sensor or self.sensor,
                names,
                self._reader.timing,
                self.table.log,
                self._settings,
                is_live=self.table.is_live,
            )
        numbers = self._first_rows.setdefault(sensor, [])
        numbers += rows.numbers[: MIN_SENSOR_ROWS - len(numbers)].tolist()
        return self._tracks[sensor]
