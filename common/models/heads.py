"""From a sample's features to an answer. A stored model names its head, so a changed one needs a new name."""

from collections.abc import Callable
from typing import NamedTuple

from common.arrays import Array, Arrays
from common.models.xp import lengths, like, namespace

UNKNOWN = -1
COSINE_SHARPNESS = 20  # turns cosines into logits


class Answers(NamedTuple):
    """Each sample's output or UNKNOWN, a confidence from 0 to 1, and a probability for each output."""

    outputs: Array
    confidence: Array
    probabilities: Array


def softmax(logits: Array) -> Array:
    """Turn each row into probabilities."""
    xp = namespace(logits)
    odds = xp.exp(logits - xp.max(logits, axis=1, keepdims=True))
    result: Array = odds / xp.sum(odds, axis=1, keepdims=True)
    return result


def _linear(prefix: str) -> Callable[[Arrays, Array], Array]:
    return lambda arrays, x: x @ like(x, arrays[f"{prefix}weights"].T) + like(x, arrays[f"{prefix}biases"])


def _centres(arrays: Arrays, features: Array) -> Array:
    centres = like(features, arrays["centres"])
    nearness: Array = 2 * features @ centres.T - lengths(centres).T ** 2 - lengths(features) ** 2
    return nearness


def _cosines(arrays: Arrays, features: Array) -> Array:
    directions = features / (lengths(features) + 1e-30)
    return COSINE_SHARPNESS * directions @ like(features, arrays["centres"].T)


# Each gives (samples, outputs) logits.
HEADS: dict[str, Callable[[Arrays, Array], Array]] = {
    "softmax": lambda _, logits: logits,
    "linear": _linear(""),
    "ridge": _linear("head-"),
    "centres": _centres,
    "cosines": _cosines,
}


def answers(logits: Array, head: str = "softmax") -> Answers:
    """Return the best outputs. A cluster's confidence is its nearness, and a class's its probability."""
    xp, probabilities = namespace(logits), softmax(logits)
    confidence = xp.max(probabilities, axis=1)
    if head == "centres":
        confidence = 1 / (1 + xp.sqrt(xp.abs(xp.max(logits, axis=1))))
    elif head == "cosines":
        confidence = xp.clip(xp.max(logits, axis=1) / COSINE_SHARPNESS, 0, 1)
    return Answers(xp.argmax(logits, axis=1), confidence, probabilities)


def or_unknown(found: Answers, is_unknown: Array) -> Answers:
    """Return answers with UNKNOWN for the marked samples."""
    xp = namespace(is_unknown)
    return found._replace(outputs=xp.where(is_unknown, xp.full_like(found.outputs, UNKNOWN), found.outputs))
