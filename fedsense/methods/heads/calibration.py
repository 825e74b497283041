"""The last step of every classifier: how sure it may be, and what its training data was like.

Nothing here depends on which device holds which sample, and no held-out sample is used.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from common.arrays import Array, Arrays
from common.bouts import bout_spec, bout_sums
from common.device_data import class_numbers, count_classes, in_blocks, labelled_blocks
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
    FIRST_CLASS,
    KINDS,
    familiarity_sums,
    kinds_of,
    public_familiarity,
    trait_count,
)
from fedsense.methods.heads.postures import POSTURE
from fedsense.methods.heads.ridge_head import RidgeScore
from fedsense.methods.heads.strangeness import USUAL, Strangeness
from fedsense.methods.heads.summary import summary_of, summary_spec

TEMPERATURE, KEPT = "temperature", "kept-"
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
    """Leaves `temperature` in the state."""

    sends = (
        "How often and how surely the model was right on its data, and each activity's usual size of "
        "movement and length"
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
            "right-and-wrong": CountSpec((2,), high=count),
            "confidences": ArraySpec(TEMPERATURES.shape, "float64", 0, count),
            **bout_spec(self.method.output_count, count),
        }

    def _confidences(self, arrays: Arrays, task: Task) -> tuple[Array, Array]:
        """Mark the labelled samples that the model gets wrong, and sum its confidence at each temperature."""
        train = task.data.train
        logits = self.score.logits(arrays, task, train)[train.y >= 0].astype(np.float64)
        sums = np.array([softmax(logits / each).max(axis=1).sum() for each in TEMPERATURES])
        return logits.argmax(axis=1) != train.y[train.y >= 0], sums

    def local(self, arrays: Arrays, task: Task) -> Upload:
        is_wrong, confidences = self._confidences(arrays, task)
        sums = {"right-and-wrong": np.bincount(is_wrong, minlength=2), "confidences": confidences}
        return Upload(sums | bout_sums(task), len(task.data.train))

    def update(self, state: State, total: Total) -> State:
        right, wrong = total.arrays["right-and-wrong"]
        if not right + wrong:
            return state
        temperature = fitted_temperature(
            total.arrays["confidences"] / (right + wrong), right / (right + wrong), self.power
        )
        sums = {name: array for name, array in total.arrays.items() if name.startswith("bout")}
        return state | sums | {TEMPERATURE: np.array([temperature])}


class NetworkCalibration(Calibration):
    """Also leaves the sums of `fedsense.methods.heads.familiarity`."""

    def up(self, count: int) -> Spec:
        groups = FIRST_CLASS + self.method.output_count
        size = trait_count(self.method.federation, self.method.triads)
        return super().up(count) | {
            f"{FAMILIAR}counts": CountSpec((groups,), high=2 * count),
            f"{FAMILIAR}sums": ArraySpec((groups, size), "float64", -1e3 * count, 1e3 * count),
            f"{FAMILIAR}moments": ArraySpec((groups, size**2), "float64", -1e6 * count, 1e6 * count),
        }

    def local(self, arrays: Arrays, task: Task) -> Upload:
        train = task.data.train
        blocks = labelled_blocks(in_blocks(train.x), train.y)
        classes = self.method.output_count
        sums = familiarity_sums(blocks, classes, task.federation, self.method.triads, task.settings.min_count)
        return Upload(super().local(arrays, task).arrays | sums, len(train))

    def update(self, state: State, total: Total) -> State:
        sums = {name: array for name, array in total.arrays.items() if name.startswith(FAMILIAR)}
        is_empty = sums[f"{FAMILIAR}counts"] == 0
        for name in (name for name in sums if KEPT + name in state):
            sums[name] = np.where(is_empty, state[KEPT + name].T, sums[name].T).T
        return super().update(state, total) | sums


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
    """Noise would ruin the Gaussians for `unknown`, so those are public, for each kind of sample it finds."""

    sends = "How often and how surely the model was right on its data, and how much of that was still"
    bounds_each_window = True
    power = 1.2  # a model that cannot remember its samples is hardly flattered by them

    def up(self, count: int) -> Spec:
        spec = super().up(count)
        confidences = replace(spec["confidences"], norm=len(TEMPERATURES) ** 0.5)
        return {"right-and-wrong": CountSpec((2 * KINDS,), high=count), "confidences": confidences}

    def local(self, arrays: Arrays, task: Task) -> Upload:
        train = task.data.train
        is_wrong, confidences = self._confidences(arrays, task)
        kinds = np.concatenate([kinds_of(b, task.federation, self.method.triads) for b in in_blocks(train.x)])
        counts = np.bincount(2 * kinds[train.y >= 0] + is_wrong, minlength=2 * KINDS)
        return Upload({"right-and-wrong": counts, "confidences": confidences}, len(is_wrong))

    def update(self, state: State, total: Total) -> State:
        from scipy.optimize import isotonic_regression

        falling = isotonic_regression(total.arrays["confidences"], increasing=False).x
        counts = total.arrays["right-and-wrong"].reshape(KINDS, 2)
        noise = 2**0.5 * total.noise["right-and-wrong"]
        sizes = counts.sum(axis=1)
        # A kind is ruled out only if the noise cannot hide a tenth of the samples.
        is_taught = (sizes > 4 * noise) | (sizes + 2 * noise > sizes.sum() / 10)
        state = state | public_familiarity(is_taught, self.method.federation, self.method.triads)
        arrays = {"right-and-wrong": counts[is_taught].sum(axis=0), "confidences": falling}
        return super().update(state, replace(total, arrays=arrays))


def kept_calibration(previous: StoredModel, classes: tuple[str, ...]) -> State:
    """Return what a model's classes were like. Without it, one that no device has now would be unknown."""
    rows, kept = class_numbers(previous.federation.layout.classes, classes), State()
    for name, array in previous.arrays.items():
        if name.startswith(FAMILIAR) or name == USUAL:
            first = FIRST_CLASS * (name != USUAL)
            kept[KEPT + name] = np.zeros((first + len(classes), *array.shape[1:]), array.dtype)
            # A model that was adapted may have classes after those that it was calibrated on.
            own = rows[: len(array) - first]
            kept[KEPT + name][first + own[own >= 0]] = array[first:][own >= 0]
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
    return (RidgeCalibration if isinstance(score, RidgeScore) else NetworkCalibration)(method, score)
