"""A two-dimensional array that stays on disk."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from common.arrays import Array


@dataclass(frozen=True)
class RowFile:
    """Raw rows in a file. Nothing stays mapped between reads, so memory use follows the block size."""

    path: Path
    shape: tuple[int, int]
    dtype: str

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Array | slice) -> Array:
        if not len(self):
            return np.empty(self.shape, self.dtype)[index]
        if isinstance(index, slice) and (rows := range(len(self))[index]).step == 1:
            width = self.shape[1]
            offset = rows.start * width * np.dtype(self.dtype).itemsize
            return np.fromfile(self.path, self.dtype, len(rows) * width, offset=offset).reshape(-1, width)
        return np.array(np.memmap(self.path, self.dtype, "r", shape=self.shape)[index])

    @property
    def size(self) -> int:
        """In bytes."""
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def is_whole(self) -> bool:
        """Return whether the file exists at its full size."""
        return self.path.is_file() and self.path.stat().st_size == self.size
