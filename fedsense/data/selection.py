"""Which of a device's samples take part at all, under `min-count` and `dp-unit=window`."""

from dataclasses import dataclass, replace

import numpy as np

from common.arrays import Array, digest
from common.device_data import DeviceData, Samples, Split
from common.settings import Settings


@dataclass(frozen=True)
class Subset:
    """Some of the samples, read when indexed."""

    samples: Samples
    index: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.index), *self.samples.shape[1:]

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, index: Array | slice) -> Array:
        return self.samples[self.index[index]]


def _kept(labels: Array, apart: int, least: int) -> Array:
    index = np.arange(0, len(labels), apart)
    return np.asarray(index[np.bincount(labels[index] + 1)[labels[index] + 1] >= least])


def selected(data: DeviceData, settings: Settings) -> DeviceData:
    """Return the data without windows that overlap, if one is the unit of privacy, and without rare classes.

    A rare class goes whole, name and all. Left in, it would show as the rest of the device's total.
    """
    is_thinned = settings.dp_unit == "window" and data.layout.kind != "images"
    apart = -(-settings.window // settings.hop) if is_thinned else 1
    if apart == settings.min_count == 1:
        return data
    kept = [_kept(side.y, apart, settings.min_count) for side in (data.train, data.test)]
    train, test = (
        Split(Subset(s.x, i), s.y[i], s.wearers, s.times and s.times.take(i))
        for s, i in zip((data.train, data.test), kept, strict=True)
    )
    # In a simulation that deals out one data set, its list of classes is nobody's own.
    gone = np.setdiff1d(np.append(data.train.y, data.test.y), np.append(train.y, test.y))
    data = replace(data, train=train, test=test, selection=digest(*kept))
    if settings.dataset != "recordings" or settings.min_count == 1:
        return data
    return data.with_classes(tuple(name for at, name in enumerate(data.layout.classes) if at not in gone))
