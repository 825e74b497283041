"""The spectral contrastive loss (HaoChen et al., 2021): twins align, and other pairs become orthogonal."""

from torch import Tensor, nn
from torch.nn import functional

from fedsense.extend import networks

OUTPUTS = 128


def spectral_loss(first: Tensor, second: Tensor) -> Tensor:
    """Return -2 mean cos(u1_i, u2_i) + the mean over i != j of cos(u1_i, u2_j)^2."""
    cosines = functional.normalize(first) @ functional.normalize(second).T
    twins, others = cosines.diagonal(), max(len(first) * (len(first) - 1), 1)
    return -2 * twins.mean() + (cosines.square().sum() - twins.square().sum()) / others


class SpecLossClient(networks.SelfSupervisedClient):
    def objective(self, first: Tensor, second: Tensor) -> Tensor:
        return spectral_loss(
            *(self.head("map")(functional.normalize(z)) for z in self.project(first, second))
        )


class SpecLossMethod(networks.SelfSupervisedMethod):
    client_class = SpecLossClient

    def heads(self, size: int) -> dict[str, nn.Module]:
        return {
            "projector": networks.mlp(size, size, size, ends_normalised=True),
            "map": nn.Linear(size, OUTPUTS),
        }
