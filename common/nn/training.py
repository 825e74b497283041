"""The local training loop that every method with a network shares."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np
from torch import Tensor

from common.arrays import Array, Arrays, blocks
from common.client import NamedClient
from common.nn.augment import augment
from common.nn.flat_model import FlatModel, to_array
from common.nn.optimiser import Optimiser
from common.nn.options import NetworkOptions
from common.steps import Task, Upload

Loss = Tensor | float


@dataclass(frozen=True)
class Batch:
    """Raw samples and their labels, on the model's device."""

    x: Tensor
    y: Tensor


class TrainingClient(NamedClient):
    """Trains on the device's samples. A method overrides the hooks that it needs:

    `begin` once a round, `loss` or `compute_gradient` once a batch, and `upload` at the end.
    """

    options: NetworkOptions
    model: FlatModel
    global_weights: Tensor
    steps: int

    def __init__(
        self, options: NetworkOptions, build_model: Callable[[Array], FlatModel], task: Task
    ) -> None:
        super().__init__(task)
        self.options, self.build_model = options, build_model

    @cached_property
    def trainable(self) -> Array:
        """The indices of the samples to train on."""
        return np.arange(len(self.task.data.train))

    def begin(self, arrays: Arrays) -> None:
        """Prepare the round, given all that the server sent."""

    def loss(self, batch: Batch) -> Tensor:
        """Return the objective on a batch."""
        raise NotImplementedError

    def compute_gradient(self, batch: Batch) -> Loss:
        """Set `model.gradient` to the direction of this step, and return the loss."""
        loss = self.loss(batch)
        self.model.backward(loss)
        return loss.detach()

    @property
    def change(self) -> Array:
        """What training has added to the global weights."""
        return to_array(self.model.weights - self.global_weights)

    def upload(self) -> Arrays:
        """Return the arrays to send."""
        return {"change": len(self.trainable) * self.change}

    def train(self, arrays: Arrays) -> Upload:
        self.model = self.build_model(arrays["weights"])
        self.global_weights = self.model.weights.clone()
        self.begin(arrays)
        optimiser, losses = Optimiser(self.model, self.options), []
        for batch in self._batches():
            losses.append(self.compute_gradient(batch))
            optimiser.step()
        self.steps = len(losses)
        return Upload(self.upload(), len(self.trainable), {"loss": fmean(map(float, losses))})

    def _batches(self) -> Iterator[Batch]:
        train, options = self.task.data.train, self.options
        order_rng, augment_rng = self.task.rng("order"), self.task.rng("augment")
        for _ in range(options.local_epochs):
            order = order_rng.permutation(self.trainable)
            for block in blocks(len(order), options.batch_size):
                x = train.x[order[block]]
                if options.augment:
                    x = augment(x, self.task.federation, options.augment, augment_rng)
                yield Batch(self.model.tensor(x), self.model.tensor(train.y[order[block]]))
