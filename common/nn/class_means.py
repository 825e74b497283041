"""The mean feature of each class, from which prototypes are made."""

from collections.abc import Iterable

import numpy as np

from common.arrays import Array


def class_means(blocks: Iterable[tuple[Array, Array]], classes: int, size: int) -> Array:
    """Return each class's mean feature from (features, labels) blocks; zeros for a missing class."""
    counts, sums = np.zeros(classes, dtype=np.int64), np.zeros((classes, size))
    for features, labels in blocks:
        members = labels == np.arange(classes)[:, None]
        counts += members.sum(axis=1)
        sums += members.astype(features.dtype) @ features
    return np.asarray(sums / np.maximum(counts, 1)[:, None], dtype=np.float32)
