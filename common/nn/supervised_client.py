"""The client that FedAvg uses as it is, and that other supervised methods extend."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from flwr.common import NDArrays
from torch import Tensor
from torch.nn import functional

from common.arrays import Array
from common.client import Config, named
from common.device_data import count_classes, labelled_blocks
from common.min_count import withhold_small
from common.models.linear import class_means
from common.nn.flat_model import FlatModel, to_array
from common.nn.options import SupervisedOptions
from common.nn.training import Batch, TrainingClient
from common.steps import Task


def shareable_counts(task: Task) -> Array:
    """Return the device's samples of each class; 0 for a class under `min-count`."""
    counts = count_classes(task.data.train.y, len(task.federation.layout.classes))
    return withhold_small(counts, task.settings.min_count)


def shareable_features(
    model: FlatModel, task: Task, most: int | None = None
) -> Iterator[tuple[Array, Array]]:
    """Return blocks of features and labels: a seeded choice of about `most` of each shareable class."""
    train, rng = task.data.train, task.rng("prototypes")
    most = most and max(most, task.settings.min_count)
    chosen = np.zeros(len(train), dtype=bool)
    for label in np.flatnonzero(shareable_counts(task)):
        chosen[rng.permutation(np.flatnonzero(train.y == label))[:most]] = True
    return labelled_blocks(
        map(to_array, model.feature_blocks(train.x, np.flatnonzero(chosen))), train.y[chosen]
    )


class SupervisedClient(TrainingClient):
    """Trains on cross-entropy over the labelled samples. `penalty` adds a method's own terms."""

    options: SupervisedOptions

    def evaluate(self, parameters: NDArrays, config: Config) -> tuple[float, int, Config]:
        """Return the cross-entropy and the accuracy on the labelled held-out samples."""
        test = self.task.data.test
        if not (is_labelled := test.y >= 0).any():
            return 0.0, 0, {}
        model = self.build_model(named(parameters, config)["weights"])
        model.network.eval()
        logits, labels = model.logits(test.x[is_labelled]), model.tensor(test.y[is_labelled])
        accuracy = float((logits.argmax(dim=1) == labels).float().mean())
        return float(functional.cross_entropy(logits, labels)), len(labels), {"accuracy": accuracy}

    @cached_property
    def trainable(self) -> Array:
        return np.flatnonzero(self.task.data.train.y >= 0)

    @cached_property
    def class_counts(self) -> Array:
        """The device's training samples of each class."""
        return count_classes(self.task.data.train.y, len(self.task.federation.layout.classes))

    @cached_property
    def logit_offsets(self) -> Tensor:
        """What local training adds to the logits: log(n_c + 0.1) with logit adjustment, else zero."""
        offsets = np.log(self.class_counts + 0.1) * self.options.logit_adjustment
        return self.model.tensor(offsets.astype(np.float32))

    def class_means(self, most: int) -> tuple[Array, Array]:
        """Return each class's mean features over at most `most` samples, and its count; 0 if withheld."""
        blocks, counts = shareable_features(self.model, self.task, most), shareable_counts(self.task)
        return class_means(blocks, len(counts), self.model.network.feature_size), counts

    def cross_entropy(self, features: Tensor, labels: Tensor) -> Tensor:
        """Return the head's loss on the encoder's output."""
        return functional.cross_entropy(self.model.network.head(features) + self.logit_offsets, labels)

    def penalty(self, features: Tensor, batch: Batch) -> Tensor | float:
        """Return what the method adds to the cross-entropy."""
        return 0.0

    def loss(self, batch: Batch) -> Tensor:
        features = self.model.network.features(batch.x)
        return self.cross_entropy(features, batch.y) + self.penalty(features, batch)
