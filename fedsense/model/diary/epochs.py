"""A signal in epochs of 5 s: how hard the sensor moved, and at what angle it lay. They need no model."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from common.arrays import Array, blocks
from common.names import listing
from common.sensors import USUAL_MAGNITUDE, may_feel_gravity, sensors
from fedsense.model.diary.gravity import STILL_BELOW, GravityFit, fit_to_gravity
from fedsense.recordings.index import START_TIME, UNWORN, SignalIndex
from fedsense.recordings.signal import Signal
from fedsense.recordings.wear import SIZES_OF_G

SECONDS = 5
BLOCK_ROWS = 2**17
MEDIAN_OF = 25  # rows of an epoch
DATED = -1
# `start` is as in `stretch_starts`, on its `track`. `enmo` is in mg, and `angle` in degrees from level.
EPOCH = np.dtype([("track", "i4"), ("start", "f8"), ("seconds", "f4"), ("enmo", "f4"), ("angle", "f4")])


class Measured(NamedTuple):
    """The worn epochs, in order, and what was done about each sensor's calibration."""

    epochs: Array
    fits: dict[str, GravityFit]


def tracks_of(index: SignalIndex) -> Array:
    """Return each stretch's track: DATED if it has a date, and else its recording's number."""
    return np.where(index.is_dated, DATED, index.recordings)


def stretch_starts(index: SignalIndex) -> Array:
    """Return seconds since 1970 or, without a date, since the first row, counted on through restarts."""
    starts = index.stretches[:, START_TIME] / 1e6
    overlaps = np.append(0, (starts + index.durations / 1e6)[:-1] - starts[1:])
    shifts = np.cumsum(overlaps * (overlaps > 1) * ~index.is_dated)
    firsts = np.flatnonzero(np.diff(index.recordings, prepend=-1))
    shifts -= np.repeat(shifts[firsts], np.diff(firsts, append=len(starts)))
    return np.where(index.is_dated, index.moments / 1e6, starts + shifts)


def accelerometer_of(index: SignalIndex) -> tuple[list[int], float] | None:
    """Return the channels that feel both movement and gravity, and the size of 1 g in them."""
    for name, axes in sensors(index.channels).items():
        sizes = [facts.magnitudes[name] for facts in index.findings.recordings if facts.rows]
        if len(axes) == 3 and sizes and may_feel_gravity(name) and "grav" not in name:
            low, high = USUAL_MAGNITUDE
            fitting = [g for g in (1, *SIZES_OF_G.values()) if low <= np.median(sizes) / g <= high]
            if fitting and "no-gravity" not in index.findings.units:
                return axes, fitting[0]
    return None


def _blocks(signal: Signal, axes: list[int], size: float) -> Iterator[tuple[int, Array, Array, Array]]:
    """Yield worn rows in g, as (3, rows), with their stretch, and each epoch's first row and start."""
    index = signal.index
    starts = stretch_starts(index)
    firsts = np.flatnonzero(index.begins_segment | (np.diff(index.recordings, prepend=-1) != 0))
    lengths = np.diff(index.first_rows[firsts], append=index.row_count)
    for at, length in zip(firsts.tolist(), lengths.tolist(), strict=True):
        if index.labels[at] == UNWORN:
            continue
        # On whole multiples of SECONDS, so that none lies in two days.
        marks = np.arange(starts[at] // SECONDS, (starts[at] + length / index.rate) / SECONDS) * SECONDS
        edges = np.unique(
            np.append(np.ceil((marks - starts[at]) * index.rate - 1e-3).clip(0, length), length)
        )
        edges = edges.astype(np.int64)
        for block in blocks(len(edges) - 1, 2 * max(int(BLOCK_ROWS / index.rate / SECONDS / 2), 1)):
            own = edges[block.start : block.stop + 1]
            rows = signal.rows[index.first_rows[at] + own[0] : index.first_rows[at] + own[-1]]
            yield at, rows.T[axes] / np.float32(size), own - own[0], starts[at] + own[:-1] / index.rate


def _still_means(values: Array, edges: Array) -> Array:
    edges = edges[::2]
    if len(edges) < 2:
        return np.empty((0, 3))
    values = values[:, : edges[-1]]
    counts = np.diff(edges)
    means = np.add.reduceat(values, edges[:-1], axis=1) / counts
    variances = np.add.reduceat(np.square(values), edges[:-1], axis=1) / counts - np.square(means)
    return np.asarray(means.T[(variances.max(axis=0) < STILL_BELOW**2) & (counts > counts.max() / 2)])


def measured(signal: Signal, *, calibrates: bool = True) -> Measured | None:
    """Return None if the signal has no acceleration with gravity."""
    index = signal.index
    found = accelerometer_of(index)
    if found is None:
        return None
    serials = [facts.header.serial for facts in index.findings.recordings]
    points: dict[str | None, list[Array]] = {serial: [np.empty((0, 3))] for serial in serials}
    for at, values, edges, _ in _blocks(signal, *found) if calibrates else ():
        points[serials[index.recordings[at]]].append(_still_means(values, edges))
    fits = {serial: fit_to_gravity(np.concatenate(own)) for serial, own in points.items()}
    tracks = tracks_of(index)
    parts = [np.empty(0, EPOCH)]
    for at, values, edges, starts in _blocks(signal, *found):
        fit = fits[serials[index.recordings[at]]]
        values *= np.c_[fit.gains].astype(np.float32)
        values += np.c_[fit.offsets].astype(np.float32)
        counts = np.diff(edges)
        beyond_gravity = np.maximum(np.sqrt(np.einsum("ij,ij->j", values, values)) - 1, 0)
        sampled = edges[:-1, None] + (counts[:, None] * np.arange(MEDIAN_OF)) // MEDIAN_OF
        x, y, z = np.sort(values[:, sampled])[:, :, MEDIAN_OF // 2]
        own = np.empty(len(counts), EPOCH)
        own["track"] = tracks[at]
        own["start"] = starts
        own["seconds"] = counts / index.rate
        own["enmo"] = 1000 * np.add.reduceat(beyond_gravity, edges[:-1]) / counts
        own["angle"] = np.degrees(np.arctan2(z, np.hypot(x, y)))
        parts.append(own)
    epochs = np.concatenate(parts)
    epochs = epochs[np.lexsort((epochs["start"], epochs["track"]))]
    is_repeated = np.append(
        False, (np.diff(epochs["track"]) == 0) & (np.diff(epochs["start"]) < epochs["seconds"][:-1] / 2)
    )
    recordings = index.findings.recordings
    names = {serial: listing((f.name for f in recordings if f.header.serial == serial), 2) for serial in fits}
    return Measured(epochs[~is_repeated[: len(epochs)]], {names[serial]: fit for serial, fit in fits.items()})
