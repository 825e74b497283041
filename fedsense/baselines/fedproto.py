"""FedProto (Tan et al., 2022): features are pulled towards their class's global prototype.

The paper shares prototypes only. Here the weights are averaged too, so that there is a global model to score.
"""

from collections.abc import Sequence

import numpy as np
from flwr.common import NDArrays
from torch import Tensor

from common.arrays import Array, Arrays
from common.nn.class_means import class_means
from common.nn.supervised_client import SupervisedClient
from common.nn.supervised_method import SupervisedMethod
from common.nn.training import Batch
from common.payloads import Upload
from common.specs import ArraySpec, CountSpec, Spec
from strategies.base import BroadcastStrategy, stacked, weighted_mean


class PrototypeClient(SupervisedClient):
    """Adds lambda times the mean squared gap to the prototype. A class without one adds nothing."""

    def begin(self, *extras: Array) -> None:
        self.prototypes = self.model.tensor(extras[0])
        self.is_known = self.prototypes.any(dim=1, keepdim=True)

    def penalty(self, features: Tensor, batch: Batch) -> Tensor:
        gaps = (features - self.prototypes[batch.y]) * self.is_known[batch.y]
        return self.settings.prototype_weight * gaps.square().mean()

    def upload(self) -> NDArrays:
        prototypes = class_means(self.prototype_features(), *self.prototypes.shape)
        return [self.model.export(), prototypes, self.shareable_counts]


class FedProto(BroadcastStrategy):
    """A global prototype is the count-weighted mean of the devices'. An unreported one stays."""

    def aggregate(self, server_round: int, current: Arrays, uploads: Sequence[Upload]) -> Arrays:
        return {
            "weights": weighted_mean(uploads, "weights"),
            "prototypes": self.prototypes(
                current["prototypes"], stacked(uploads, "prototypes"), stacked(uploads, "counts")
            ),
        }

    def prototypes(self, previous: Array, local: Array, counts: Array) -> Array:
        """Return the global prototypes, from (devices, classes, size) local ones and their counts."""
        totals = counts.sum(axis=0)[:, None]
        means = np.einsum("kc,kcd->cd", counts, local) / np.maximum(totals, 1)
        return np.where(totals > 0, means, previous).astype(np.float32)


class FedProtoMethod(SupervisedMethod):
    client_class = PrototypeClient

    def download_spec(self) -> Spec:
        prototypes = ArraySpec((self.output_count, self.feature_size), is_model=True)
        return {"weights": self.weights_spec, "prototypes": prototypes}

    def upload_spec(self, count: int) -> Spec:
        return self.download_spec() | {"counts": CountSpec((self.output_count,), high=count)}

    def strategy(self) -> FedProto:
        return FedProto(self.settings)
