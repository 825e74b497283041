"""A block of a signal's rows, as each step hands it to the next."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from common.arrays import Array


@dataclass(frozen=True)
class Rows:
    """`times` are whole microseconds; `values` is (rows, channels), with NaN for empty cells.

    `numbers` are the rows' numbers in their file, as an editor shows them.
    """

    times: Array
    values: Array
    labels: Array
    numbers: Array

    @classmethod
    def none(cls, channels: int) -> "Rows":
        whole_numbers = np.empty(0, np.int64)
        return cls(np.empty(0), np.empty((0, channels), np.float32), whole_numbers, whole_numbers)

    @classmethod
    def joined(cls, blocks: Sequence["Rows"]) -> "Rows":
        """Return the blocks one after the other, in new arrays."""
        return cls(*map(np.concatenate, zip(*(block.arrays() for block in blocks), strict=True)))

    def arrays(self) -> tuple[Array, Array, Array, Array]:
        return self.times, self.values, self.labels, self.numbers

    def at(self, times: Array) -> "Rows":
        """Return the same rows at other times."""
        return replace(self, times=times)

    def without(self, is_dropped: Array) -> "Rows":
        return self[~is_dropped] if is_dropped.any() else self

    def split(self, before: Array) -> list["Rows"]:
        """Cut before each of the given positions."""
        return [self[start:end] for start, end in itertools.pairwise([0, *before.tolist(), len(self)])]

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, index: Array | slice) -> "Rows":
        return Rows(self.times[index], self.values[index], self.labels[index], self.numbers[index])

    def __add__(self, later: "Rows") -> "Rows":
        return Rows.joined([self, later]) if len(self) and len(later) else self if len(self) else later
