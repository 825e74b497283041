"""What the methods with a network share: its weights on the wire."""

from functools import cached_property
from typing import ClassVar

import numpy as np
import torch

from common.arrays import Arrays
from common.federation import Federation
from common.method import Method, Task
from common.nn.flat_model import FlatModel, initial_weights
from common.nn.networks import Network, build_network, network_name
from common.nn.training import TrainingClient
from common.randomness import generator
from common.settings import Settings
from common.specs import ArraySpec, Spec


class NetworkMethod(Method):
    """A method whose global model is one flat vector of network weights."""

    client_class: ClassVar[type[TrainingClient]]

    def __init__(self, settings: Settings, federation: Federation) -> None:
        # Files name the network, so that they still open when a preset's choice changes.
        super().__init__(settings.replace(network=network_name(settings, federation.layout)), federation)

    @property
    def head_size(self) -> int:
        """The number of the head's outputs."""
        return self.output_count

    def build_network(self) -> Network:
        """Return the run's network, its weights yet to be set."""
        return build_network(self.settings, self.federation, self.head_size)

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
