"""SimSiam (Chen and He, 2021): each view predicts the other's projection, which is held still."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedsense.extend import networks


def twin_loss(predictions: Tensor, projections: Tensor) -> Tensor:
    """Return -(cos(p1, sg z2) + cos(p2, sg z1)) / 2. Each has the first views' rows, then the second's."""
    twins = projections.detach().roll(len(projections) // 2, dims=0)
    return -functional.cosine_similarity(predictions, twins).mean()


class SimSiamClient(networks.SelfSupervisedClient):
    def objective(self, first: Tensor, second: Tensor) -> Tensor:
        projections = torch.cat(self.project(first, second))
        return twin_loss(self.head("predictor")(projections), projections)


class SimSiamMethod(networks.SelfSupervisedMethod):
    client_class = SimSiamClient

    def heads(self, size: int) -> dict[str, nn.Module]:
        return {
            "projector": networks.mlp(size, size // 2, size // 2, size, ends_normalised=True),
            "predictor": networks.mlp(size, size, size),
        }
