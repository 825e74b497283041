"""A whole data set in memory, before it is dealt out to simulated devices."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from common.agreement import HeldOut, Layout
from common.arrays import Array, digest
from common.device_data import Times
from common.errors import FedsenseError
from common.randomness import generator
from common.settings import FOLDS
from fedsense.data.holdout import VALIDATION_SHARE, last_of_each_class


@dataclass(frozen=True)
class Side:
    """The training or the test side: samples, labels and, if known, who gave each sample and when."""

    x: Array
    y: Array
    subjects: Array | None = None
    times: Times | None = None

    def take(self, index: Array) -> "Side":
        """Return some of the samples."""
        subjects = None if self.subjects is None else self.subjects[index]
        return Side(self.x[index], self.y[index], subjects, self.times and self.times.take(index))


@dataclass(frozen=True)
class Benchmark:
    """A data set with a fixed test side."""

    layout: Layout
    train: Side
    test: Side

    @cached_property
    def digest(self) -> str:
        """Identifies the content, wherever it was read from."""
        parts = (self.train, self.test)
        arrays = [array for part in parts for array in (part.x, part.y, part.subjects)]
        return digest(self.layout.model_dump(), *arrays)

    @cached_property
    def held_out(self) -> HeldOut:
        """Whether the test side is known to be of other people."""
        own, others = self.train.subjects, self.test.subjects
        is_apart = own is not None and others is not None and not np.isin(others, own).any()
        return "people" if is_apart else "samples"

    def for_fold(self, fold: int) -> "Benchmark":
        """Join the two sides, and hold out every third person."""
        parts = [part for part in (self.train, self.test) if len(part.y)]
        if any(part.subjects is None for part in parts):
            raise FedsenseError("holdout-fold needs subject ids on both sides, and this data lacks them.")
        x, y, subjects = (
            np.concatenate([getattr(p, name) for p in parts]) for name in ("x", "y", "subjects")
        )
        people = np.unique(subjects)
        if len(people) < FOLDS:
            raise FedsenseError(f"holdout-fold needs {FOLDS} people, and this data has {len(people)}.")
        times = [part.times for part in parts if part.times]
        whole = Side(x, y, subjects, Times.joined(times) if times else None)
        held = np.isin(subjects, people[fold - 1 :: FOLDS])
        return Benchmark(self.layout, whole.take(~held), whole.take(held))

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
