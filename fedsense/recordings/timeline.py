"""A device's signal as `predict` cuts it, across changes of label, with the labels laid over it."""

from dataclasses import replace

import numpy as np

from common.arrays import Array
from common.device_data import Timeline
from common.windows import Windows
from fedsense.recordings.index import FIRST_ROW, LABEL, LEFT_OUT, RECORDING, SignalIndex

CONTEXT_SECONDS = 60  # on either side of scored time, since a window is judged with its neighbours


def _within(rows: Array, firsts: Array, ends: Array) -> Array:
    """Mark the rows that lie in any of some ranges, which are in order and may overlap."""
    return np.asarray(np.searchsorted(firsts, rows, side="right") > np.searchsorted(ends, rows, side="right"))


def timeline_of(index: SignalIndex, cut: Windows, hop: int, scored: Array | None) -> Timeline:
    """Return the labelled time, or only that of the windows of `cut` that are marked as `scored`."""
    starts, labels = index.stretches[:, FIRST_ROW], index.stretches[:, LABEL]
    firsts, ends = starts[labels >= 0], (starts + index.lengths)[labels >= 0]
    if scored is not None:
        firsts = cut.first_rows[scored]
        ends = np.minimum(firsts + cut.length + hop, (starts + index.lengths)[cut.stretches[scored]])

    marks = np.c_[index.stretches[:, RECORDING], index.segments, labels == LEFT_OUT]
    is_first = np.diff(marks, axis=0, prepend=-1).any(axis=1)
    unbroken = replace(index, stretches=index.stretches[is_first], segments=index.segments[is_first])
    windows, reach = (
        unbroken.windows(cut.signal, cut.length, hop),
        CONTEXT_SECONDS * index.rate + cut.length + hop,
    )
    windows = windows.take(_within(windows.first_rows, firsts - reach, ends + reach))

    # Each row takes the answer of the nearest window.
    begins, follows = windows.first_rows.astype(float), windows.times.follows(1e6 * hop / index.rate)
    stops = begins + cut.length - np.roll(follows, -1) * (cut.length - hop) / 2
    begins += follows * (cut.length - hop) / 2
    edges = np.unique(np.concatenate([begins, stops, firsts, ends]))
    is_scored = _within(edges[:-1], begins, stops) & _within(edges[:-1], firsts, ends)
    rows, seconds = edges[:-1][is_scored], np.diff(edges)[is_scored] / index.rate
    owners, own_labels = (
        np.searchsorted(begins, rows, side="right") - 1,
        labels[np.searchsorted(starts, rows, side="right") - 1],
    )
    return Timeline(windows, windows.times, index.classes, owners, own_labels, seconds)
