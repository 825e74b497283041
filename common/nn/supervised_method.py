"""What the supervised methods share: their protocol, the pooled head and prediction."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from common.arrays import Array, Arrays
from common.errors import FedsenseError
from common.method import Predictor
from common.nn.network_method import NetworkMethod
from common.nn.pooled_head import solve_head
from common.nn.supervised_client import SupervisedClient
from common.nn.training import TrainingClient
from common.settings import Overrides
from common.specs import ArraySpec, CountSpec, Spec

# What `best` adds to any supervised method, so that comparisons under one preset stay fair.
SHARED_HELP: Overrides = {"pooled-head": True, "head-shrinkage": 0.003}


class SupervisedMethod(NetworkMethod):
    """A classifier, scored as FedREPA's paper does: the mean of the last five evaluations."""

    supervised = True
    scored_rounds = 5
    presets: ClassVar[dict[str, Overrides]] = {"paper": {}, "best": SHARED_HELP}
    client_class: ClassVar[type[TrainingClient]] = SupervisedClient

    @property
    def output_count(self) -> int:
        if len(self.layout.classes) < 2:
            raise FedsenseError(
                f"strategy={self.settings.strategy} needs labels of at least two classes, and the data "
                f"has {len(self.layout.classes)}. For data without labels, use strategy=feduhd."
            )
        return len(self.layout.classes)

    def evaluation_spec(self) -> Spec:
        return {"weights": self.weights_spec}

    def calibration_spec(self, count: int, *, is_last: bool) -> Spec:
        if not self.settings.pooled_head:
            return {}
        size = self.feature_size
        return {
            "counts": CountSpec((self.output_count,), high=count),
            "sums": ArraySpec((self.output_count, size), "float64", -1e15, 1e15),
            "moments": ArraySpec((size * (size + 1) // 2,), "float64", -1e24, 1e24),
        }

    def release(self, arrays: Arrays, calibration: Sequence[Arrays]) -> Arrays:
        """Return the weights, with the pooled head in place of the trained one if there are sums.

        Training goes on from the trained head, so how often we evaluate does not change the model.
        """
        weights = arrays["weights"].copy()
        if any(sums["counts"].any() for sums in calibration):
            counts, sums, moments = (
                np.sum([device[name] for device in calibration], axis=0)
                for name in ("counts", "sums", "moments")
            )
            matrix, biases = solve_head(counts, sums, moments, self.settings.head_shrinkage)
            head = np.append(matrix, biases)
            weights[-len(head) :] = head
        return {"weights": weights}

    def predictor(self, model: Arrays) -> Predictor:
        network = self.on_cpu(model)

        def predict(samples: Array) -> tuple[Array, Array]:
            confidence, best = network.logits(samples).softmax(dim=1).max(dim=1)
            return best.numpy(), confidence.numpy()

        return predict
