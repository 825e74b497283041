"""Several sensors as one signal: the others are read at the leading sensor's times."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import IO

import numpy as np

from common.arrays import Array
from common.device_data import UNLABELLED
from fedsense.recordings.cleaning.channels import ChannelPart
from fedsense.recordings.cleaning.resampling import Piece, interpolated
from fedsense.recordings.rows import Rows


@dataclass(frozen=True)
class Follower:
    """Another sensor's rows around a piece's times, in order."""

    rows: Rows
    step: float
    max_gap: float

    def at(self, times: Array) -> Rows:
        """Return its signal, with NaN in its gaps. Its first and last rows stand for a step beyond them."""
        rows = self.rows if len(self.rows) != 1 else Rows.joined([self.rows, self.rows])
        if not len(rows):
            nothing = np.full((len(times), rows.values.shape[1]), np.nan, np.float32)
            return Rows(times, nothing, np.full(len(times), UNLABELLED), np.zeros(len(times), np.int64))
        after = np.searchsorted(rows.times, times)
        earlier, later = np.append(-np.inf, rows.times)[after], np.append(rows.times, np.inf)[after]
        is_in_gap, distance = later - earlier > self.max_gap, np.minimum(times - earlier, later - times)
        nearest = np.where(times - earlier < later - times, earlier, later)
        found = interpolated(rows, np.where(is_in_gap, nearest, times))
        found.values[is_in_gap & (distance > self.step)] = np.nan
        return found


class Joiner:
    """Puts the wanted channels side by side, each from its parts. Sensor 0 leads."""

    def __init__(self, channels: Sequence[Sequence[ChannelPart]]) -> None:
        parts = [part for own in channels for part in own]
        self._places, self._is_broken = [part[:2] for part in parts], False
        self._factors = np.array([part.factor for part in parts], np.float32)
        self._firsts = np.cumsum([0, *map(len, channels[:-1])])
        self.joined_rows = self.segments = 0

    def push(self, piece: Piece, followers: Sequence[Follower]) -> list[Piece]:
        """Return the parts of a piece in which every sensor has a signal."""
        parts = self._parts(piece, followers)
        self.joined_rows += sum(len(part.rows) for part in parts)
        self.segments += sum(part.follows_gap for part in parts)
        if len(self._firsts) == len(self._factors) and (self._factors == 1).all():
            return parts
        return [replace(part, rows=self._converted(part.rows)) for part in parts]

    def _converted(self, rows: Rows) -> Rows:
        return replace(rows, values=np.add.reduceat(rows.values * self._factors, self._firsts, axis=1))

    def _parts(self, piece: Piece, followers: Sequence[Follower]) -> list[Piece]:
        rows = piece.rows
        if not len(rows):
            return []
        if not followers:
            order = [column for _, column in self._places]
            is_as_read = order == list(range(rows.values.shape[1]))
            return [piece if is_as_read else replace(piece, rows=replace(rows, values=rows.values[:, order]))]
        sensors, labels = [rows, *(follower.at(rows.times) for follower in followers)], rows.labels
        for other in sensors[1:]:
            labels = np.where(labels == UNLABELLED, other.labels, labels)
        values = np.stack([sensors[sensor].values[:, column] for sensor, column in self._places], axis=1)
        is_whole = ~np.isnan(values).any(axis=1)
        edges = np.flatnonzero(np.diff(is_whole, prepend=False, append=False)).reshape(-1, 2).tolist()
        follows_gap, self._is_broken = piece.follows_gap or self._is_broken, not is_whole[-1]
        rows = replace(rows, values=values, labels=labels)
        return [Piece(rows[start:end], follows_gap or start > 0) for start, end in edges]


@dataclass(frozen=True)
class _Stored:
    start: float
    end: float
    follows_gap: bool
    place: int


class Spool:
    """One sensor's pieces in a scratch file, so that they can be read in any order.

    A clock that restarts covers the same time again. Each time round is a lap, joined by itself.
    """

    def __init__(self, scratch: IO[bytes], channels: int) -> None:
        self._scratch, self._channels = scratch, channels
        self._runs: list[list[_Stored]] = []

    def add(self, piece: Piece) -> None:
        times = piece.rows.times
        if not self._runs or times[0] < self._runs[-1][-1].end:
            self._runs.append([])
        self._runs[-1].append(_Stored(times[0], times[-1], piece.follows_gap, self._scratch.seek(0, 2)))
        for array in piece.rows.arrays():
            np.lib.format.write_array(self._scratch, array)

    def laps(self) -> list["Lap"]:
        """Return the pieces in laps, within each of which no two cover the same time."""
        laps: list[list[_Stored]] = []
        for run in self._runs:
            starts, ends = (
                np.array([(each.start, each.end) for each in laps[-1]] if laps else []).reshape(-1, 2).T
            )
            if not laps or any(((starts < each.end) & (ends > each.start)).any() for each in run):
                laps.append([])
            laps[-1] += run
        return [Lap(self, pieces) for pieces in laps]

    def load(self, stored: Sequence[_Stored]) -> Rows:
        blocks = [Rows.none(self._channels)]
        for each in stored:
            self._scratch.seek(each.place)
            blocks.append(Rows(*(np.lib.format.read_array(self._scratch) for _ in range(4))))
        return Rows.joined(blocks)


class Lap:
    """Pieces of a spool that cover different times."""

    def __init__(self, spool: Spool, stored: list[_Stored]) -> None:
        self._spool, self._stored = spool, stored
        self._by_time = sorted(stored, key=lambda each: (each.start, each.end))
        self._starts, self._ends = (
            np.array([(each.start, each.end) for each in self._by_time]).reshape(-1, 2).T
        )

    def __iter__(self) -> Iterator[Piece]:
        """Yield the pieces in the order in which they were written."""
        return (Piece(self._spool.load([each]), each.follows_gap) for each in self._stored)

    @property
    def seconds(self) -> float:
        """The time from the first to the last row of each stretch without a gap."""
        befores = [
            each.start if each.follows_gap or not at else self._stored[at - 1].end
            for at, each in enumerate(self._stored)
        ]
        return sum(each.end - before for each, before in zip(self._stored, befores, strict=True)) / 1e6

    def around(self, start: float, end: float) -> Rows:
        """Return, in order, the rows of each piece that reaches into a range of time."""
        first, last = np.searchsorted(self._ends, start), np.searchsorted(self._starts, end, side="right")
        return self._spool.load(self._by_time[first:last])
