"""What a still signal means: usually rest, but perhaps that the sensor was not worn, or that it froze."""

import re
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from common.arrays import Array, blocks
from common.device_data import Samples
from common.sensors import may_feel_gravity, sensors
from fedsense.recordings import wear
from fedsense.recordings.index import FROZEN, UNWORN, SignalIndex

BLOCK_ROWS = 2**20
FROZEN_SECONDS = 20  # a moving sensor's last digit changes far sooner
# An activity is lively if, in this share of its epochs, the acceleration varies by over so many g.
EPOCH_SECONDS, LIVELY_SHARE, LIVELY_G = 2, 0.8, 0.05
LEAST_EPOCHS, MOST_EPOCHS = 3, 200
# A logger that idles records little else of rest than its fidgeting, so there the name counts for more.
REST = re.compile(r"sleep|\bnap|\blie|lying|\blay|\bsit\b|sitting|stand|\brest|still|\bbed|sedentary", re.I)
MOVEMENT = re.compile(r"walk|\brun|jog|cycl|bik|stair|jump|swim|danc|sport|exercis", re.I)


def with_unworn_marked(index: SignalIndex, signal: Samples, begins_wear: Array) -> SignalIndex:
    """Mark the time that was not worn. It is counted afresh at each stretch of `begins_wear`."""
    found = [np.empty((0, 2), np.int64)]
    for first, end in pairwise([*index.first_rows[begins_wear].tolist(), index.row_count]):
        found.append(_unworn_rows(index, signal, first, end))
    index, is_unworn = index.split(np.concatenate(found))
    index.warn_of(is_unworn, "lies still", "so it was not worn.")
    return index.relabelled(is_unworn, UNWORN)


def _unworn_rows(index: SignalIndex, signal: Samples, first: int, end: int) -> Array:
    size = max(round(wear.EPOCH_SECONDS * index.rate), 2)
    least = int(wear.LEAST_SECONDS * index.rate)

    def are_still(row: int, count: int) -> Array:
        """Epochs overlap by half, so that a turn between two is seen."""
        rows = signal[max(row - size // 2, first) : row + count * size]
        rows = np.pad(rows, ((count * size + size // 2 - len(rows), 0), (0, 0)), mode="edge")
        epochs = sliding_window_view(rows, size, axis=0)
        rule = wear.Stillness(index.channels, index.findings.units, wear.EPOCH_SECONDS)
        return np.asarray(rule.of(epochs[::size]) & rule.of(epochs[size // 2 :: size]))

    # Any such stretch holds one of these epochs, so most recordings need not be read through.
    probes = range(first, end - size, least // 2 + 1) if end - first >= least else ()
    if not any(are_still(row, 1)[0] for row in probes):
        return np.empty((0, 2), np.int64)
    parts = blocks((end - first) // size, BLOCK_ROWS // 8 // size)
    flags = np.concatenate([are_still(first + size * part.start, part.stop - part.start) for part in parts])
    ranges = first + size * wear.unworn_runs(flags, size / index.rate)
    return np.where(ranges > end - size, end, ranges)


def with_frozen_marked(index: SignalIndex, signal: Samples) -> SignalIndex:
    """Mark the time in which one row is repeated although its label means movement."""
    triads = [g for name, g in sensors(index.channels).items() if len(g) == 3 and may_feel_gravity(name)]
    if not (triads and index.classes):
        return index
    cut, is_repeated = index.split(_repeated_rows(index, signal))
    # A label's edge may be a little off.
    is_judged = is_repeated & (cut.labels >= 0) & (cut.lengths >= EPOCH_SECONDS * cut.rate)
    labels = np.unique(cut.labels[is_judged]).tolist()
    moving = [label for label in labels if _is_movement(cut, signal, triads[0], label, ~is_repeated)]
    is_frozen = is_judged & np.isin(cut.labels, moving)
    index, is_frozen = index.split(np.c_[cut.first_rows, cut.first_rows + cut.lengths][is_frozen])
    end = "though its label means movement. That time is neither learnt nor scored."
    index.warn_of(is_frozen, "repeats one row", end)
    return index.relabelled(is_frozen, FROZEN)


def _repeated_rows(index: SignalIndex, signal: Samples) -> Array:
    """Return the (first row, end) of each long run of one row."""
    least = max(int(FROZEN_SECONDS * index.rate), 20)
    found = [np.empty((0, 2), np.int64)]
    start = 0
    for block in blocks(index.row_count, BLOCK_ROWS):
        first = max(block.start - 1, 0)
        values = signal[first : block.stop]
        is_new = values[1:, 0] != values[:-1, 0]
        same = np.flatnonzero(~is_new)
        is_new[same] = (values[same + 1] != values[same]).any(axis=1)
        edges = np.append(start, np.flatnonzero(is_new) + first + 1)
        if block.stop == index.row_count:
            edges = np.append(edges, block.stop)
        found.append(np.c_[edges[:-1], edges[1:]][np.diff(edges) >= least])
        start = edges[-1]
    return np.concatenate(found)


def _is_movement(index: SignalIndex, signal: Samples, axes: list[int], label: int, is_sound: Array) -> bool:
    """Judge a label by the participant's other time with it. With too little of that, go by its name."""
    name = index.classes[label]
    size = max(round(EPOCH_SECONDS * index.rate), 2)
    is_own = is_sound & (index.labels == label)
    spans = zip(index.first_rows[is_own], index.lengths[is_own], strict=True)
    firsts = [row for first, length in spans for row in range(first, first + length - size + 1, size)]
    if len(firsts) < LEAST_EPOCHS or REST.search(name):
        return bool(MOVEMENT.search(name))
    rows = np.array(firsts[:: -(-len(firsts) // MOST_EPOCHS)])[:, None] + np.arange(size)
    epochs = signal[rows][:, :, axes].astype(np.float64)
    is_lively = epochs.var(axis=1).sum(axis=1) > LIVELY_G**2 * np.square(epochs).mean(axis=1).sum(axis=1)
    return bool(is_lively.mean() >= LIVELY_SHARE)
