"""Cutting a continuous signal into windows."""

import numpy as np

from common.arrays import Array
from common.data.device_data import Samples


def cut_windows(signal: Array, window: int, stride: int) -> Array:
    """Turn (steps, channels) into (windows, channels, window). The remainder is dropped."""
    return gather_windows(signal, np.arange(0, len(signal) - window + 1, stride), window)


def gather_windows(signal: Samples, starts: Array, window: int) -> Array:
    """Return the windows of a (steps, channels) signal that begin at `starts`."""
    rows = np.asarray(signal[starts[:, None] + np.arange(window)])
    return np.ascontiguousarray(rows.transpose(0, 2, 1), dtype=np.float32)
