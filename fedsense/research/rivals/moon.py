"""MOON (Li, He and Song, 2021): features stay near the global model's, and away from the last local one's."""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from common.arrays import Arrays
from common.nn.networks import Encoder, parameter_count
from common.nn.supervised_client import SupervisedClient
from common.nn.training import Batch
from common.options import Overrides
from common.steps import State
from common.store.model_file import StoredModel
from fedsense.methods.networks.supervised import SupervisedMethod
from fedsense.research.rivals.options import MoonOptions

TEMPERATURE = 0.5


def model_contrast(features: Tensor, global_features: Tensor, previous_features: Tensor) -> Tensor:
    """Return the mean of -log(e^(s_g / t) / (e^(s_g / t) + e^(s_p / t))), s being cosines with `features`."""
    gap = functional.cosine_similarity(features, previous_features) - functional.cosine_similarity(
        features, global_features
    )
    return functional.softplus(gap / TEMPERATURE).mean()


class MoonClient(SupervisedClient):
    options: MoonOptions

    def begin(self, arrays: Arrays) -> None:
        previous = self.task.state.load().get("weights")
        # In a device's first round there is no previous model, and so no contrast.
        weights = [] if previous is None else [self.model.export(), previous]
        self.references = [self.build_model(each).network for each in weights]

    def penalty(self, features: Tensor, batch: Batch) -> Tensor | float:
        if not self.references:
            return 0.0
        with torch.no_grad():
            others = [network.features(batch.x) for network in self.references]
        return self.options.moon_mu * model_contrast(features, *others)

    def upload(self) -> Arrays:
        self.task.state.save(self.task.server_round, {"weights": self.model.export()})
        return super().upload()


class MoonMethod(SupervisedMethod):
    Options = MoonOptions
    options: MoonOptions
    client_class = MoonClient
    defaults: ClassVar = {"weight-decay": 1e-5, "projection-size": 256}

    @classmethod
    def inherited(cls, previous: StoredModel) -> Overrides:
        return {
            **super().inherited(previous),
            "projection-size": previous.settings.flat().get("projection-size", 0),
        }

    def encoder(self) -> Encoder:
        """The projection head lies under the classifier too, as in the paper."""
        (base, size), outputs = super().encoder(), self.options.projection_size
        if not outputs:
            return base, size
        return nn.Sequential(base, nn.Linear(size, size), nn.ReLU(), nn.Linear(size, outputs)), outputs

    def init(self) -> State:
        """Start the projection head so that it keeps the features' size. PyTorch's start shrinks them."""
        state, (base, size), outputs = super().init(), super().encoder(), self.options.projection_size
        if outputs:
            first, second = np.split(state["weights"][parameter_count(base) :], [size * (size + 1)])
            first[: size * size] *= 6**0.5
            second[: size * outputs] *= 3**0.5
        return state
