"""From a sample's features to an answer. A stored model names its head, so a changed one needs a new name."""

from collections.abc import Callable

import numpy as np

from common.arrays import Array, Arrays, unit_rows
from common.models.clusters import closest

UNKNOWN = -1
# Each sample's output or UNKNOWN, and a confidence from 0 to 1.
Answers = tuple[Array, Array]
Predictor = Callable[[Array], Answers]


def _softmax(arrays: Arrays, logits: Array) -> Answers:
    return logits.argmax(axis=1), 1 / np.exp(logits - logits.max(axis=1, keepdims=True)).sum(axis=1)


def _linear(arrays: Arrays, features: Array) -> Answers:
    return _softmax(arrays, features @ arrays["weights"].T + arrays["biases"])


def _centres(arrays: Arrays, features: Array) -> Answers:
    ids, distances = closest(features, arrays["centres"])
    return ids, 1 / (1 + np.sqrt(distances))


def _cosines(arrays: Arrays, features: Array) -> Answers:
    cosines = unit_rows(features) @ arrays["centres"].T
    return cosines.argmax(axis=1), cosines.max(axis=1).clip(0, 1)


HEADS: dict[str, Callable[[Arrays, Array], Answers]] = {
    "softmax": _softmax,
    "linear": _linear,
    "centres": _centres,
    "cosines": _cosines,
}
