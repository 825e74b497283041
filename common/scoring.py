"""The step that scores a model: devices count its answers on their held-out samples."""

from abc import abstractmethod

from common.arrays import Array, Arrays, cross_count
from common.privacy import withhold_small_classes
from common.specs import CountSpec, Spec
from common.steps import State, Step, Task, Total, Upload

CONFUSION = "confusion"


class Score(Step):
    """Sends the arrays of `model`. Each of `tables` counts (class, output) pairs, and joins the state."""

    diagnostics = ("loss",)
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
