"""A sensor's own files at another rate, or in other channels or units, from their signal in the cache."""

from dataclasses import replace
from typing import BinaryIO

import numpy as np

from common.arrays import Array, blocks
from common.device_data import Samples
from common.sensors import magnitudes, sensors
from common.settings import Settings
from fedsense.recordings.axes import meanings
from fedsense.recordings.cleaning.channels import Sensor, locate
from fedsense.recordings.cleaning.resampling import Resampler, Segmenter
from fedsense.recordings.index import FIRST_ROW, START_TIME, SignalIndex
from fedsense.recordings.rows import Rows
from fedsense.recordings.units import commonest_units, differ, gauges_of

BLOCK_ROWS = 2**17


def _mixing(index: SignalIndex, rows: Samples, settings: Settings, name: str) -> Array:
    """Return the (its own channels, wanted channels) factors."""
    texts = [(own, "deg/s" if own.startswith("g") else "g") for own in index.channels]
    gauges = gauges_of(
        meanings(index.channels), texts, rows[:1000], index.rate, (), lacks_gravity=False, is_inverted=False
    )
    sensor = Sensor(None, index.channels, index.rate, gauges=gauges)
    found = locate(settings.channels or index.channels, [sensor], settings.units, {}, name, index.channels)
    mixing = np.zeros((len(index.channels), len(found)), np.float32)
    for channel, parts in enumerate(found):
        for part in parts:
            mixing[part.column, channel] = part.factor
    return mixing


def derived(
    index: SignalIndex, rows: Samples, settings: Settings, rate: float, output: BinaryIO
) -> SignalIndex:
    findings = index.findings.model_copy(deep=True)
    channels = settings.channels or index.channels
    mixing = _mixing(index, rows, settings, findings.recordings[0].name)
    firsts = index.first_rows[index.begins_segment]
    counts = np.zeros(len(firsts), np.int64)
    step = 1e6 / index.rate
    for segment, (first, length) in enumerate(
        zip(firsts, np.diff(firsts, append=index.row_count), strict=True)
    ):
        segmenter = Segmenter(step, 2 * step, rate)
        resampler = Resampler("", rate)
        for block in blocks(length, BLOCK_ROWS):
            numbers = np.arange(block.start, block.stop)
            own = Rows(
                np.rint(step * numbers),
                rows[first + block.start : first + block.stop] @ mixing,
                numbers,
                numbers,
            )
            for piece in map(resampler.push, segmenter.push(own)):
                output.write(piece.rows.values.tobytes())
                counts[segment] += len(piece.rows)
    offsets = (index.first_rows - firsts[index.segments]) * rate / index.rate
    new_offsets = np.minimum(np.ceil(offsets - 1e-6), counts[index.segments])
    stretches = index.stretches.copy()
    stretches[:, FIRST_ROW] = (np.cumsum(counts) - counts)[index.segments] + new_offsets
    stretches[:, START_TIME] += np.rint((new_offsets - offsets) * 1e6 / rate).astype(np.int64)
    lengths = np.diff(stretches[:, FIRST_ROW], append=counts.sum())
    changed = [word for word in settings.units if differ([word], findings.units)]
    kept = [word for word in findings.units if not differ([word], changed)]
    findings.units = commonest_units([kept, changed])
    for number, facts in enumerate(findings.recordings):
        is_own = index.recordings == number
        facts.rows = int(lengths[is_own].sum())
        some = rows[index.first_rows[is_own]] @ mixing
        facts.magnitudes = {
            n: float(magnitudes(some, own).sum()) / max(len(some), 1) for n, own in sensors(channels).items()
        }
        facts.flat = [
            name
            for at, name in enumerate(channels)
            if index.channels[abs(mixing[:, at]).argmax()] in facts.flat
        ]
    is_kept = lengths > 0
    begins = np.diff(index.segments[is_kept], prepend=-1) > 0
    return replace(
        index,
        channels=channels,
        rate=rate,
        row_count=int(counts.sum()),
        findings=findings,
        stretches=stretches[is_kept],
        begins_segment=begins,
    )
