"""The local training loop that every method with a network shares."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np
import torch
from flwr.client import NumPyClient
from flwr.common import NDArrays, Scalar
from torch import Tensor

from common.arrays import Array, blocks
from common.method import Task
from common.nn.augment import augment
from common.nn.flat_model import FlatModel, choose_accelerator
from common.nn.networks import build_network

Config = dict[str, Scalar]
Loss = Tensor | float


@dataclass(frozen=True)
class Batch:
    """Raw samples and their labels, on the model's device."""

    x: Tensor
    y: Tensor


class TrainingClient(NumPyClient):
    """SGD with momentum on the device's samples. A method overrides the hooks that it needs:

    `begin` once a round, `loss` or `compute_gradient` once a batch, and `upload` at the end.
    """

    model: FlatModel
    global_weights: Tensor
    steps: int

    def __init__(self, task: Task, outputs: int) -> None:
        self.task = task
        self.settings = task.settings
        self.outputs = outputs

    @cached_property
    def trainable(self) -> Array:
        """The indices of the samples to train on."""
        return np.arange(len(self.task.data.train))

    def build_model(self, weights: Array) -> FlatModel:
        """Return the run's network with the given weights."""
        network = build_network(self.settings, self.task.federation, self.outputs)
        return FlatModel(network, weights, choose_accelerator(self.settings))

    def begin(self, *extras: Array) -> None:
        """Prepare the round, given the global arrays that follow the weights."""

    def loss(self, batch: Batch) -> Tensor:
        """Return the objective on a batch."""
        raise NotImplementedError

    def compute_gradient(self, batch: Batch) -> Loss:
        """Set `model.gradient` to the direction of this step, and return the loss."""
        loss = self.loss(batch)
        self.model.backward(loss)
        return loss.detach()

    def upload(self) -> NDArrays:
        """Return the arrays to send, in the order of the method's `upload_spec`."""
        return [self.model.export()]

    def fit(self, parameters: NDArrays, config: Config) -> tuple[NDArrays, int, Config]:
        weights, *extras = parameters
        self.model = self.build_model(weights)
        self.global_weights = self.model.weights.clone()
        self.begin(*extras)
        velocity = torch.zeros_like(self.model.weights)
        losses = []
        for batch in self._batches():
            losses.append(self.compute_gradient(batch))
            self._step(velocity)
        self.steps = len(losses)
        return self.upload(), len(self.trainable), {"loss": fmean(map(float, losses))}

    def _batches(self) -> Iterator[Batch]:
        train, settings = self.task.data.train, self.settings
        order_rng, augment_rng = self.task.rng("order"), self.task.rng("augment")
        for _ in range(settings.local_epochs):
            order = order_rng.permutation(self.trainable)
            for block in blocks(len(order), settings.batch_size):
                x = train.x[order[block]]
                if settings.augment:
                    x = augment(x, self.task.federation, settings.augment, augment_rng)
                yield Batch(self.model.tensor(x), self.model.tensor(train.y[order[block]]))

    def _step(self, velocity: Tensor) -> None:
        # torch.optim would do the same, but costs every new device process seconds to import.
        settings, weights, gradient = self.settings, self.model.weights, self.model.gradient
        if settings.clip_norm:
            gradient.mul_((settings.clip_norm / gradient.norm()).clamp(max=1))
        if settings.weight_decay:
            gradient.add_(weights, alpha=settings.weight_decay)
        torch.add(gradient, velocity, alpha=settings.momentum, out=velocity)
        weights.sub_(velocity, alpha=settings.learning_rate)
