"""FedTGP (Zhang et al., 2024): the server learns global prototypes that lie well apart.

The paper shares prototypes only. Here the weights are averaged too, so that there is a global model to score.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from common.arrays import Arrays
from common.randomness import generator
from common.settings import Settings
from common.steps import State, Total
from fedsense.research.rivals.fedproto import FedProtoMethod
from fedsense.research.rivals.options import PLAIN_SGD
from strategies.fedavg import FedAvg

SERVER_STEPS = 100
SERVER_LEARNING_RATE = 0.01
MARGIN_CAP = 100.0


def adaptive_margin(points: Tensor, labels: Tensor) -> float:
    """Return the widest gap from a class's mean prototype to its nearest other, up to the cap."""
    centres = torch.stack([points[labels == label].mean(dim=0) for label in labels.unique()])
    gaps = torch.cdist(centres, centres).fill_diagonal_(torch.inf).min(dim=1).values
    return min(float(gaps.max()), MARGIN_CAP) if len(centres) > 1 else 0.0


def margin_loss(prototypes: Tensor, points: Tensor, labels: Tensor, margin: float) -> Tensor:
    """Return the cross-entropy on negative distances, the true class's lengthened by `margin`."""
    distances = torch.cdist(points, prototypes) + margin * functional.one_hot(labels, len(prototypes))
    return functional.cross_entropy(-distances, labels)


def generate(parameters: dict[str, Tensor]) -> Tensor:
    """Return the prototypes: a learnt vector for each class, through a shared two-layer network."""
    hidden = torch.addmm(parameters["bias-1"], parameters["vectors"], parameters["matrix-1"]).relu()
    return torch.addmm(parameters["bias-2"], hidden, parameters["matrix-2"])


@dataclass
class FedTgp(FedAvg):
    """Trains on each device's own prototypes. The state holds the network that generates the global ones."""

    settings: Settings

    def _initial_state(self, classes: int, size: int) -> Arrays:
        rng = generator(self.settings.seed, "prototype-network")
        shapes = {"matrix-1": (size, size), "bias-1": (size,), "matrix-2": (size, size), "bias-2": (size,)}
        state = {name: rng.uniform(-1, 1, shape) / np.sqrt(size) for name, shape in shapes.items()}
        return {
            name: a.astype(np.float32)
            for name, a in (state | {"vectors": rng.normal(size=(classes, size))}).items()
        }

    def update(self, state: State, total: Total) -> State:
        state, previous = super().update(state, total), state["prototypes"]
        counts, sums = (
            np.stack([each.arrays[name] for each in total.each]) for name in ("counts", "prototypes")
        )
        if not counts.any():
            return state
        local = sums / np.maximum(counts, 1)[:, :, None]
        torch.set_num_threads(self.settings.threads)
        first = self._initial_state(*previous.shape)
        parameters = {name: torch.tensor(state.get(name, a), requires_grad=True) for name, a in first.items()}
        points, labels = (
            torch.tensor(local[counts > 0], dtype=torch.float32),
            torch.tensor(counts.nonzero()[1]),
        )
        margin = adaptive_margin(points, labels)
        for _ in range(SERVER_STEPS):
            loss = margin_loss(generate(parameters), points, labels, margin)
            gradients = torch.autograd.grad(loss, list(parameters.values()))
            for parameter, gradient in zip(parameters.values(), gradients, strict=True):
                parameter.data.sub_(gradient, alpha=SERVER_LEARNING_RATE)
        learnt = {name: parameter.detach().numpy() for name, parameter in parameters.items()}
        is_known = np.asarray(previous.any(axis=1) | counts.any(axis=0))
        return state | learnt | {"prototypes": generate(parameters).detach().numpy() * is_known[:, None]}


class FedTgpMethod(FedProtoMethod):
    defaults: ClassVar = {**PLAIN_SGD, "prototype-weight": 0.1}
    sees_devices = True

    def strategy(self) -> FedTgp:
        return FedTgp(self.settings)
