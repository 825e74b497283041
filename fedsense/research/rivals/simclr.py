"""SimCLR (Chen et al., 2020): each view must pick out its twin among the batch's views."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedsense.extend import networks
from fedsense.research.rivals.options import SimClrOptions

DENSE_PROJECTION = 64


def nt_xent(first: Tensor, second: Tensor, temperature: float) -> Tensor:
    """Return the loss of picking each view's twin among all other views, by cosine."""
    views = functional.normalize(torch.cat([first, second]), dim=1)
    logits = (views @ views.T / temperature).fill_diagonal_(-torch.inf)
    return functional.cross_entropy(logits, torch.arange(len(views), device=views.device).roll(len(first)))


class SimClrClient(networks.SelfSupervisedClient):
    options: SimClrOptions

    def objective(self, first: Tensor, second: Tensor) -> Tensor:
        z1, z2 = self.project(first, second)
        return nt_xent(z1, z2, self.options.contrast_temperature)


class SimClrMethod(networks.SelfSupervisedMethod):
    Options = SimClrOptions
    client_class = SimClrClient

    def heads(self, size: int) -> dict[str, nn.Module]:
        if self.options.network == "mlp":  # checkpoints of format 1 hold this one
            return {"projector": nn.Linear(size, DENSE_PROJECTION)}
        return {"projector": networks.mlp(size, size, size, ends_normalised=True)}
