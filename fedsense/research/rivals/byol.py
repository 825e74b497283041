"""BYOL (Grill et al., 2020): each view predicts the other's projection by a slowly following target."""

import torch
from torch import Tensor, nn

from fedsense.extend import networks
from fedsense.research.rivals.simsiam import twin_loss


class ByolClient(networks.SelfSupervisedClient):
    def objective(self, first: Tensor, second: Tensor) -> Tensor:
        predictions = self.head("predictor")(torch.cat(self.project(first, second)))
        return twin_loss(predictions, torch.cat(self.project_by_target(first, second)))


class ByolMethod(networks.SelfSupervisedMethod):
    Options = networks.TargetOptions
    client_class = ByolClient

    def heads(self, size: int) -> dict[str, nn.Module]:
        return {name: networks.mlp(size, 2 * size, size) for name in ("projector", "predictor")}
