"""Federated SimCLR (Chen et al., 2020): a dense network on FedUHD's features, trained with FedAvg, then
clustered.

For the clustering, each device sends the sums of some local clusters of its embeddings, and the
server clusters those.
"""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from flwr.common import NDArrays
from flwr.serverapp.strategy import FedAvg
from torch import Tensor
from torch.nn import functional

from common.arrays import Array, Arrays, cross_count, unit_rows
from common.data.device_data import Samples
from common.data.features import extractor_for
from common.kmeans import member_sums, spherical_kmeans
from common.method import Predictor
from common.nn.flat_model import FlatModel, to_array
from common.nn.network_method import NetworkMethod
from common.nn.training import Batch, Config, TrainingClient
from common.payloads import as_scalar, from_scalar
from common.privacy import withhold_small
from common.randomness import generator
from common.settings import Overrides
from common.specs import ArraySpec, Spec
from strategies.base import TAKE_ALL

EMBEDDING_SIZE = 64
LOCAL_CLUSTERS_PER_GLOBAL = 2
SERVER_STARTS = 10


def nt_xent(first: Tensor, second: Tensor, temperature: float) -> Tensor:
    """Return the loss of picking each view's twin among all other views, by cosine."""
    views = functional.normalize(torch.cat([first, second]), dim=1)
    logits = (views @ views.T / temperature).fill_diagonal_(-torch.inf)
    return functional.cross_entropy(logits, torch.arange(len(views), device=views.device).roll(len(first)))


def embed(model: FlatModel, features: Samples) -> Array:
    """Return unit embeddings."""
    return unit_rows(to_array(model.logits(features)))


class SimClrClient(TrainingClient):
    def begin(self, *extras: Array) -> None:
        self.view_rng = self.task.rng("views")

    def _view(self, x: Tensor) -> Tensor:
        """Replace a share of each sample's features with those of other samples in the batch."""
        donors = self.model.tensor(self.view_rng.integers(len(x), size=x.shape))
        swapped = self.model.tensor(
            self.view_rng.random(x.shape, dtype=np.float32) < self.settings.corruption
        )
        return torch.where(swapped, x.gather(0, donors), x)

    def loss(self, batch: Batch) -> Tensor:
        views = self.model.network(torch.cat([self._view(batch.x), self._view(batch.x)]))
        return nt_xent(views[: len(batch.x)], views[len(batch.x) :], self.settings.contrast_temperature)

    def get_properties(self, config: Config) -> Config:
        points = embed(self.build_model(from_scalar(config["arrays"])["weights"]), self.task.data.train.x)
        count = LOCAL_CLUSTERS_PER_GLOBAL * self.settings.cluster_count
        sums, sizes = member_sums(points, spherical_kmeans(points, count, self.task.rng("clusters")), count)
        sums[withhold_small(sizes, self.settings.min_count) == 0] = 0
        return {"arrays": as_scalar({"sums": sums.astype(np.float32)})}

    def evaluate(self, parameters: NDArrays, config: Config) -> tuple[float, int, Config]:
        (weights, centres), test = parameters, self.task.data.test
        cosines = embed(self.build_model(weights), test.x) @ centres.T
        confusion = cross_count(
            test.y, cosines.argmax(axis=1), (len(self.task.federation.layout.classes), len(centres))
        )
        return (
            float(1 - cosines.max(axis=1).mean()),
            len(test),
            {"arrays": as_scalar({"confusion": confusion})},
        )


class SimClrMethod(NetworkMethod):
    supervised = False
    needs_features = True
    client_class = SimClrClient
    presets: ClassVar[dict[str, Overrides]] = {
        preset: {"partition": "balanced-dirichlet", "batch-size": 128, "network": "mlp"}
        for preset in ("paper", "best")
    }

    @property
    def output_count(self) -> int:
        return self.settings.cluster_count

    @property
    def head_size(self) -> int:
        return EMBEDDING_SIZE

    def strategy(self) -> FedAvg:
        return FedAvg(**TAKE_ALL)

    def evaluation_spec(self) -> Spec:
        return {"weights": self.weights_spec, "centres": ArraySpec((self.output_count, EMBEDDING_SIZE))}

    def calibration_spec(self, count: int, *, is_last: bool) -> Spec:
        shape = (LOCAL_CLUSTERS_PER_GLOBAL * self.output_count, EMBEDDING_SIZE)
        return {"sums": ArraySpec(shape, low=-count - 1, high=count + 1)}

    def release(self, arrays: Arrays, calibration: Sequence[Arrays]) -> Arrays:
        local = np.concatenate([device["sums"] for device in calibration])
        ids = spherical_kmeans(
            local, self.output_count, generator(self.settings.seed, "centres"), SERVER_STARTS
        )
        return arrays | {
            "centres": unit_rows(member_sums(local, ids, self.output_count)[0]).astype(np.float32)
        }

    def predictor(self, model: Arrays) -> Predictor:
        extract, network = extractor_for(self.layout, self.settings), self.on_cpu(model)

        def predict(samples: Array) -> tuple[Array, Array]:
            cosines = embed(network, extract(samples)) @ model["centres"].T
            return cosines.argmax(axis=1), cosines.max(axis=1).clip(0, 1)

        return predict
