"""The last step of every classifier: how sure it may be, and what its training data was like.

Nothing here depends on which device holds which sample, and no held-out sample is used.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from common.arrays import Array, Arrays
from common.bouts import bout_spec, bout_sums
from common.device_data import class_numbers, count_classes, in_blocks
from common.method import Method
from common.min_count import withhold_small
from common.models.heads import softmax
from common.scoring import LogitScore
from common.specs import ArraySpec, CountSpec, Spec
from common.steps import State, Step, Task, Total, Upload
from common.store.model_file import StoredModel
from fedsense.methods.heads import ridge
from fedsense.methods.heads.familiarity import (
    FAMILIAR,
    KINDS,
    kinds_among,
    kinds_in,
    kinds_of,
    public_familiarity,
)
from fedsense.methods.heads.postures import POSTURE
from fedsense.methods.heads.ridge_head import RidgeScore
from fedsense.methods.heads.strangeness import USUAL, Strangeness
from fedsense.methods.heads.summary import summary_of, summary_spec

TEMPERATURE, KEPT = "temperature", "kept-"
KEPT_KINDS = f"{KEPT}kinds"
TEMPERATURES = 2 ** np.arange(-6, 10.5, 0.5)
NEW_WEARERS_COST = 0.015
# Of strangeness. The network's view of a class that no device has any longer is only an estimate.
ESTIMATED_FEATURES_COST = 1.5


def fitted_temperature(confidences: Array, accuracy: float, power: float = 2) -> float:
    """Return the temperature at which the mean confidence on the training samples is a² - NEW_WEARERS_COST.

    A model has seen its training samples, so their accuracy a flatters; squaring it doubles a small error.
    `confidences` has that mean for each of TEMPERATURES, and falls as they rise.
    """
    wanted = max(accuracy**power - NEW_WEARERS_COST, confidences[-1] + (accuracy - confidences[-1]) / 2)
    return float(np.exp(np.interp(-wanted, -confidences, np.log(TEMPERATURES))))


@dataclass
class Calibration(Step):
    """Leaves `temperature` and the bounds of `fedsense.methods.heads.familiarity` in the state."""

    sends = (
        "How often and how surely the model was right on its data, how much of that was still, and each "
        "activity's usual length"
    )
    method: Method
    score: LogitScore
    power: ClassVar[float] = 2
    title = "Calibration"

    def down(self) -> Spec:
        return self.score.down()

    def broadcast(self, state: State) -> Arrays:
        return self.score.broadcast(state)

    def up(self, count: int) -> Spec:
        return {
            "right-and-wrong": CountSpec((2 * KINDS,), high=count),  # for each kind of sample
            "confidences": ArraySpec(TEMPERATURES.shape, "float64", 0, count),
            **bout_spec(self.method.output_count, count),
        }

    def _confidence_sums(self, arrays: Arrays, task: Task) -> Arrays:
        train = task.data.train
        labelled = np.flatnonzero(train.y >= 0)
        logits = self.score.logits(arrays, task, train)[labelled].astype(np.float64)
        is_wrong = logits.argmax(axis=1) != train.y[labelled]
        kinds = (
            kinds_of(block, task.federation, self.method.triads) for block in in_blocks(train.x, labelled)
        )
        return {
            "right-and-wrong": np.bincount(
                2 * np.concatenate([labelled[:0], *kinds]) + is_wrong, minlength=2 * KINDS
            ),
            "confidences": np.array([softmax(logits / each).max(axis=1).sum() for each in TEMPERATURES]),
        }

    def local(self, arrays: Arrays, task: Task) -> Upload:
        return Upload(self._confidence_sums(arrays, task) | bout_sums(task), len(task.data.train))

    def update(self, state: State, total: Total) -> State:
        counts = total.arrays["right-and-wrong"].reshape(KINDS, 2)
        right, wrong = counts.sum(axis=0)
        if not right + wrong:
            return state
        temperature = fitted_temperature(
            total.arrays["confidences"] / (right + wrong), right / (right + wrong), self.power
        )
        noise = 2**0.5 * total.noise.get("right-and-wrong", 0)
        is_taught = kinds_among(counts.sum(axis=1), noise) | (state.get(KEPT_KINDS, 0) > 0)
        bounds = public_familiarity(is_taught, self.method.federation, self.method.triads)
        bouts = {name: array for name, array in total.arrays.items() if name.startswith("bout")}
        return state | bounds | bouts | {TEMPERATURE: np.array([temperature])}


class RidgeCalibration(Calibration):
    """Also leaves how strange each class's own windows are."""

    score: RidgeScore

    def down(self) -> Spec:
        return super().down() | summary_spec(self.score.features.size)

    def broadcast(self, state: State) -> Arrays:
        arrays = super().broadcast(state) | summary_of(ridge.sums_in(state))
        return {name: arrays[name] for name in self.down()}

    def up(self, count: int) -> Spec:
        shape = (self.method.output_count,)
        own = {
            "strangeness": ArraySpec(shape, "float64", 0, 100 * count),
            "sizes": CountSpec(shape, high=count),
        }
        return super().up(count) | own

    def local(self, arrays: Arrays, task: Task) -> Upload:
        train, classes, strangeness = task.data.train, self.method.output_count, Strangeness(arrays)
        found = np.concatenate(
            [strangeness.of(block) for block in self.score.features.blocks(arrays, task, train)]
        )
        sizes = withhold_small(count_classes(train.y, classes), task.settings.min_count)
        sums = np.bincount(train.y[train.y >= 0], found[train.y >= 0], classes) * (sizes > 0)
        return Upload(super().local(arrays, task).arrays | {"strangeness": sums, "sizes": sizes}, len(train))

    def update(self, state: State, total: Total) -> State:
        sums, sizes = total.arrays["strangeness"], total.arrays["sizes"]
        if not sizes.any():
            return state
        unseen = sums.sum() / sizes.sum()
        if KEPT + USUAL in state:
            unseen = np.maximum(
                unseen + ESTIMATED_FEATURES_COST * self.method.has_network, state[KEPT + USUAL]
            )
        usual = np.where(sizes > 0, sums / sizes.clip(1), unseen)
        return super().update(state, total) | {USUAL: np.round(usual, 2)}


