"""A second look at a device's parsed signal, for what must not be trained on."""

from itertools import pairwise

import numpy as np

from common import wear
from common.arrays import Array, blocks
from common.device_data import Samples
from common.sensors import may_feel_gravity, sensors
from fedsense.recordings.column_names import name_words
from fedsense.recordings.index import FIRST_ROW, LABEL, RECORDING, START_TIME, SignalIndex
from fedsense.recordings.layout.sensor_names import SENSOR_NAME

FROZEN_SECONDS = 20  # a worn sensor's last digit changes far sooner
BLOCK_ROWS = 2**20
STEADY_SHARE = 0.97
SAMPLED_ROWS = 2000


def label_codes(index: SignalIndex, signal: Samples) -> list[str]:
    """Return the channels that change only when the label or the file does, and so give the label away."""
    axes = {at for group in sensors(index.channels).values() if len(group) == 3 for at in group}
    loose = [at for at in range(len(index.channels)) if at not in axes]
    chosen = np.flatnonzero((index.stretches[:, LABEL] >= 0) & (index.lengths >= 8))
    if not (loose and len(chosen)) or len(index.channels) == 1:
        return []
    chosen = chosen[:: -(-len(chosen) // 500)]
    levels, samples = [], []
    for first, length in zip(index.stretches[chosen, FIRST_ROW], index.lengths[chosen], strict=True):
        # Resampling blurs a change, so the edges are passed over.
        rows = np.linspace(first + length // 8, first + length - 1 - length // 8, min(length, 200)).astype(
            int
        )
        values = signal[rows][:, loose]
        levels.append(np.median(values, axis=0))
        samples.append(abs(values - levels[-1]))
    shares = [(each <= 1e-4 + 0.002 * np.ptp(levels, axis=0)).mean(axis=0) for each in samples]
    labels, codes = index.stretches[chosen, LABEL], []
    for at, level, share in zip(loose, np.round(levels, 2).T, np.mean(shares, axis=0), strict=True):
        follows_label = len(set(level)) > 1 and len(set(zip(labels, level, strict=True))) == len(set(labels))
        # A thermometer may well rest on one value.
        is_sensor = SENSOR_NAME.search(" ".join(name_words(index.channels[at])))
        if share >= STEADY_SHARE and (follows_label or not (is_sensor or (level % 1).any())):
            codes.append(index.channels[at])
    return codes if len(codes) < len(index.channels) else []


def frozen_rows(index: SignalIndex, signal: Samples) -> Array:
    """Return the (first row, end) of each long run of one row, as a sleeping logger repeats its last."""
    groups = [g for name, g in sensors(index.channels).items() if len(g) == 3 and may_feel_gravity(name)]
    least, found, start = max(int(FROZEN_SECONDS * index.rate), 20), [], 0
    restarts = index.stretches[1:, FIRST_ROW][
        (np.diff(index.stretches[:, RECORDING]) != 0) | (np.diff(index.segments) != 0)
    ]
    for block in blocks(index.row_count, BLOCK_ROWS) if groups else ():
        first = max(block.start - 1, 0)
        values = signal[first : block.stop]
        is_new = values[1:, 0] != values[:-1, 0]
        same = np.flatnonzero(~is_new)
        is_new[same] = (values[same + 1] != values[same]).any(axis=1)
        is_new[restarts[(restarts > first) & (restarts < first + len(values))] - first - 1] = True
        edges = np.append(start, np.flatnonzero(is_new) + first + 1)
        found += [edges[at : at + 2] for at in np.flatnonzero(np.diff(edges) >= least)]
        start = edges[-1]
    found += [np.array([start, index.row_count])] * bool(groups and index.row_count - start >= least)
    return np.array(found, np.int64).reshape(-1, 2)


def unworn_rows(index: SignalIndex, signal: Samples) -> Array:
    """Return the (first row, end) of each stretch of time for which the sensor was not worn."""
    size, least = max(round(wear.EPOCH_SECONDS * index.rate), 2), int(wear.LEAST_SECONDS * index.rate)

    def are_still(first: int, count: int) -> Array:
        epochs = signal[first : first + count * size].reshape(count, size, -1).transpose(0, 2, 1)
        return wear.Stillness(index.channels, index.findings.units, wear.EPOCH_SECONDS).of(epochs)

    found = [np.empty((0, 2), np.int64)]
    firsts = index.stretches[np.diff(index.stretches[:, RECORDING], prepend=-1) != 0, FIRST_ROW].tolist()
    for first, end in pairwise([*firsts, index.row_count]):
        # Any such stretch holds one of these epochs, so most recordings need not be read through.
        if end - first >= least and any(
            are_still(at, 1)[0] for at in range(first, end - size, least // 2 + 1)
        ):
            parts = blocks((end - first) // size, BLOCK_ROWS // 8 // size)
            flags = np.concatenate(
                [are_still(first + size * part.start, part.stop - part.start) for part in parts]
            )
            found.append(first + size * wear.unworn_runs(flags, size / index.rate))
    return np.concatenate(found)


def repeated_rows(index: SignalIndex, signal: Samples, later: int, earlier: int) -> Array:
    """Return the ranges of a recording's rows that another has too: at the same times, with like values."""
    step, recordings = 1e6 / index.rate, index.findings.recordings
    spans = []
    for number in (later, earlier):
        own = index.stretches[:, RECORDING] == number
        starts = index.stretches[own, START_TIME] + recordings[number].clock.position
        spans.append((index.stretches[own, FIRST_ROW], starts, starts + index.lengths[own] * step))
    (other_rows, other_starts, other_ends), found, differences, spreads = spans[1], [], [], []
    for row, start, end in zip(*spans[0], strict=True):
        for at in np.flatnonzero((other_starts < end) & (other_ends > start)):
            since, until = max(start, other_starts[at]), min(end, other_ends[at])
            first, other = (
                row + round((since - start) / step),
                other_rows[at] + round((since - other_starts[at]) / step),
            )
            if (count := int((until - since) / step + 1e-3)) > 8:
                rows = np.linspace(0, count - 2, min(count - 1, SAMPLED_ROWS)).astype(int)
                mine, theirs = signal[first + rows], signal[other + rows]
                differences.append(abs(mine - theirs).sum())
                spreads.append(abs(mine - mine.mean(axis=0)).sum())
                found.append((first, first + count))
    return np.array(found if sum(differences) < 0.05 * sum(spreads) else [], np.int64).reshape(-1, 2)


def repeated_slots(index: SignalIndex, window: int) -> Array:
    """Return the rows of each window whose dated slot an earlier recording has filled already."""
    clocks = [facts.clock for facts in index.findings.recordings]
    whole = index.stretches[
        (index.lengths >= window)
        & np.array([c.is_dated for c in clocks], bool)[index.stretches[:, RECORDING]]
    ]
    places = np.array([clock.position for clock in clocks])[whole[:, RECORDING]] + whole[:, START_TIME]
    firsts = np.unique(np.rint(places * index.rate / window / 1e6), return_index=True)[1]
    return np.asarray(np.delete(whole[:, FIRST_ROW], firsts)[:, None] + [0, window])
