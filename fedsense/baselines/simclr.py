"""Federated SimCLR (Chen et al., 2020): a dense network on FedUHD's features, trained with FedAvg, then
clustered.

For the clustering, each device sends the sums of some local clusters of its embeddings, and the
server clusters those.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from common.arrays import Array, Arrays, unit_rows
from common.data.device_data import Samples
from common.models.clusters import member_sums, spherical_kmeans
from common.nn.flat_model import FlatModel, to_array
from common.nn.training import Batch, TrainingClient
from common.options import Overrides
from common.privacy import withhold_small
from common.randomness import generator
from common.scoring import CONFUSION, Score
from common.specs import ArraySpec, Spec
from common.steps import State, Step, Task, Total, Upload
from common.store.model_file import StoredModel
from fedsense.baselines.options import SimClrOptions
from strategies.networks.method import NetworkMethod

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
    options: SimClrOptions

    def begin(self, arrays: Arrays) -> None:
        self.view_rng = self.task.rng("views")

    def _view(self, x: Tensor) -> Tensor:
        """Replace a share of each sample's features with those of other samples in the batch."""
        donors = self.model.tensor(self.view_rng.integers(len(x), size=x.shape))
        swapped = self.model.tensor(self.view_rng.random(x.shape, dtype=np.float32) < self.options.corruption)
        return torch.where(swapped, x.gather(0, donors), x)

    def loss(self, batch: Batch) -> Tensor:
        views = self.model.network(torch.cat([self._view(batch.x), self._view(batch.x)]))
        return nt_xent(views[: len(batch.x)], views[len(batch.x) :], self.options.contrast_temperature)


class SimClrMethod(NetworkMethod):
    Options = SimClrOptions
    options: SimClrOptions
    supervised = False
    needs_features = True
    client_class = SimClrClient
    presets: ClassVar[dict[str, Overrides]] = {
        preset: {"partition": "balanced-dirichlet", "batch-size": 128} for preset in ("paper", "best")
    }
    fixed: ClassVar[Overrides] = {"network": "mlp"}

    @property
    def output_count(self) -> int:
        return self.options.cluster_count

    @property
    def head_size(self) -> int:
        return EMBEDDING_SIZE

    def finishing_steps(self, *, is_last: bool) -> list[Step]:
        return [Clustering(self)]

    def scoring(self) -> Step:
        return EmbeddingScore(self)

    def model(self, state: State) -> StoredModel:
        return self.stored("cosines", state, "network")


@dataclass
class Clustering(Step):
    """Leaves `centres` in the state."""

    method: SimClrMethod
    sees_devices = True

    def down(self) -> Spec:
        return self.method.sent()

    def up(self, count: int) -> Spec:
        shape = (LOCAL_CLUSTERS_PER_GLOBAL * self.method.output_count, EMBEDDING_SIZE)
        return {"sums": ArraySpec(shape, low=-count - 1, high=count + 1)}

    def local(self, arrays: Arrays, task: Task) -> Upload:
        points = embed(self.method.build_model(arrays["weights"]), task.data.train.x)
        count = LOCAL_CLUSTERS_PER_GLOBAL * self.method.output_count
        sums, sizes = member_sums(points, spherical_kmeans(points, count, task.rng("clusters")), count)
        sums[withhold_small(sizes, task.settings.min_count) == 0] = 0
        return Upload({"sums": sums}, len(points))

    def update(self, state: State, total: Total) -> State:
        local, count = np.concatenate([each.arrays["sums"] for each in total.each]), self.method.output_count
        ids = spherical_kmeans(local, count, generator(self.method.settings.seed, "centres"), SERVER_STARTS)
        return state | {"centres": unit_rows(member_sums(local, ids, count)[0]).astype(np.float32)}


class EmbeddingScore(Score):
    def __init__(self, method: SimClrMethod) -> None:
        centres = ArraySpec((method.output_count, EMBEDDING_SIZE))
        super().__init__(
            method.sent() | {"centres": centres}, len(method.layout.classes), method.output_count
        )
        self._method = method

    def answer(self, arrays: Arrays, task: Task) -> tuple[dict[str, Array], float]:
        cosines = embed(self._method.build_model(arrays["weights"]), task.data.test.x) @ arrays["centres"].T
        return {CONFUSION: cosines.argmax(axis=1)}, float(1 - cosines.max(axis=1).mean())
