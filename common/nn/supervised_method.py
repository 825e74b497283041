"""What the supervised methods share: a network, its weights on the wire, and the pooled head."""

from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch

from common.arrays import Array, Arrays
from common.errors import FedsenseError
from common.method import Method, Predictor, Task
from common.nn.flat_model import FlatModel, initial_weights
from common.nn.networks import Network, build_network
from common.nn.pooled_head import solve_head
from common.nn.supervised_client import SupervisedClient
from common.nn.training import TrainingClient
from common.randomness import generator
from common.settings import Overrides
from common.specs import ArraySpec, CountSpec, Spec

# What `best` adds to any supervised method, so that comparisons under one preset stay fair.
SHARED_HELP: Overrides = {"pooled-head": True}


class NetworkMethod(Method):
    """A method whose global model is one flat vector of network weights."""

    client_class: ClassVar[type[TrainingClient]]

    @property
    def head_size(self) -> int:
        """The number of the head's outputs."""
        return self.output_count

    def build_network(self) -> Network:
        """Return the run's network, its weights yet to be set."""
        return build_network(self.settings.network, self.federation, self.head_size)

    @cached_property
    def _sizes(self) -> tuple[int, int]:
        network = self.build_network()
        return sum(parameter.numel() for parameter in network.parameters()), network.feature_size

    @property
    def feature_size(self) -> int:
        """The length of the encoder's output."""
        return self._sizes[1]

    @property
    def weights_spec(self) -> ArraySpec:
        """Declares the weights, or any vector of their shape."""
        return ArraySpec((self._sizes[0],), is_model=True)

    def initial_arrays(self) -> Arrays:
        """Return seeded weights, and zeros for whatever else the method sends."""
        zeros = {name: np.zeros(spec.shape, spec.dtype) for name, spec in self.download_spec().items()}
        rng = generator(self.settings.seed, "weights")
        return zeros | {"weights": initial_weights(self.build_network(), rng)}

    def download_spec(self) -> Spec:
        return {"weights": self.weights_spec}

    def upload_spec(self, count: int) -> Spec:
        return {"weights": self.weights_spec}

    def client(self, task: Task) -> TrainingClient:
        return self.client_class(task, self.head_size)

    def on_cpu(self, model: Arrays) -> FlatModel:
        """Return the network of a model file."""
        return FlatModel(self.build_network(), model["weights"], torch.device("cpu"))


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
