"""The trainer of the methods that learn from two views of each sample."""

from functools import cached_property
from itertools import pairwise

import torch
from torch import Tensor, nn

from common.arrays import Arrays
from common.nn.flat_model import FlatModel, to_array
from common.nn.options import SelfSupervisedOptions, TargetOptions
from common.nn.training import Batch, TrainingClient
from fedsense.methods.networks.views import Views


def mlp(*sizes: int, ends_normalised: bool = False) -> nn.Sequential:
    """Return dense layers with batch normalisation, which keeps no statistics, and ReLU between them."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(sizes[:-1]):
        normalisation = nn.BatchNorm1d(outputs, track_running_stats=False)
        layers += [nn.Linear(inputs, outputs, bias=False), normalisation, nn.ReLU()]
    last = [nn.BatchNorm1d(sizes[-1], affine=False, track_running_stats=False)] * ends_normalised
    return nn.Sequential(*layers, nn.Linear(sizes[-2], sizes[-1], bias=not ends_normalised), *last)


def _projections(model: FlatModel, views: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    # As one batch, so that even a single sample has batch statistics.
    projector = model.network.head.get_submodule("projector")
    projections: Tensor = projector(model.network.features(torch.cat(views)))
    return projections.chunk(len(views))


class SelfSupervisedClient(TrainingClient):
    """A method writes `objective`. With `TargetOptions`, a target network follows the one that is trained."""

    options: SelfSupervisedOptions

    def objective(self, first: Tensor, second: Tensor) -> Tensor:
        """Return the loss on two views of a batch."""
        raise NotImplementedError

    def head(self, name: str) -> nn.Module:
        """Return one of the method's heads."""
        return self.model.network.head.get_submodule(name)

    def project(self, *views: Tensor) -> tuple[Tensor, ...]:
        """Return each view through the encoder and the projector."""
        return _projections(self.model, views)

    @torch.no_grad()
    def project_by_target(self, *views: Tensor) -> tuple[Tensor, ...]:
        """Do so with the target network, and no gradient."""
        return _projections(self._target, views)

    @cached_property
    def _views(self) -> Views:
        return Views(self.task, self.options)

    def begin(self, arrays: Arrays) -> None:
        if isinstance(self.options, TargetOptions):
            self._target, self._sent_target = self.build_model(arrays["weights"]), arrays["target"]
            # The target has no heads beyond the projector.
            self._followed = self._target.weights[: len(self._sent_target)]
            self._followed.copy_(self.model.tensor(self._sent_target))

    def loss(self, batch: Batch) -> Tensor:
        if isinstance(self.options, TargetOptions):
            self._followed.lerp_(self.model.weights[: len(self._followed)], 1 - self.options.target_decay)
        return self.objective(self._views(batch.x), self._views(batch.x))

    def upload(self) -> Arrays:
        if not isinstance(self.options, TargetOptions):
            return super().upload()
        change = to_array(self._followed) - self._sent_target
        return super().upload() | {"target-change": len(self.trainable) * change}
