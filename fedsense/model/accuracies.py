"""How the participants' accuracies are spread, without whose each is."""

from dataclasses import replace

import numpy as np

from common.arrays import Arrays
from common.device_data import class_numbers
from common.method import Method
from common.scoring import CONFUSION, KNOWN
from common.specs import ArraySpec, Spec
from common.steps import State, Step, Task, Upload, Wrapper
from fedsense.model.timed_score import SECONDS

ACCURACIES, ERRORS = "accuracies", "errors"
LEAST_SCORED = 15  # held-out samples; with fewer, an accuracy says little, and shows single ones
# Of the minutes that a participant gets for an activity, over the true ones. The last takes all beyond it.
RATIOS = np.round(np.arange(0, 3.01, 0.05), 2)


class Accuracies(Wrapper):
    """Adds to a score the count of participants at each percent; and to one by time, at each of RATIOS."""

    is_optional = True

    def __init__(self, score: Step, method: Method, table: str = CONFUSION) -> None:
        super().__init__(score)
        self._method = method
        self._table = table
        self._shape = score.up(1)[table].shape

    def down(self) -> Spec:
        return self.inner.down() | {"class-of": ArraySpec(self._shape[1:], "int", -1)}

    def broadcast(self, state: State) -> Arrays:
        classes = self._method.layout.classes
        names = classes if self._table == SECONDS else self._method.output_names(state)
        outputs = (*(name or "" for name in names), *[""] * self._shape[1])[: self._shape[1]]
        return self.inner.broadcast(state) | {"class-of": class_numbers(outputs, classes)}

    def up(self, count: int) -> Spec:
        shapes = {ACCURACIES: (101,)} | (
            {ERRORS: (self._shape[0], len(RATIOS))} if self._table == SECONDS else {}
        )
        return self.inner.up(count) | {name: ArraySpec(shape, "int", 0, 1) for name, shape in shapes.items()}

    def local(self, arrays: Arrays, task: Task) -> Upload:
        upload = self.inner.local({name: arrays[name] for name in self.inner.down()}, task)
        table = upload.arrays[self._table]
        is_right = arrays["class-of"] == np.c_[: len(table)]
        found = {ACCURACIES: np.zeros(101, np.int8)}
        if (task.data.test.y >= 0).sum() >= LEAST_SCORED and table.any() and is_right.any():
            found[ACCURACIES][round(100 * upload.arrays.get(KNOWN, table)[is_right].sum() / table.sum())] = 1
        if self._table == SECONDS:
            true = table.sum(axis=1, keepdims=True)
            ratios = table.sum(axis=0)[:-1, None] / true.clip(1e-9)
            found[ERRORS] = np.eye(len(RATIOS), dtype=np.int8)[abs(ratios - RATIOS).argmin(axis=1)] * (
                true > 0
            )
        return replace(upload, arrays=upload.arrays | found)
