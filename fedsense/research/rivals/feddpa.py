"""FedDPA (Bensiah and Benaboud, 2025). It has no code, and we had its text without the formulas.

So each formula here is our reading of its three stages: an adaptive pull towards the class prototypes,
combining those by groups of similar devices, and refining them by contrast.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.cluster.hierarchy import fcluster, linkage
from torch import Tensor
from torch.nn import functional

from fedsense import extend as fs
from fedsense.extend import networks
from fedsense.research.rivals.options import FedDpaOptions

CONTRAST_STEPS, TEMPERATURE = 10, 0.5


def adaptive_pull(features: Tensor, labels: Tensor, prototypes: Tensor) -> Tensor:
    """Return the mean of (1 + |m_y - P_y| / |P_y|) (z - P_y)^2, m_y being the class's mean in the batch."""
    own, same = prototypes[labels], (labels[:, None] == labels).float()
    means, lengths = same @ features.detach() / same.sum(dim=1, keepdim=True), own.norm(dim=1)
    weights = (1 + (means - own).norm(dim=1) / lengths.clamp(min=1e-12)) * (lengths > 0)
    return torch.mean(weights[:, None] * (features - own).square())


def group_prototypes(prototypes: Tensor, counts: Tensor) -> Tensor:
    """From K devices' (classes, size) prototypes, return those of up to sqrt(K) groups of similar ones."""
    ids = np.ones(1)
    if len(prototypes) > 1:
        tree = linkage(prototypes.flatten(1).numpy(), "ward")
        ids = fcluster(tree, math.ceil(math.sqrt(len(prototypes))), "maxclust")
    members = torch.tensor(np.unique(ids)[:, None] == ids, dtype=counts.dtype)
    sums = torch.einsum("gk,kc,kcs->gcs", members, counts, prototypes)
    return sums / (members @ counts).clamp(min=1)[:, :, None]


def refined(prototypes: Tensor, points: Tensor, labels: Tensor, rate: float) -> Tensor:
    """Turn each prototype towards its class's points and away from the others, keeping its length."""
    directions = functional.normalize(prototypes)
    for _ in range(CONTRAST_STEPS):
        logits = functional.normalize(points) @ directions.requires_grad_().T / TEMPERATURE
        (gradient,) = torch.autograd.grad(functional.cross_entropy(logits, labels), directions)
        directions = functional.normalize(directions.detach() - rate * gradient)
    return torch.mul(directions, prototypes.norm(dim=1, keepdim=True))


class FedDpaClient(networks.SupervisedClient):
    options: FedDpaOptions

    def begin(self, arrays: fs.Arrays) -> None:
        self.prototypes = self.model.tensor(arrays["prototypes"])

    def penalty(self, features: Tensor, batch: networks.Batch) -> Tensor:
        return self.options.prototype_weight * adaptive_pull(features, batch.y, self.prototypes)

    def upload(self) -> fs.Arrays:
        prototypes, counts = self.class_means(self.options.prototype_samples)
        return super().upload() | {"prototypes": prototypes, "counts": counts}


@dataclass
class FedDpa(networks.FedAvg):
    """FedAvg. Each group that has a class counts the same in its prototype, and an unreported one stays."""

    contrast_rate: float

    def update(self, state: fs.State, total: fs.Total) -> fs.State:
        local, counts = (np.stack([e.arrays[name] for e in total.each]) for name in ("prototypes", "counts"))
        groups = group_prototypes(torch.tensor(local).double(), torch.tensor(counts).double())
        is_held, prototypes = groups.any(dim=2), state["prototypes"].copy()
        if (is_reported := is_held.any(dim=0)).any():
            groups, is_held = groups[:, is_reported], is_held[:, is_reported]
            means = groups.sum(dim=0) / is_held.sum(dim=0)[:, None]
            found = refined(means, groups[is_held], is_held.nonzero()[:, 1], self.contrast_rate)
            prototypes[is_reported.numpy()] = found.numpy()
        return super().update(state, total) | {"prototypes": prototypes}


class FedDpaMethod(networks.SupervisedMethod):
    Options = FedDpaOptions
    options: FedDpaOptions
    client_class = FedDpaClient
    sees_devices = True

    def sent(self) -> dict[str, fs.ArraySpec]:
        return super().sent() | {"prototypes": fs.ArraySpec((self.output_count, self.feature_size))}

    def returned(self, count: int) -> dict[str, fs.ArraySpec]:
        counts = fs.CountSpec((self.output_count,), high=count)
        return super().returned(count) | {"prototypes": self.sent()["prototypes"], "counts": counts}

    def strategy(self) -> FedDpa:
        return FedDpa(self.options.contrast_rate)
