"""The client that FedAvg uses as it is, and that other supervised methods extend."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from flwr.common import NDArrays
from torch import Tensor
from torch.nn import functional

from common.arrays import Array, cross_count
from common.data.device_data import UNLABELLED, count_classes
from common.nn.flat_model import FlatModel, to_array
from common.nn.pooled_head import feature_statistics
from common.nn.training import Batch, Config, TrainingClient
from common.payloads import as_scalar, from_scalar
from common.privacy import withhold_small


class SupervisedClient(TrainingClient):
    """Trains on cross-entropy over the labelled samples. `penalty` adds a method's own terms."""

    @cached_property
    def trainable(self) -> Array:
        return np.flatnonzero(self.task.data.train.y >= 0)

    @cached_property
    def class_counts(self) -> Array:
        """The device's training samples of each class."""
        return count_classes(self.task.data.train.y, self.outputs)

    @cached_property
    def logit_offsets(self) -> Tensor:
        """What local training adds to the logits: log(n_c + 0.1) with logit adjustment, else zero."""
        offsets = np.log(self.class_counts + 0.1) * self.settings.logit_adjustment
        return self.model.tensor(offsets.astype(np.float32))

    def cross_entropy(self, features: Tensor, labels: Tensor) -> Tensor:
        """Return the head's loss on the encoder's output."""
        return functional.cross_entropy(self.model.network.head(features) + self.logit_offsets, labels)

    def penalty(self, features: Tensor, batch: Batch) -> Tensor | float:
        """Return what the method adds to the cross-entropy."""
        return 0.0

    def loss(self, batch: Batch) -> Tensor:
        features = self.model.network.features(batch.x)
        return self.cross_entropy(features, batch.y) + self.penalty(features, batch)

    @cached_property
    def shareable_counts(self) -> Array:
        """`class_counts`, less the classes under `min-count`, whose statistics stay on the device."""
        return withhold_small(self.class_counts, self.settings.min_count)

    def _shareable_features(self, model: FlatModel, most: int | None) -> Iterator[tuple[Array, Array]]:
        """Yield blocks of features and labels: a seeded choice of at most `most` of each shareable class."""
        train, rng = self.task.data.train, self.task.rng("prototypes")
        chosen = np.zeros(len(train), dtype=bool)
        for label in np.flatnonzero(self.shareable_counts):
            chosen[rng.permutation(np.flatnonzero(train.y == label))[:most]] = True
        labels = train.y[chosen]
        for block in model.feature_blocks(train.x, np.flatnonzero(chosen)):
            yield to_array(block), labels[: len(block)]
            labels = labels[len(block) :]

    def prototype_features(self) -> Iterator[tuple[Array, Array]]:
        """Yield the features, under the trained model, and labels of the samples that prototypes are
        made from.
        """
        return self._shareable_features(
            self.model, max(self.settings.prototype_samples, self.settings.min_count)
        )

    def get_properties(self, config: Config) -> Config:
        """Return the pooled head's sums, under the global encoder that `config` holds."""
        model = self.build_model(from_scalar(config["arrays"])["weights"])
        blocks = self._shareable_features(model, None)
        return {"arrays": as_scalar(feature_statistics(blocks, self.outputs, model.network.feature_size))}

    def evaluate(self, parameters: NDArrays, config: Config) -> tuple[float, int, Config]:
        """Return the held-out loss, and the confusion counts."""
        test = self.task.data.test
        logits = self.build_model(parameters[0]).logits(test.x).cpu()
        total = functional.cross_entropy(
            logits, torch.tensor(test.y), ignore_index=UNLABELLED, reduction="sum"
        )
        confusion = cross_count(test.y, logits.argmax(dim=1).numpy(), (self.outputs, self.outputs))
        loss = float(total) / max(int(confusion.sum()), 1)
        return loss, len(test), {"arrays": as_scalar({"confusion": confusion})}