class NoisyCalibration(Calibration):
    """Only the temperature and the bounds."""

    sends = "How often and how surely the model was right on its data, and how much of that was still"
    bounds_each_window = True
    power = 1.2  # a model that cannot remember its samples is hardly flattered by them

    def up(self, count: int) -> Spec:
        spec = super().up(count)
        confidences = replace(spec["confidences"], norm=len(TEMPERATURES) ** 0.5)
        return {"right-and-wrong": spec["right-and-wrong"], "confidences": confidences}

    def local(self, arrays: Arrays, task: Task) -> Upload:
        return Upload(self._confidence_sums(arrays, task), int((task.data.train.y >= 0).sum()))

    def update(self, state: State, total: Total) -> State:
        from scipy.optimize import isotonic_regression

        falling = isotonic_regression(total.arrays["confidences"], increasing=False).x
        return super().update(state, replace(total, arrays=total.arrays | {"confidences": falling}))


def kept_calibration(previous: StoredModel, classes: tuple[str, ...]) -> State:
    """Return what a model's classes were like. Without it, one that no device has now would be unknown."""
    kept: State = {KEPT_KINDS: kinds_in(previous.arrays, previous.triads).astype(np.int8)}
    if USUAL in previous.arrays:
        rows = class_numbers(previous.federation.layout.classes, classes)
        kept[KEPT + USUAL] = np.zeros(len(classes))
        kept[KEPT + USUAL][rows[rows >= 0]] = previous.arrays[USUAL][rows >= 0]
    return kept


def calibration_of(state: State) -> Arrays:
    """Return what the step left in a state, for the model file."""
    return {
        name: a
        for name, a in state.items()
        if name in (TEMPERATURE, USUAL) or name.startswith((FAMILIAR, POSTURE))
    }


def calibration_for(method: Method, score: LogitScore) -> Calibration:
    """Return the form that fits a classifier."""
    return (RidgeCalibration if isinstance(score, RidgeScore) else Calibration)(method, score)
