"""The step that scores a model: devices count its answers on their held-out samples."""

from abc import abstractmethod

import numpy as np

from common.arrays import Array, Arrays, cross_count
from common.device_data import Split
from common.min_count import withhold_small_classes
from common.specs import CountSpec, Spec
from common.steps import State, Step, Task, Total, Upload

CONFUSION = "confusion"
KNOWN = "familiar"  # a table of the answers that are not `unknown`, if a score has one


class Score(Step):
    """Sends the arrays of `model`. Each of `tables` counts (class, output) pairs, and joins the state."""

    sends = "For each activity, how often the model gave each answer on the samples that were held out"
    is_optional = True
    diagnostics = ("loss",)
    bounds_each_window = True
    tables: tuple[str, ...] = (CONFUSION,)

    def __init__(self, model: Spec, classes: int, outputs: int) -> None:
        self.model, self.shape = model, (classes, outputs)

    @abstractmethod
    def answer(self, arrays: Arrays, task: Task) -> tuple[dict[str, Array], float]:
        """Return, for each table, each held-out sample's output, or -1 to leave it out; and the mean loss."""

    def down(self) -> Spec:
        return self.model

    def up(self, count: int) -> Spec:
        return dict.fromkeys(self.tables, CountSpec(self.shape, high=count))

    def local(self, arrays: Arrays, task: Task) -> Upload:
        (answers, loss), labels = self.answer(arrays, task), task.data.test.y
        counts = {
            name: cross_count(labels[ids >= 0], ids[ids >= 0], self.shape) for name, ids in answers.items()
        }
        return Upload(withhold_small_classes(counts, task.settings.min_count), len(labels), {"loss": loss})

    def update(self, state: State, total: Total) -> State:
        return state | total.arrays


class LogitScore(Score):
    """The score of a model that gives logits, which can therefore be calibrated too."""

    @abstractmethod
    def logits(self, arrays: Arrays, task: Task, split: Split) -> Array:
        """Return the (samples, outputs) logits of the training or the held-out samples."""

    def answer(self, arrays: Arrays, task: Task) -> tuple[dict[str, Array], float]:
        logits, labels = self.logits(arrays, task, task.data.test), task.data.test.y
        losses = np.logaddexp.reduce(logits, axis=1) - logits[np.arange(len(labels)), labels]
        return {CONFUSION: logits.argmax(axis=1)}, float(losses @ (labels >= 0) / max((labels >= 0).sum(), 1))
