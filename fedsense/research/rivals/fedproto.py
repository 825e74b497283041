"""FedProto (Tan et al., 2022): features are pulled towards their class's global prototype.

The paper shares prototypes only. Here the weights are averaged too, so that there is a global model to score.
"""

from dataclasses import replace
from typing import ClassVar

import numpy as np
from torch import Tensor

from common.arrays import Arrays
from common.nn.supervised_client import SupervisedClient
from common.nn.training import Batch
from common.specs import ArraySpec, CountSpec, Spec
from common.steps import State, Total
from fedsense.methods.networks.supervised import SupervisedMethod
from fedsense.research.rivals.options import FedProtoOptions
from strategies.fedavg import FedAvg


class PrototypeClient(SupervisedClient):
    """Adds lambda times the mean squared gap to the prototype. A class without one adds nothing."""

    options: FedProtoOptions

    def begin(self, arrays: Arrays) -> None:
        self.prototypes = self.model.tensor(arrays["prototypes"])
        self.is_known = self.prototypes.any(dim=1, keepdim=True)

    def penalty(self, features: Tensor, batch: Batch) -> Tensor:
        gaps = (features - self.prototypes[batch.y]) * self.is_known[batch.y]
        return self.options.prototype_weight * gaps.square().mean()

    def upload(self) -> Arrays:
        prototypes, counts = self.class_means(self.options.prototype_samples)
        return super().upload() | {"prototypes": counts[:, None] * prototypes, "counts": counts}


class FedProto(FedAvg):
    """A global prototype is the count-weighted mean of the devices'. An unreported one stays."""

    def update(self, state: State, total: Total) -> State:
        counts = total.arrays["counts"][:, None]
        means = np.where(counts > 0, total.arrays["prototypes"] / np.maximum(counts, 1), state["prototypes"])
        return super().update(state, total) | {"prototypes": means.astype(np.float32)}


class FedProtoMethod(SupervisedMethod):
    Options = FedProtoOptions
    options: FedProtoOptions
    client_class = PrototypeClient
    defaults: ClassVar = {"momentum": 0.5, "learning-rate": 0.08}

    def sent(self) -> Spec:
        return super().sent() | {"prototypes": ArraySpec((self.output_count, self.feature_size))}

    def returned(self, count: int) -> Spec:
        prototypes = replace(
            self.change_spec(count, None),
            shape=self.sent()["prototypes"].shape,
            weighted_by="counts",
            most=0,
            norm=0,
        )
        return super().returned(count) | {
            "prototypes": prototypes,
            "counts": CountSpec((self.output_count,), high=count),
        }

    def strategy(self) -> FedAvg:
        return FedProto()
