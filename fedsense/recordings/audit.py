"""A second look at a parsed signal, for columns that are no sensor's."""

import numpy as np

from common.device_data import Samples
from common.names import listing
from common.sensors import sensors
from fedsense.recordings.column_names import name_words
from fedsense.recordings.index import FIRST_ROW, LABEL, Remark, SignalIndex
from fedsense.recordings.layout.sensor_names import SENSOR_NAME

STEADY_SHARE = 0.97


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


def channel_warnings(index: SignalIndex) -> list[Remark]:
    """Name the channels that never vary, that only ever rise, or that have empty cells."""
    recordings = index.findings.recordings
    flat = index.flat_channels
    warnings = []
    if flat:
        name = listing((facts.name for facts in recordings), 3)
        verb = "vary" if flat[1:] else "varies"
        warnings.append((name, f"{name} is flat: {listing(flat)} never {verb}. Is its sensor stuck?"))
    for facts in recordings:
        texts = [
            f", column '{name}' only ever rises. If it is the time, set time-column; if a counter, list the "
            "others in channels."
            for name in facts.rising
        ]
        if facts.empty_cells:
            counts = listing(f"{count} in '{name}'" for name, count in facts.empty_cells.items())
            texts.append(f" has empty cells: {counts}. Short runs are filled; long ones are gaps.")
        stuck = [name for name in facts.flat if name not in flat]
        if facts.rows > 1 and stuck:
            texts.append(f" is flat in {listing(stuck)}.")
        warnings += [(facts.name, facts.name + text) for text in texts]
    return warnings
