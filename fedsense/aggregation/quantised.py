"""Coarsening integer vectors so that they travel in a few bits."""

from dataclasses import replace

import numpy as np

from common.arrays import Arrays
from common.models.cluster_moves import coarsen
from common.specs import ArraySpec, Spec
from common.steps import Step, Task, Upload, Wrapper


class Quantised(Wrapper):
    """Sends a table of integers in `bits` a value. The server adds the whole numbers they stand for."""

    def __init__(self, inner: Step, name: str, bits: int) -> None:
        super().__init__(inner)
        self._name, self._steps, self._bits = name, f"{name}-steps", bits

    def up(self, count: int) -> Spec:
        spec = self.inner.up(count)
        table = spec[self._name]
        return spec | {self._steps: ArraySpec(table.shape[:1], "int", 1, table.high)}

    def local(self, arrays: Arrays, task: Task) -> Upload:
        upload = self.inner.local(arrays, task)
        table = upload.arrays[self._name]
        levels, steps = np.zeros(table.shape, np.int8), np.ones(self.up(1)[self._steps].shape, np.int64)
        rows = np.flatnonzero(table.any(axis=1))
        levels[rows], steps[rows] = coarsen(table[rows], self._bits)
        return replace(upload, arrays=upload.arrays | {self._name: levels, self._steps: steps})

    def receive(self, upload: Upload, sent: Arrays, device: str) -> Upload:
        levels, steps = upload.arrays[self._name], upload.arrays[self._steps]
        wide = np.min_scalar_type(-1 - 128 * int(steps.max())) if levels.dtype == np.int8 else np.int64
        table = levels * steps[: len(levels), None].astype(wide)
        return self.inner.receive(replace(upload, arrays=upload.arrays | {self._name: table}), sent, device)
