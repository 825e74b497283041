"""What the methods with a network share: its weights go down, and weighted changes of them come back."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import ClassVar

import numpy as np
from flwr.serverapp.strategy import Strategy
from torch import nn

from common.agreement import Layout
from common.arrays import Array
from common.method import Method
from common.nn.flat_model import FlatModel, choose_accelerator, initial_weights
from common.nn.networks import Encoder, Network, named_encoder, network_name, parameter_count
from common.nn.options import NetworkOptions
from common.nn.training import TrainingClient
from common.options import Overrides
from common.randomness import generator
from common.settings import Settings
from common.specs import COUNT, ArraySpec, Spec
from common.steps import State, Step
from common.store.model_file import OWN
from fedsense.methods.training import Training
from strategies.fedavg import FedAvg

MAX_CHANGE = 1e9  # of a weight in a round
# In a private run: the most for one weight, and with noise for the whole vector.
SECURE_CHANGE, NOISY_CHANGE = 16, 0.5


class NetworkMethod(Method):
    """A method whose global model is one flat vector of network weights."""

    Options: ClassVar[type[NetworkOptions]] = NetworkOptions
    options: NetworkOptions
    needs_features = False
    has_network = True
    client_class: ClassVar[type[TrainingClient]]
    training_class: ClassVar[type[Training]] = Training
    # Whether the strategy needs each upload by itself.
    sees_devices: ClassVar[bool] = False

    @classmethod
    def auto(cls, settings: Settings, layout: Layout) -> Overrides:
        # Files name the network, so that they still open when a preset's choice changes.
        return {"network": network_name(cls.Options.parse(settings.flat()).network, settings.preset, layout)}

    @classmethod
    def idle_keys(cls, settings: Settings, layout: Layout) -> Iterator[tuple[str, tuple[str, ...]]]:
        if layout.as_seen().kind == "vectors":
            yield "Data of vectors", ("augment",)

    def encoder(self) -> Encoder:
        """Return the encoder, its weights yet to be set, and the size of its output."""
        assert self.options.network is not None
        return named_encoder(self.options.network, self.layout)

    def head(self, size: int) -> nn.Module:
        """Return what is trained on top of the encoder's output."""
        return nn.Linear(size, self.output_count)

    @property
    def stored_features(self) -> str:
        """What a model file calls the network."""
        return "network" if type(self).encoder is NetworkMethod.encoder else f"{OWN}network"

    def build_network(self) -> Network:
        """Return the run's network, its weights yet to be set."""
        encoder, size = self.encoder()
        return Network(encoder, size, self.federation, self.head(size))

    def build_model(self, weights: Array) -> FlatModel:
        """Return the run's network with the given weights."""
        return FlatModel(self.build_network(), weights, choose_accelerator(self.settings))

    @cached_property
    def _sizes(self) -> tuple[int, int]:
        network = self.build_network()
        return parameter_count(network), network.feature_size

    @property
    def feature_size(self) -> int:
        """The length of the encoder's output."""
        return self._sizes[1]

    @property
    def weights_spec(self) -> ArraySpec:
        """Declares the weights, or any vector of their shape."""
        return ArraySpec((self._sizes[0],))

    def change_spec(self, count: int, since: str | None = "weights") -> ArraySpec:
        """Declares a change of such a vector, times the device's number of samples."""
        most = MAX_CHANGE * count
        return ArraySpec(
            (self._sizes[0],),
            low=-most,
            high=most,
            is_model=True,
            since=since,
            weighted_by=COUNT,
            most=SECURE_CHANGE,
            norm=NOISY_CHANGE,
        )

    def sent(self) -> Spec:
        """Declare what goes down in a round."""
        return {"weights": self.weights_spec}

    def returned(self, count: int) -> Spec:
        """Declare what the client uploads."""
        return {"change": self.change_spec(count)}

    def strategy(self) -> Strategy:
        """Return the server's side of a round."""
        return FedAvg()

    def init(self) -> State:
        """Return seeded weights, and zeros for whatever else the method sends."""
        zeros = {name: np.zeros(spec.shape, spec.dtype) for name, spec in self.sent().items()}
        return zeros | {
            "weights": initial_weights(self.build_network(), generator(self.settings.seed, "weights"))
        }

    def steps(self, server_round: int) -> list[Step]:
        client = partial(self.client_class, self.options, self.build_model)
        step = self.training_class(self.strategy, client, self.sent(), self.returned)
        step.sees_devices |= self.sees_devices
        return [step]
