"""Making one signal of a participant's files: in the order of their dates, and unbroken where they meet."""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from common.arrays import Array, blocks
from common.device_data import Samples
from fedsense.recordings.files import RecordingFile
from fedsense.recordings.index import FIRST_ROW, SignalIndex

BLOCK_ROWS = 2**18
OVERLAP_STEPS = 2  # by which a file may begin before the last one has ended


def dated_order(index: SignalIndex, files: Sequence[RecordingFile]) -> Array:
    """Return the stretches, with dated recordings by when each begins. `files` has each one's first."""
    people = {person: at for at, person in enumerate(dict.fromkeys(file.person for file in files))}
    clocks = [facts.clock for facts in index.findings.recordings]
    owners = np.array([people[file.person] for file in files], np.int64)
    dates = np.array([clock.position * clock.is_dated for clock in clocks])
    return np.lexsort((dates[index.recordings], owners[index.recordings]))


def rewritten(index: SignalIndex, signal: Samples, order: Array, output: BinaryIO) -> SignalIndex:
    """Leave only some stretches in `output`, which holds the signal, and in that order."""
    if np.array_equal(order, np.arange(len(index.stretches))):
        return index
    lengths = index.lengths[order]
    with tempfile.TemporaryFile(dir=Path(output.name).parent) as scratch:
        for first, length in zip(index.first_rows[order], lengths, strict=True):
            for block in blocks(length, BLOCK_ROWS):
                scratch.write(signal[first + block.start : first + block.stop].tobytes())
        scratch.seek(0)
        output.truncate(output.seek(0))
        shutil.copyfileobj(scratch, output)
        output.flush()
    stretches = index.stretches[order]
    stretches[:, FIRST_ROW] = lengths.cumsum() - lengths
    begins = index.begins_segment[order] | (np.diff(order, prepend=-2) != 1)
    return replace(index, row_count=int(lengths.sum()), stretches=stretches, begins_segment=begins)


def joined(index: SignalIndex, files: Sequence[RecordingFile], max_gap: float) -> tuple[SignalIndex, Array]:
    """Let a segment go on where a file begins as the last one ends. Also mark where another clock begins."""
    recordings = index.findings.recordings
    step = 1e6 / index.rate
    holes = index.moments - np.roll(index.moments + index.durations, 1)
    begins_segment = index.begins_segment.copy()
    begins_clock = np.diff(index.recordings, prepend=-1) != 0
    for at in np.flatnonzero(begins_clock)[1:]:
        earlier, later = index.recordings[at - 1 : at + 1]
        pair = (recordings[earlier], recordings[later])
        has_times = all(facts.clock.position or not facts.counts_rows for facts in pair)
        if has_times and files[earlier].person == files[later].person:
            begins_segment[at] = not -OVERLAP_STEPS * step <= holes[at] <= max(1e6 * max_gap, 1.5 * step)
            begins_clock[at] = begins_segment[at] and not all(facts.clock.is_dated for facts in pair)
    return replace(index, begins_segment=begins_segment), begins_clock
