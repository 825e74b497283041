"""A signal as `predict` cuts it, across changes of label, with the labels laid over it."""

from dataclasses import replace

import numpy as np

from common.arrays import Array
from common.device_data import Timeline
from fedsense.recordings.index import UNWORN, within
from fedsense.recordings.signal import Signal

CONTEXT_SECONDS = 60  # on either side of scored time, since a window is judged with its neighbours


def timeline_of(
    signal: Signal, length: int, hop: int, scored: Array | None = None, *, or_guesses: bool = False
) -> Timeline:
    """Return the labelled time, or only that of the training windows which begin at the `scored` rows.

    A label that came from a model counts only with `or_guesses`, and where there are no others.
    """
    index = signal.index
    truths = index.truths if (index.truths >= 0).any() or not or_guesses else index.labels
    is_first = index.begins_segment | (np.diff(truths, prepend=0) != 0)
    bout_firsts = index.first_rows[is_first]
    bout_ends = np.append(bout_firsts[1:], index.row_count)[: len(bout_firsts)]
    if scored is None:
        firsts = bout_firsts[truths[is_first] >= 0]
        ends = bout_ends[truths[is_first] >= 0]
    else:
        firsts = scored
        ends = np.minimum(scored + length + hop, bout_ends[np.searchsorted(bout_ends, scored, side="right")])

    windows = signal.windows(length, hop)
    reach = CONTEXT_SECONDS * index.rate + length + hop
    is_worn = index.labels[index.stretch_of(windows.first_rows)] != UNWORN
    windows = windows.take(is_worn & within(windows.first_rows, firsts - reach, ends + reach))
    follows = windows.times.follows(1e6 * hop / index.rate)

    # Each row takes the answer of the nearest window.
    begins = windows.first_rows + follows * (length - hop) / 2
    stops = windows.first_rows + length - np.roll(follows, -1) * (length - hop) / 2
    edges = np.unique(np.concatenate([begins, stops, firsts, ends]))
    is_scored = within(edges[:-1], begins, stops) & within(edges[:-1], firsts, ends)
    is_scored &= truths[index.stretch_of(edges[:-1])] >= 0
    rows = edges[:-1][is_scored]
    return Timeline(
        windows,
        replace(windows.times, segments=np.cumsum(~follows)),
        index.classes,
        owners=np.searchsorted(begins, rows, side="right") - 1,
        labels=truths[index.stretch_of(rows)],
        seconds=np.diff(edges)[is_scored] / index.rate,
    )
