"""The samples of one participant, on one device."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Literal, Protocol

import numpy as np

from common.agreement import HeldOut, Layout
from common.arrays import Array, blocks
from common.names import fold, label_key

UNLABELLED, OTHER = -1, -4
BLOCK_VALUES = 2**20
# Under cross-validation a device trains on all its samples. A request may be for the early or the late ones.
Part = Literal["all", "early", "late"]
EARLY, BETWEEN, LATE = range(3)
MODEL_BLOCK = 256  # samples whose features may be far larger than they are


class Samples(Protocol):
    """An array of samples, or a stand-in that reads them from disk when indexed."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, index: Array | slice, /) -> Array: ...


def in_blocks(
    samples: Samples, index: Array | slice = slice(None), most: int = BLOCK_VALUES
) -> Iterator[Array]:
    """Yield the samples, or those at `index`, in order and a few megabytes or `most` at a time."""
    chosen = np.arange(len(samples))[index]
    size = min(BLOCK_VALUES // int(np.prod(samples.shape[1:])), most)
    return (samples[chosen[block]] for block in blocks(len(chosen), size))


@dataclass(frozen=True)
class Times:
    """When some windows begin, in microseconds since their recording's first row, and in which recordings.

    A recording's `segments` are numbered by the gaps before them, since a clock may step back across a gap.
    """

    starts: Array
    recordings: Array
    segments: Array

    def take(self, index: Array | slice) -> "Times":
        return Times(self.starts[index], self.recordings[index], self.segments[index])

    @classmethod
    def joined(cls, parts: Sequence["Times"]) -> "Times":
        return cls(*(np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(cls)))

    def follows(self, reach: float) -> Array:
        """Mark each window that begins within `reach` microseconds of the one before, with no gap between."""
        steps = np.diff(self.starts)
        is_alike = (np.diff(self.recordings) == 0) & (np.diff(self.segments) == 0)
        return np.append(False, is_alike & (steps > 0) & (steps <= reach + 1))[: len(self.starts)]


@dataclass(frozen=True)
class Timeline:
    """Raw windows as `predict` cuts them, and the scored time in pieces.

    A piece lasts some `seconds`, has one of the `labels`, and takes the answer of the window that owns it.
    """

    windows: Samples
    times: Times
    classes: tuple[str, ...]
    owners: Array
    labels: Array
    seconds: Array


@dataclass(frozen=True)
class Split:
    """Samples and their labels, which index the layout's classes or are UNLABELLED.

    `wearers` are the people whom they are of, and `times` says when each was recorded, if that is known.
    Under cross-validation, `parts` marks each as EARLY, as LATE, or as BETWEEN if it overlaps a late one.
    `is_counted` marks those that the sums of `init-model` hold already. `truths` are the labels to score by,
    if those differ: one that a model chose is none. There, OTHER marks unlabelled time that is of no class.
    """

    x: Samples
    y: Array
    wearers: tuple[str, ...] = ()
    times: Times | None = None
    parts: Array | None = None
    is_counted: Array | None = None
    truths: Array | None = None

    @property
    def scored_labels(self) -> Array:
        labels = self.uncounted_labels
        return labels if self.truths is None else np.where(self.truths >= 0, labels, UNLABELLED)

    @property
    def is_other(self) -> Array:
        return np.zeros(len(self), bool) if self.truths is None else np.asarray(self.truths == OTHER)

    @property
    def uncounted_labels(self) -> Array:
        return self.y if self.is_counted is None else np.where(self.is_counted, UNLABELLED, self.y)

    def __len__(self) -> int:
        return len(self.y)


def labelled_blocks(samples: Iterable[Array], labels: Array) -> Iterator[tuple[Array, Array]]:
    """Pair consecutive blocks of samples with their labels."""
    for block in samples:
        yield block, labels[: len(block)]
        labels = labels[len(block) :]


@dataclass(frozen=True)
class DeviceData:
    """One participant's training and held-out samples. Only at a site has the `participant` a name.

    `data_digest` identifies the source, and `split_digest` exactly these samples and labels.
    """

    device: str
    layout: Layout
    train: Split
    test: Split
    data_digest: str
    split_digest: str
    notes: tuple[str, ...] = ()  # for the user, on what was not used
    units: tuple[str, ...] = ()  # as the setting words them
    held_out: HeldOut = "samples"
    selection: str = ""  # a digest of which of those take part, unless all do
    # Of recordings: the time that a score rests on, and that of the LATE samples alone.
    timeline: Callable[[], Timeline] | None = None
    late_timeline: Callable[[], Timeline] | None = None
    stuck_share: float = 0.0  # of the labelled time, which is in no sample because the sensor froze
    participant: str = ""
    has_labelled_peers: bool = False  # with whom it is always added up

    @property
    def name(self) -> str:
        return self.participant or self.device

    @property
    def is_beside_labels(self) -> bool:
        """Whether its unlabelled time is that of people who have labels too."""
        return self.has_labelled_peers or bool(((self.train.y >= 0) | self.train.is_other).any())

    @property
    def cache_key(self) -> str:
        return self.split_digest + self.selection

    def with_classes(self, classes: tuple[str, ...]) -> "DeviceData":
        """Renumber the labels as in `classes`. A class that is not among them becomes unlabelled."""
        if classes == self.layout.classes:
            return self
        numbers = class_numbers(self.layout.classes, classes)
        lookup = np.append(numbers, UNLABELLED)  # index -1 is the last entry
        return replace(
            self,
            layout=self.layout.model_copy(update={"classes": classes}),
            train=replace(self.train, y=lookup[self.train.y]),
            test=replace(self.test, y=lookup[self.test.y]),
        )


def class_numbers(own: tuple[str, ...], shared: tuple[str, ...]) -> Array:
    """Return the index in `shared` of each name in `own`, or UNLABELLED."""
    # An older model may have two spellings as two classes, so an exact one comes first.
    exact, alike = ({key(name): at for at, name in enumerate(shared)} for key in (fold, label_key))
    return np.array([exact.get(fold(n), alike.get(label_key(n), UNLABELLED)) for n in own], dtype=np.int64)


def count_classes(labels: Array, class_count: int) -> Array:
    """Count the labelled samples of each class."""
    return np.bincount(labels[labels >= 0], minlength=class_count)
