"""Windows for `dp-unit=window`: each is one slot of the clock, and is made of that slot's rows alone.

The usual mending looks at a row's neighbours, so that one window's rows could change many others.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from common.arrays import Array
from fedsense.recordings.rows import Rows
from fedsense.recordings.signal.resampling import FILTER_FROM, interpolated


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
