"""What the classifiers with a network share: their protocol, the pooled head and their score."""

from typing import ClassVar

import numpy as np
import torch
from torch.nn import functional

from common.arrays import Array, Arrays
from common.data.device_data import UNLABELLED
from common.models.linear import class_sums, solve_head
from common.nn.options import SupervisedOptions
from common.nn.supervised_client import SupervisedClient, shareable_features
from common.nn.training import TrainingClient
from common.options import Overrides
from common.scoring import CONFUSION, Score
from common.specs import ArraySpec, CountSpec, Spec
from common.steps import State, Step, Task, Total, Upload
from common.store.model_file import StoredModel
from strategies.networks.method import NetworkMethod

HEAD_SUMS = "head-"  # before the names of the sums in a state and in a model file


class SupervisedMethod(NetworkMethod):
    """A classifier, scored as in FedREPA's paper: the mean of the last five evaluations. Alone, FedAvg."""

    Options: ClassVar[type[SupervisedOptions]] = SupervisedOptions
    options: SupervisedOptions
    scored_rounds = 5
    # `best` gives every classifier the same help, so that comparisons under one preset stay fair.
    presets: ClassVar[dict[str, Overrides]] = {"best": {"pooled-head": True, "head-shrinkage": 0.003}}
    client_class: ClassVar[type[TrainingClient]] = SupervisedClient

    def finishing_steps(self, *, is_last: bool) -> list[Step]:
        return [PooledHead(self)] if self.options.pooled_head else []

    def scoring(self) -> Step:
        return NetworkScore(self, {"weights": self.weights_spec})

    def model(self, state: State) -> StoredModel:
        arrays = {name: a for name, a in state.items() if name == "weights" or name.startswith(HEAD_SUMS)}
        return self.stored("softmax", arrays, "network")


class PooledHead(Step):
    """Puts a head that is solved from summed features in place of the trained one."""

    def __init__(self, method: SupervisedMethod) -> None:
        self._method, self._shape = method, (method.output_count, method.feature_size)

    def down(self) -> Spec:
        return {"weights": self._method.weights_spec}

    def up(self, count: int) -> Spec:
        classes, size = self._shape
        return {
            "counts": CountSpec((classes,), high=count),
            "sums": ArraySpec(self._shape, "float64", -1e15, 1e15),
            "moments": ArraySpec((size * (size + 1) // 2,), "float64", -1e24, 1e24, 2**-48),
        }

    def local(self, arrays: Arrays, task: Task) -> Upload:
        blocks = shareable_features(self._method.build_model(arrays["weights"]), task)
        return Upload(class_sums(blocks, *self._shape, with_moments=True), len(task.data.train))

    def update(self, state: State, total: Total) -> State:
        if not total.arrays["counts"].any():
            return state
        head = np.append(*solve_head(**total.arrays, shrinkage=self._method.options.head_shrinkage))
        weights = np.append(state["weights"][: -len(head)], head).astype(np.float32)
        return state | {"weights": weights} | {HEAD_SUMS + name: sums for name, sums in total.arrays.items()}


class NetworkScore(Score):
    def __init__(self, method: SupervisedMethod, model: Spec) -> None:
        super().__init__(model, method.output_count, method.output_count)
        self.method = method

    def answer(self, arrays: Arrays, task: Task) -> tuple[dict[str, Array], float]:
        test = task.data.test
        logits = self.method.build_model(arrays["weights"]).logits(test.x).cpu()
        total = functional.cross_entropy(
            logits, torch.tensor(test.y), ignore_index=UNLABELLED, reduction="sum"
        )
        return {CONFUSION: logits.argmax(dim=1).numpy()}, float(total) / max(int((test.y >= 0).sum()), 1)
