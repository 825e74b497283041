"""Orchestra (Lubana et al., 2022): two views must fall in the same of the federation's equal clusters."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedsense import extend as fs
from fedsense.extend import networks
from fedsense.research.rivals.options import OrchestraOptions
from fedsense.research.rivals.sinkhorn import sinkhorn

MEMORY, LOCAL_CLUSTERS, GLOBAL_CLUSTERS = 128, 16, 128
KMEANS_STEPS, SINKHORN_STEPS, SHARPNESS = 5, 10, 25
TRANSFORMS = 4


def equal_kmeans(points: Tensor, count: int, rng: np.random.Generator) -> Tensor:
    """Return the (points, clusters) shares of unit points in clusters of equal size."""
    centres = points[np.resize(rng.permutation(len(points)), count)]
    for _ in range(KMEANS_STEPS):
        shares = sinkhorn(SHARPNESS * points @ centres.T, SINKHORN_STEPS)
        centres = functional.normalize(shares.T @ points)
    return shares


def cluster_loss(target: Tensor, online: Tensor, centroids: Tensor, temperature: float) -> Tensor:
    """Return the cross-entropy between softmax(target C / T) and softmax(online C / T), at unit length."""
    taught, guessed = (functional.normalize(z) @ centroids.T / temperature for z in (target, online))
    return functional.cross_entropy(guessed, taught.softmax(dim=1))


def transformed(samples: Tensor) -> list[Tensor]:
    """Return a square image's four rotations. Anything else is reversed, turned upside down, or both."""
    if samples.ndim == 4 and samples.shape[1] == samples.shape[2]:
        return [samples.rot90(turns, (1, 2)) for turns in range(TRANSFORMS)]
    if samples.ndim == 4:
        return [samples.flip(axes) for axes in ((), (1,), (2,), (1, 2))]
    inverted = 2 * samples.mean(dim=-1, keepdim=True) - samples
    return [samples, samples.flip(-1), inverted, inverted.flip(-1)]


class OrchestraClient(networks.SelfSupervisedClient):
    options: OrchestraOptions

    def begin(self, arrays: fs.Arrays) -> None:
        super().begin(arrays)
        # Zeros until the server has clustered, so that round 1 only learns the transforms.
        self.centroids = self.model.tensor(arrays["centroids"])
        self.memory, self.rng = self.centroids[:0], self.task.rng("transforms")

    def objective(self, first: Tensor, second: Tensor) -> Tensor:
        kinds = self.model.tensor(self.rng.integers(TRANSFORMS, size=len(first)))
        third = torch.stack(transformed(first))[kinds, torch.arange(len(first))]
        (online, turned), (target, _) = self.project(second, third), self.project_by_target(first, second)
        self.memory = torch.cat([self.memory, functional.normalize(target)])[
            -min(MEMORY, len(self.task.data.train)) :
        ]
        loss = cluster_loss(target, online, self.centroids, self.options.cluster_temperature)
        return loss + functional.cross_entropy(self.head("transform")(turned), kinds)

    def upload(self) -> fs.Arrays:
        memory = self.memory.cpu()
        ids = equal_kmeans(memory, LOCAL_CLUSTERS, self.rng).argmax(dim=1)
        members = functional.one_hot(ids, LOCAL_CLUSTERS).float()
        members *= members.sum(dim=0) >= self.task.settings.min_count
        return super().upload() | {"centroids": functional.normalize(members.T @ memory).numpy()}


@dataclass
class Orchestra(networks.FedAvg):
    """FedAvg, and equal clusters of all devices' centroids."""

    seed: int
    threads: int

    def update(self, state: fs.State, total: fs.Total) -> fs.State:
        local = np.concatenate([each.arrays["centroids"] for each in total.each])
        state, points = super().update(state, total), torch.tensor(local[local.any(axis=1)]).float()
        if not len(points):
            return state
        torch.set_num_threads(self.threads)
        shares = equal_kmeans(points, GLOBAL_CLUSTERS, np.random.default_rng([self.seed, total.server_round]))
        return state | {"centroids": functional.normalize(shares.T @ points).numpy()}


class OrchestraMethod(networks.SelfSupervisedMethod):
    Options = OrchestraOptions
    client_class = OrchestraClient
    sees_devices = True

    def heads(self, size: int) -> dict[str, nn.Module]:
        projector = networks.mlp(size, size, size, ends_normalised=True)
        return {"projector": projector, "transform": nn.Linear(size, TRANSFORMS)}

    def _centroids(self, count: int) -> dict[str, fs.ArraySpec]:
        return {"centroids": fs.ArraySpec((count, self.feature_size), low=-1.001, high=1.001)}

    def sent(self) -> dict[str, fs.ArraySpec]:
        return super().sent() | self._centroids(GLOBAL_CLUSTERS)

    def returned(self, count: int) -> dict[str, fs.ArraySpec]:
        return super().returned(count) | self._centroids(LOCAL_CLUSTERS)

    def strategy(self) -> Orchestra:
        return Orchestra(self.settings.seed, self.settings.threads)
