"""Diagnosis under secure sums. Each device judges itself from the sums, and reports only the outcome."""

from dataclasses import dataclass

import numpy as np

from common.arrays import Array, Arrays
from common.scoring import CONFUSION, KNOWN
from common.specs import ArraySpec, Spec
from common.steps import State, Step, Task, Total, Upload
from fedsense.methods.diagnosis.labels import OfLabels
from fedsense.methods.diagnosis.steps import Comparison
from fedsense.methods.diagnosis.verdicts import CAUSES, LEAST_DEVICES, LEAST_JUDGED, own_verdict

# The bins' middles, for each measure.
BINS = {"flat": np.linspace(0, 1, 41), "sizes": np.linspace(-8, 8, 161), "of-labels": np.linspace(0, 2, 101)}
ACCURACY_STEPS = 20
LEAST_SCORED = 15  # held-out samples; with fewer, an accuracy says little, and shows single ones


class Histograms(Comparison):
    """Sums, for each measure, how many devices lie in each bin. That gives the medians."""

    sends = "Counts of how many devices lie how far from the others, in their sensors and their labels"

    def up(self, count: int) -> Spec:
        measures = super().up(count)
        return {
            f"bins-{name}": ArraySpec((*measures[name].shape, len(BINS[name])), "int", 0, 1) for name in BINS
        }

    def local(self, arrays: Arrays, task: Task) -> Upload:
        own = super().local(arrays, task)
        bins = {
            name: np.eye(len(BINS[name]), dtype=np.int8)[abs(a[:, None] - BINS[name]).argmin(axis=1)]
            for name, a in own.arrays.items()
        }
        bins["of-labels"] *= bool(own.arrays["of-labels"][0] >= LEAST_JUDGED)
        return Upload({f"bins-{name}": array for name, array in bins.items()}, own.count)

    def update(self, state: State, total: Total) -> State:
        usual = {f"usual-{name}": _medians(total.arrays[f"bins-{name}"], BINS[name]) for name in BINS}
        return state | usual | {"judged": total.arrays["bins-of-labels"][:1].sum(axis=1)}


def _medians(counts: Array, middles: Array) -> Array:
    below, half = counts.cumsum(axis=1), counts.sum(axis=1, keepdims=True) / 2
    return np.asarray((middles[(below >= half).argmax(axis=1)] + middles[(below > half).argmax(axis=1)]) / 2)


class Verdict(Comparison):
    sends = "Whether its data seems faulty, and in which of four ways"

    def down(self) -> Spec:
        measures = super().up(1)
        usual = {f"usual-{name}": ArraySpec(measures[name].shape, "float64") for name in BINS}
        return super().down() | usual | {"judged": ArraySpec((1,), "int")}

    def up(self, count: int) -> Spec:
        return {"cause": ArraySpec((1,), "int", 0, len(CAUSES) - 1), "is-plain": ArraySpec((1,), "int", 0, 1)}

    def local(self, arrays: Arrays, task: Task) -> Upload:
        cause, is_plain, usual = 0, False, {name: arrays[f"usual-{name}"] for name in BINS}
        if len(task.data.train) or len(task.data.test):
            typical = OfLabels(*usual["of-labels"].tolist()) if arrays["judged"][0] >= LEAST_DEVICES else None
            cause, is_plain = own_verdict(self.inspection, super().local(arrays, task).arrays, usual, typical)
        return Upload({"cause": np.array([cause]), "is-plain": np.array([is_plain])}, 1)


@dataclass
class OwnAccuracy(Step):
    """`class-of` gives the class that each output stands for. A device with too few samples answers -1."""

    score: Step
    table: str = CONFUSION
    sends = "How often the model was right on its held-out samples, to the nearest 5 points"

    def down(self) -> Spec:
        return self.score.down() | {"class-of": ArraySpec(self.score.up(1)[self.table].shape[1:], "int", -1)}

    def broadcast(self, state: State) -> Arrays:
        return self.score.broadcast(state) | {"class-of": state["class-of"]}

    def up(self, count: int) -> Spec:
        return {"accuracy": ArraySpec((1,), "int", -1, ACCURACY_STEPS)}

    def local(self, arrays: Arrays, task: Task) -> Upload:
        steps = -1
        if (task.data.test.y >= 0).sum() >= LEAST_SCORED:
            tables = self.score.local(arrays, task).arrays
            is_right = arrays["class-of"] == np.c_[: len(tables[self.table])]
            if count := tables[self.table].sum():
                steps = round(ACCURACY_STEPS * tables.get(KNOWN, tables[self.table])[is_right].sum() / count)
        return Upload({"accuracy": np.array([steps])}, 1)

    def update(self, state: State, total: Total) -> State:
        return state
