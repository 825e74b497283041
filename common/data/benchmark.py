"""A whole data set in memory, before it is dealt out to simulated devices."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from common.arrays import Array, digest
from common.federation import Layout
from common.randomness import generator

VALIDATION_SHARE = 0.25


@dataclass(frozen=True)
class Part:
    """The training or the test side: samples, labels and, if known, who gave each sample."""

    x: Array
    y: Array
    subjects: Array | None = None

    def take(self, index: Array) -> "Part":
        """Return some of the samples."""
        subjects = None if self.subjects is None else self.subjects[index]
        return Part(self.x[index], self.y[index], subjects)


@dataclass(frozen=True)
class Benchmark:
    """A data set with a fixed test side."""

    layout: Layout
    train: Part
    test: Part

    @cached_property
    def digest(self) -> str:
        """Identifies the content, wherever it was read from."""
        parts = (self.train, self.test)
        arrays = [array for part in parts for array in (part.x, part.y, part.subjects)]
        return digest(self.layout.model_dump(), *arrays)

    def for_validation(self, seed: int) -> "Benchmark":
        """Drop the test side, and hold out a quarter of the training side in its place.

        Neighbouring windows overlap, so a random choice of samples would leak. Whole subjects are
        held out, chosen by the seed; without subjects, the last samples of each class.
        """
        subjects = np.unique([] if self.train.subjects is None else self.train.subjects)
        if self.train.subjects is not None and len(subjects) > 1:
            count = max(1, round(VALIDATION_SHARE * len(subjects)))
            chosen = generator(seed, "validation").permutation(subjects)[:count]
            held = np.isin(self.train.subjects, chosen)
        else:
            held = last_of_each_class(self.train.y, VALIDATION_SHARE)
        return Benchmark(self.layout, self.train.take(~held), self.train.take(held))


def last_of_each_class(labels: Array, share: float) -> Array:
    """Mark the last `share` of each label's samples, rounded down."""
    held = np.zeros(len(labels), dtype=bool)
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        held[members[len(members) - int(share * len(members) + 1e-9) :]] = True
    return held
