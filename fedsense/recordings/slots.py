"""A signal in which each window is one slot of the clock, and is made of that slot's rows alone.

The usual mending looks at a row's neighbours, so that one window's rows could change many others. Noise that
is to hide one window needs them apart.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from common.arrays import Array
from common.names import fold
from fedsense.recordings.cleaning.even import EvenSignal, Member
from fedsense.recordings.cleaning.joining import Follower
from fedsense.recordings.cleaning.resampling import FILTER_FROM, Piece, interpolated
from fedsense.recordings.cleaning.sources import SensorSource
from fedsense.recordings.cleaning.track import MIN_GAP_STEPS, Track
from fedsense.recordings.declared import DeclaredParser, DeclaredSource
from fedsense.recordings.index import SignalIndex
from fedsense.recordings.meeting import rewritten
from fedsense.recordings.reading import RecordingReader
from fedsense.recordings.rows import Rows


def in_slots(blocks: Iterable[Rows], origin: float, length: float) -> Iterator[tuple[int, Rows]]:
    """Yield each slot's number and rows. `origin` is the time of the file's first row on the clock."""
    held: Rows | None = None
    for block in filter(len, blocks):
        rows = block if held is None else held + block
        slots = (rows.times + origin % length + 0.5) // length + origin // length
        *whole, held = rows.split(edges := np.flatnonzero(np.diff(slots)) + 1)
        yield from zip(slots[np.append(0, edges)[:-1]].astype(np.int64).tolist(), whole, strict=True)
        last = int(slots[-1])
    if held is not None:
        yield last, held


def resampled(rows: Rows, grid: Array, step: float, max_gap: float, *, has_bursts: bool) -> Rows | None:
    """Return a slot's signal on its grid, unless it has a gap or never varies. `step` is the sensor's."""
    rows = rows[np.argsort(rows.times, kind="stable")]
    rows = rows.without(np.isnan(rows.values).sum(axis=1) > 0)
    length = (grid[1] - grid[0]) * len(grid)
    if has_bursts and abs(len(rows) * step / length - 1) < 0.25:
        rows = rows.at(grid[0] + np.arange(len(rows)) * (length / len(rows)))
    edges = np.concatenate([[grid[0] - step], rows.times, [grid[0] + length]])
    if (
        len(rows) < max(length / step / 2, 2)
        or np.diff(edges).max() > max_gap
        or not np.ptp(rows.values, axis=0).any()
    ):
        return None
    if (ratio := (grid[1] - grid[0]) / step) > FILTER_FROM:
        from scipy.ndimage import uniform_filter1d

        rows = Rows(
            rows.times,
            uniform_filter1d(rows.values, round(ratio), axis=0, mode="nearest"),
            rows.labels,
            rows.numbers,
        )
    return interpolated(rows, grid)


class UnmendedTrack(Track):
    def _mended(self, rows: Rows, is_last: bool) -> list[Rows]:
        return [rows]


class UnmendedSource(DeclaredSource):
    track_class = UnmendedTrack


class SlotSignal(EvenSignal):
    def from_files(self, sources: Iterable[SensorSource], count: int) -> Iterator[Piece]:
        """Yield a window for each slot that every sensor fills."""
        members: dict[str, Member] = {}
        filled: dict[str, dict[int, Rows]] = {}
        for source in sources:
            self._columns += source.columns.names
            blocks = [each for ready in source.blocks() for each in ready]
            for track in source.tracks:
                name = fold(track.sensor or "")
                members.setdefault(name, self._member(source, track))
                self._fill(
                    filled.setdefault(name, {}), track, (rows for owner, rows in blocks if owner is track)
                )
        self._choose(list(members.values()))
        length = self._settings.window * 1e6 / self.rate
        slots = [filled[fold(member.track.sensor or "")] for member in self._members]
        for slot in sorted(set.intersection(*map(set, slots))):
            lead, *others = (own[slot] for own in slots)
            followers = [Follower(rows.at(lead.times), length, length) for rows in others]
            yield from self._joiner.push(Piece(lead, True), followers)

    def _fill(self, slots: dict[int, Rows], track: Track, blocks: Iterable[Rows]) -> None:
        assert track.pace is not None
        length = self._settings.window * 1e6 / self.rate
        offsets = np.rint(np.arange(self._settings.window) * (1e6 / self.rate))
        origin = track.timing.clock.position
        step = 1e6 / track.pace.rate
        max_gap = max(1e6 * self._settings.max_gap, MIN_GAP_STEPS * step)
        for slot, rows in in_slots(blocks, origin, length):
            grid = np.rint((slot - origin // length) * length - origin % length) + offsets
            found = resampled(rows, grid, step, max_gap, has_bursts=bool(track.pace.burst))
            if found and slot not in slots:
                slots[slot] = found


class SlotReader(RecordingReader):
    source_class = UnmendedSource
    signal_class = SlotSignal


class SlotParser(DeclaredParser):
    reader_class = SlotReader

    def audited(self, index: SignalIndex) -> SignalIndex:
        """Leave out each window whose dated slot an earlier recording has filled already."""
        window = self.settings.window
        is_dated = np.array([facts.clock.is_dated for facts in index.findings.recordings], bool)
        whole = np.flatnonzero((index.lengths >= window) & is_dated[index.recordings])
        firsts = np.unique(np.rint(index.starts[whole] * index.rate / window / 1e6), return_index=True)[1]
        kept = np.setdiff1d(np.arange(len(index.stretches)), np.delete(whole, firsts))
        return rewritten(index, self.rows(index), kept, self.output)
