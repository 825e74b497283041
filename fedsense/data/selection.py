"""Which of a device's samples take part at all, under `classes`, `min-count` and `dp-unit=window`."""

from dataclasses import dataclass, replace

import numpy as np

from common.arrays import Array, digest
from common.device_data import EARLY, LATE, DeviceData, Part, Samples, Split
from common.names import distinct_labels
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


def _subset(split: Split, index: Array) -> Split:
    parts, is_counted = (None if marks is None else marks[index] for marks in (split.parts, split.is_counted))
    times = split.times and split.times.take(index)
    return Split(Subset(split.x, index), split.y[index], split.wearers, times, parts, is_counted)


def _for_scoring(split: Split) -> Split:
    return replace(split, y=split.uncounted_labels)


def part_of(data: DeviceData, part: Part, *, is_scored: bool) -> DeviceData:
    """Return what a step of cross-validation sums or scores. Other runs have no parts."""
    train = data.train
    if train.parts is None or part == "all":
        return replace(data, test=_for_scoring(train)) if is_scored and train.parts is not None else data
    is_chosen = train.parts == LATE if is_scored else (train.parts == EARLY) == (part == "early")
    chosen = _subset(train, np.flatnonzero(is_chosen))
    data = replace(data, selection=digest(data.selection, part, is_scored), timeline=data.late_timeline)
    return replace(data, test=_for_scoring(chosen)) if is_scored else replace(data, train=chosen)


def _kept(side: Split, apart: int, step: float, least: int) -> Array:
    """Thin by each window's own start. Samples that have none are each a unit, and all stay."""
    labels, index = side.y, np.arange(len(side))
    if apart > 1 and side.times:
        index = index[np.rint(side.times.starts / step) % apart == 0]
    return np.asarray(index[np.bincount(labels[index] + 1)[labels[index] + 1] >= least])


def selected(data: DeviceData, settings: Settings, *, is_real: bool = False) -> DeviceData:
    """Return the data without windows that overlap, if one is the unit of privacy, and without rare classes.

    A rare class goes whole, name and all. Left in, it would show as the rest of the device's total.
    """
    is_own = settings.dataset == "recordings" or is_real
    if settings.classes or (settings.dp_epsilon and is_own):
        data = replace(
            data.with_classes(distinct_labels(settings.classes)), selection=digest(settings.classes)
        )
    # Recordings come cut into slots already.
    is_thinned = settings.dp_unit == "window" and settings.dataset != "recordings"
    apart = -(-settings.window // settings.hop) if is_thinned else 1
    if apart == settings.min_count == 1:
        return data
    kept = [
        _kept(side, apart, 1e6 * settings.hop / (data.layout.sample_rate or 1), settings.min_count)
        for side in (data.train, data.test)
    ]
    train, test = map(_subset, (data.train, data.test), kept)
    # In a simulation that deals out one data set, its list of classes is nobody's own.
    gone = np.setdiff1d(np.append(data.train.y, data.test.y), np.append(train.y, test.y))
    data = replace(data, train=train, test=test, selection=digest(data.selection, *kept))
    if settings.dataset != "recordings" or settings.min_count == 1 or settings.classes:
        return data
    return data.with_classes(tuple(name for at, name in enumerate(data.layout.classes) if at not in gone))
