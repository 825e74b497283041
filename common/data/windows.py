"""Cutting a continuous signal into windows."""

import numpy as np

from common.arrays import Array
from common.data.benchmark import last_of_each_class
from common.data.device_data import Samples


def cut_windows(signal: Array, window: int, stride: int) -> Array:
    """Turn (steps, channels) into (windows, channels, window). The remainder is dropped."""
    return gather_windows(signal, np.arange(0, len(signal) - window + 1, stride), window)


def gather_windows(signal: Samples, starts: Array, window: int) -> Array:
    """Return the windows of a (steps, channels) signal that begin at `starts`."""
    rows = np.asarray(signal[starts[:, None] + np.arange(window)])
    return np.ascontiguousarray(rows.transpose(0, 2, 1), dtype=np.float32)


def window_starts(stretch_starts: Array, length: int, window: int, stride: int) -> Array:
    """Return the first row of each window, such that none crosses the start of a stretch."""
    ends = np.append(stretch_starts[1:], length)
    long_enough = ends - stretch_starts >= window
    spans = zip(stretch_starts[long_enough], ends[long_enough], strict=True)
    return np.concatenate(
        [np.empty(0, np.int64), *(np.arange(start, end - window + 1, stride) for start, end in spans)]
    )


def hold_out_in_time(starts: Array, labels: Array, window: int, share: float) -> tuple[Array, Array]:
    """Mark the training windows, and the held-out ones: the last `share` of each label's.

    A window that overlaps a held-out one is in neither, so no row is on both sides.
    """
    held = last_of_each_class(labels, share)
    next_held = np.append(starts[held], np.iinfo(np.int64).max)[np.searchsorted(starts[held], starts)]
    return next_held - starts >= window, held
