"""A participant's recordings laid along one axis of seconds, to be drawn at any scale."""

from collections.abc import Iterator

import numpy as np

from common.arrays import Array, blocks
from fedsense.model.diary.epochs import DATED, stretch_starts, tracks_of
from fedsense.recordings.signal import Signal

BUCKET_ROWS = 256
MOST_READ_BUCKETS = 1200  # a wider view is drawn from the buckets' extremes
PAUSE = 10  # seconds between recordings that have no dates


class Tape:
    """Dated time is in seconds since 1970, and any other follows it. Nothing overlaps.

    It is cut into buckets, each of at most BUCKET_ROWS rows of one stretch, in the axis's order.
    """

    def __init__(self, signal: Signal) -> None:
        self.signal = signal
        index = signal.index
        self._starts = stretch_starts(index)
        tracks = tracks_of(index)
        order = np.lexsort((self._starts, tracks))
        self.dated_until = self.end = 0.0
        shift = 0.0
        for at, before in zip(order.tolist(), [None, *order[:-1].tolist()], strict=True):
            if before is not None and tracks[at] != tracks[before]:
                shift = self.end + PAUSE - self._starts[at]
            self._starts[at] = max(self._starts[at] + shift, self.end)
            self.end = float(self._starts[at] + index.lengths[at] / index.rate)
            self.dated_until = self.end if tracks[at] == DATED else self.dated_until
        self.start = float(self._starts.min())
        self._order = order
        ends = index.first_rows + index.lengths
        self._firsts = np.concatenate(
            [np.arange(index.first_rows[at], ends[at], BUCKET_ROWS) for at in order]
        )
        self._sizes = np.minimum(ends[index.stretch_of(self._firsts)] - self._firsts, BUCKET_ROWS)
        self._places = self.place_of(self._firsts)
        self._extremes = np.empty((2, len(self._firsts), len(index.channels)), np.float32)

    def summarise(self) -> Iterator[float]:
        """Find each bucket's extremes, and yield the share that is done."""
        by_row = np.argsort(self._firsts)
        for block in blocks(len(by_row), 2048):
            own = by_row[block]
            first = self._firsts[own[0]]
            values = self.signal.rows[first : self._firsts[own[-1]] + self._sizes[own[-1]]].T.copy()
            for extremes, pick in zip(self._extremes, (np.minimum, np.maximum), strict=True):
                extremes[own] = pick.reduceat(values, self._firsts[own] - first, axis=1).T
            yield block.stop / len(by_row)

    def place_of(self, rows: Array) -> Array:
        index = self.signal.index
        at = index.stretch_of(rows)
        return np.asarray(self._starts[at] + (rows - index.first_rows[at]) / index.rate)

    def range_of(self, first: int, end: int) -> list[float]:
        """Return where some rows of one stretch, or of several that meet, begin and end."""
        start, last = self.place_of(np.array([first, end - 1])).tolist()
        return [start, last + 1 / self.signal.index.rate]

    def rows_between(self, start: float, end: float) -> list[tuple[int, int]]:
        """Return a (first, end) for each stretch that has rows there."""
        index = self.signal.index
        offsets = np.rint((np.c_[[start, end]] - self._starts) * index.rate).clip(0, index.lengths)
        ranges = (index.first_rows + offsets.astype(np.int64)).T
        return [(first, last) for first, last in ranges[ranges[:, 0] < ranges[:, 1]].tolist()]

    def view(self, start: float, end: float, width: int) -> list[list[float | None]]:
        """Return places, and each channel's values: the samples, or two extremes for each pixel."""
        step = 1 / self.signal.index.rate
        first, last = np.searchsorted(self._places, [start, end])
        shown = slice(max(first - 1, 0), last + 1)
        places = self._places[shown]
        lows, highs = self._extremes[:, shown]
        if len(places) > MOST_READ_BUCKETS:
            step *= BUCKET_ROWS
        else:
            steps = np.arange(BUCKET_ROWS)
            rows = (self._firsts[shown, None] + steps)[steps < self._sizes[shown, None]]
            places = self.place_of(rows)
            is_shown = (places >= start - step) & (places <= end + step)
            places = places[is_shown]
            lows = highs = self.signal.rows[rows[is_shown]]
        pixel = (end - start) / width
        if pixel > 2 * step and len(places):
            edges = np.flatnonzero(np.diff(places // pixel, prepend=-np.inf))
            both = [np.minimum.reduceat(lows, edges), np.maximum.reduceat(highs, edges)]
            places = (places[edges, None] + [0, pixel / 4]).ravel()
        else:
            both = [lows] if lows is highs else [lows, highs]
            places = (places[:, None] + step / 4 * np.arange(len(both))).ravel()
        values = np.stack(both, axis=1).reshape(len(places), lows.shape[1]).astype(float).round(5)
        gaps = np.flatnonzero(np.diff(places) > 2.5 * max(pixel, step)) + 1
        columns = np.insert(values.astype(object), gaps, np.array(None), axis=0).T.tolist()
        return [np.insert(places, gaps, places[gaps - 1] + step / 2).tolist(), *columns]
