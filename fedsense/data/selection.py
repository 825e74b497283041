"""Which of a device's samples take part at all, under `classes`, `min-count` and `dp-unit=window`."""

from dataclasses import dataclass, replace

import numpy as np

from common.arrays import Array, digest
from common.device_data import EARLY, LATE, DeviceData, Part, Samples, Split
from common.names import distinct_labels
from common.settings import Settings
from fedsense.data.features import WindowFeatures, windows_of
from fedsense.data.private import limits_of

MOST_UNLABELLED, RUN_WINDOWS = 20_000, 48  # windows of one participant
LEFT_OUT_ONE_IN = 50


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
    marks = (None if own is None else own[index] for own in (split.parts, split.is_counted, split.truths))
    times = split.times and split.times.take(index)
    windows = Subset(windows_of(split), index)
    x = WindowFeatures(windows) if isinstance(split.x, WindowFeatures) else windows
    return Split(x, split.y[index], split.wearers, times, *marks)


def _for_scoring(split: Split) -> Split:
    return replace(split, y=split.scored_labels)


def part_of(data: DeviceData, part: Part, *, is_scored: bool) -> DeviceData:
    """Return what a step of cross-validation sums or scores. Other runs have no parts."""
    train = data.train
    if train.parts is None or part == "all":
        return replace(data, test=_for_scoring(train)) if is_scored and train.parts is not None else data
    is_chosen = train.parts == LATE if is_scored else (train.parts == EARLY) == (part == "early")
    chosen = _subset(train, np.flatnonzero(is_chosen))
    data = replace(data, selection=digest(data.selection, part, is_scored), timeline=data.late_timeline)
    return replace(data, test=_for_scoring(chosen)) if is_scored else replace(data, train=chosen)


def _kept(side: Split, apart: int, step: float, least: int, least_of_a_class: int) -> Array:
    """Thin by each window's own start. Samples that have none are each a unit, and all stay."""
    index = np.arange(len(side))
    if apart > 1 and side.times:
        index = index[np.rint(side.times.starts / step) % apart == 0]
    labels = side.y[index]
    return np.asarray(
        index[np.bincount(labels + 1)[labels + 1] >= np.where(labels >= 0, least_of_a_class, least)]
    )


def _thinned(data: DeviceData) -> DeviceData:
    """Keep an even sample of much unlabelled time, in runs, since a window is judged with its neighbours."""
    train = data.train
    is_spare = (train.y < 0) & ~train.is_other
    apart = -(-int(is_spare.sum()) // MOST_UNLABELLED)
    if apart <= 1 or not train.times:
        return data
    kept = np.flatnonzero(~is_spare | (np.arange(len(train)) // RUN_WINDOWS % apart == 0))
    return replace(data, train=_subset(train, kept), selection=digest(data.selection, apart))


def with_some_left_out(data: DeviceData, turn: int) -> DeviceData:
    """Leave out a few windows of each part, with labels and without. They are others in each turn."""

    def kept(side: Split) -> Split:
        is_kept = np.ones(len(side), bool)
        kinds = 2 * (0 if side.parts is None else side.parts) + (side.y >= 0)
        for kind in np.unique(kinds):
            members = np.flatnonzero(kinds == kind)
            is_kept[members[turn % min(len(members), LEFT_OUT_ONE_IN) :: LEFT_OUT_ONE_IN]] = len(members) == 1
        side = _subset(side, np.flatnonzero(is_kept))
        labelled = np.flatnonzero(side.y >= 0)
        # All less what is new is a total too, which must not be only its peers'.
        if side.is_counted is not None and not side.is_counted[labelled].any():
            side.is_counted[labelled[1::LEFT_OUT_ONE_IN]] = True
        return side

    selection = digest(data.selection, "turn", turn, data.train.y, data.train.parts, data.test.y)
    return replace(data, train=kept(data.train), test=kept(data.test), selection=selection)


def selected(data: DeviceData, settings: Settings, *, is_real: bool = False) -> DeviceData:
    """Return the data without windows that overlap, if one is the unit of privacy, and without rare classes.

    A rare class goes whole, name and all. Left in, it would show as the rest of the device's total.
    """
    limits = limits_of(settings, is_real=is_real)
    if limits.has_only_named_classes:
        data = replace(
            data.with_classes(distinct_labels(settings.classes)), selection=digest(settings.classes)
        )
    if limits.thins_unlabelled:
        data = _thinned(data)
    if limits.apart == limits.least_of_a_class == 1:
        return data
    step = 1e6 * settings.hop / (data.layout.sample_rate or 1)
    least = settings.min_count
    kept = [
        _kept(data.train, limits.apart, step, least, limits.least_of_a_class),
        _kept(data.test, limits.apart, step, least, least),
    ]
    if sum(map(len, kept)) == len(data.train) + len(data.test):
        return data
    if least == 1 and len(data.train) and not len(kept[0]):  # it has no other windows, so only the labels go
        return replace(data.with_classes(()), selection=digest(data.selection, "unlabelled"))
    train, test = map(_subset, (data.train, data.test), kept)
    gone = np.setdiff1d(np.append(data.train.y, data.test.y), np.append(train.y, test.y))
    if limits.least_of_a_class > least:  # what is held out of such a class must not name it
        gone = np.union1d(gone, np.setdiff1d(data.train.y, train.y))
    data = replace(data, train=train, test=test, selection=digest(data.selection, *kept))
    # In a simulation that deals out one data set, its list of classes is nobody's own.
    if settings.dataset != "recordings" or limits.least_of_a_class == 1 or settings.classes:
        return data
    return data.with_classes(tuple(name for at, name in enumerate(data.layout.classes) if at not in gone))
