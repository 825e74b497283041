"""strategy=pooled under differential privacy: a softmax head by noisy gradient descent.

Noise in a matrix of second moments grows with the number of features, and ruins the ridge head. Noise in a
gradient reaches a logit only along that sample's own direction.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from common.arrays import Array, Arrays, at_most
from common.device_data import Split, class_numbers, labelled_blocks
from common.method import Method
from common.models.heads import softmax
from common.scoring import LogitScore
from common.specs import ArraySpec, Spec
from common.steps import State, Step, Task, Total, Upload
from common.store.model_file import StoredModel
from fedsense.methods.heads import sphere
from fedsense.methods.heads.ridge_head import FixedFeatures
from fedsense.methods.pooled import PooledMethod

CLIP = 0.3  # of a window's errors over the classes
DEVICE_CLIP = 0.25  # of that, since a device's windows pull in many directions
BIAS_INPUT = 0.2
MOMENTUM, FASTEST_RATE = 0.8, 16
LOGIT_NOISE = 0.4  # the rate is as high as lets the noise of all rounds add up to about this


class Head(LogitScore):
    """The last column of `head` is the biases."""

    def __init__(self, method: Method) -> None:
        self.features = features = FixedFeatures(method)
        shapes = {
            "head": (features.classes, features.size + 1),
            "sphere-centre": (features.size,),
            "sphere-axes": (sphere.AXES, features.size),
        }
        super().__init__({name: ArraySpec(shape) for name, shape in shapes.items()}, *[features.classes] * 2)

    def inputs(self, arrays: Arrays, task: Task, split: Split) -> Iterator[Array]:
        for block in self.features.blocks(arrays, task, split):
            yield np.pad(sphere.on_sphere(block, arrays), ((0, 0), (0, 1)), constant_values=BIAS_INPUT)

    def logits(self, arrays: Arrays, task: Task, split: Split) -> Array:
        return np.concatenate([block @ arrays["head"].T for block in self.inputs(arrays, task, split)])


@dataclass
class Descent(Step):
    """One step with Nesterov's momentum. The model is the mean of the later half of the steps."""

    sends = "How the model should change to fit its windows better"
    head: Head
    rounds: int
    by_device: bool
    bounds_each_window = True

    def down(self) -> Spec:
        return self.head.model

    def up(self, count: int) -> Spec:
        norm = CLIP * (DEVICE_CLIP if self.by_device else 1)
        return {"gradient": ArraySpec(self.head.model["head"].shape, "float64", -count, count, norm=norm)}

    def broadcast(self, state: State) -> Arrays:
        return super().broadcast(state | {"head": state["position"] + MOMENTUM * state["velocity"]})

    def local(self, arrays: Arrays, task: Task) -> Upload:
        train, gradient = task.data.train, np.zeros(arrays["head"].shape)
        for block, labels in labelled_blocks(self.head.inputs(arrays, task, train), train.y):
            rows = block[labels >= 0].astype(np.float64)
            errors = np.eye(len(gradient))[labels[labels >= 0]] - softmax(rows @ arrays["head"].T)
            gradient += (at_most(errors, CLIP) / np.linalg.norm(rows, axis=1, keepdims=True)).T @ rows
        return Upload({"gradient": gradient}, int((train.y >= 0).sum()))

    def update(self, state: State, total: Total) -> State:
        counts = state["counts"] + total.count  # their mean over the rounds is far less noisy
        unit = self.up(1)["gradient"].norm * (counts[0] / total.server_round)
        rate = min(LOGIT_NOISE / (total.noise["gradient"] * self.rounds**0.5), FASTEST_RATE / unit)
        velocity = MOMENTUM * state["velocity"] + rate * total.arrays["gradient"]
        position, averaged = state["position"] + velocity, max(total.server_round - self.rounds // 2, 1)
        head = state["head"] + (position - state["head"]) / averaged
        return state | {"counts": counts, "velocity": velocity, "position": position, "head": head}


class NoisyPooled(PooledMethod):
    @property
    def finishes_without_labels(self) -> bool:
        return False

    def init(self) -> State:
        zeros = dict.fromkeys(("head", "position", "velocity"), np.zeros(Head(self).model["head"].shape))
        return (
            super().init() | zeros | sphere.sphere_of(self.federation, self.triads) | {"counts": np.zeros(1)}
        )

    def continued(self, previous: StoredModel) -> State:
        """Descend from the earlier head, on the same sphere."""
        if previous.features != sphere.NAME:
            return Method.continued(self, previous)
        state, arrays = self.init(), previous.arrays
        head, rows = np.zeros_like(state["head"]), class_numbers(previous.labels, self.layout.classes)
        head[rows] = np.column_stack([arrays["weights"], arrays["biases"] / BIAS_INPUT])
        return state | {n: a for n, a in arrays.items() if "sphere" in n} | {"head": head, "position": head}

    def steps(self, server_round: int) -> list[Step]:
        return [Descent(Head(self), self.settings.num_rounds, self.settings.dp_unit != "window")]

    def finishing_steps(self, *, is_last: bool) -> list[Step]:
        return []

    def scoring(self) -> Step:
        return Head(self)

    def model(self, state: State) -> StoredModel:
        head = state["head"].astype(np.float32)
        arrays = {"weights": head[:, :-1].copy(), "biases": BIAS_INPUT * head[:, -1]}
        return self.stored("linear", arrays | {n: a for n, a in state.items() if "sphere" in n}, sphere.NAME)
