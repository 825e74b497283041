"""What a model is made of. A stage is data and one pure function, for NumPy arrays and for tensors alike.

Each reads some named values and adds others: `samples`, then `seen`, `features`, `logits`, `is_unknown`
and `doubt`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from common.agreement import Agreement, Layout
from common.arrays import Array, Arrays
from common.models.heads import COSINE_SHARPNESS, HEADS, answers, or_unknown, softmax
from common.models.linear import NEVER
from common.models.xp import lengths, like, namespace, wide
from common.settings import Settings
from fedsense.data.extractors import Extractor, extractor_for
from fedsense.data.orientation import upright
from fedsense.methods.heads import fixed_features, sphere
from fedsense.methods.heads.familiarity import Familiarity
from fedsense.methods.heads.ridge import GAIN, HEAD, REST
from fedsense.methods.heads.strangeness import MARGIN, USUAL, Strangeness
from feduhd_app import novelty
from feduhd_app.encoder import Encoder

UNKNOWN_FLATTENING = 1e-4  # of an unknown sample's logits: nearly even probabilities, in the same order
# The log-odds of unknown, for each unit of strangeness and of the rest's lead over the classes.
STRANGENESS_SHARPNESS, REST_SHARPNESS = 3, 0.625
# Log-odds. A single window has no neighbours to go by, and is given the benefit of the doubt.
STRANGE_FROM, UNKNOWN_ALONE_FROM = -1.3, 2
USUAL_MISFIT = 0.3  # the squared distance of a new wearer's outputs from the nearest one-hot target


class Judgement(NamedTuple):
    """A model's `Answers`, the chance that each sample is none of what it was taught, and whether it lies
    further from the training data than a new wearer's mostly do.
    """

    outputs: Array
    confidence: Array
    probabilities: Array
    doubt: Array
    is_strange: Array


@dataclass(frozen=True, eq=False)
class Stage(ABC):
    @abstractmethod
    def __call__(self, values: Arrays) -> Arrays:
        """Return the values that this stage adds or replaces."""

    def __getstate__(self) -> dict[str, Any]:
        """What a stage builds from its data, it builds again in the next process."""
        return {each.name: getattr(self, each.name) for each in fields(self)}


def walk(stages: Iterable[Stage], samples: Array) -> Arrays:
    """Return all that some stages make of raw samples."""
    values = {"samples": samples, "seen": samples}
    for stage in stages:
        values |= stage(values)
    return values


def answers_of(stages: Iterable[Stage], samples: Array) -> Judgement:
    """Walk a whole model."""
    values = walk(stages, samples)
    return Judgement(*(values[name] for name in Judgement._fields))


def _beside(values: Arrays, features: Array) -> Arrays:
    earlier = values.get("features")
    return {
        "features": features if earlier is None else namespace(features).concat([earlier, features], axis=1)
    }


@dataclass(frozen=True, eq=False)
class Turn(Stage):
    """Turns each window into its own frame, for `orientation=any`."""

    triads: Array
    channels: tuple[str, ...]

    def __call__(self, values: Arrays) -> Arrays:
        return {"seen": upright(values["seen"], self.triads, self.channels)}


@dataclass(frozen=True, eq=False)
class Extract(Stage):
    """Describes each window or image by a vector, which is all that a clustering method has seen of it."""

    layout: Layout
    settings: Settings

    @cached_property
    def _extract(self) -> Extractor:
        return extractor_for(self.layout, self.settings)

    def __call__(self, values: Arrays) -> Arrays:
        return {"seen": self._extract(values["seen"])}


@dataclass(frozen=True, eq=False)
class Scale(Stage):
    """Takes the scaled vectors as the features."""

    federation: Agreement

    def __call__(self, values: Arrays) -> Arrays:
        return {"features": self.federation.scaled(values["seen"])}


@dataclass(frozen=True, eq=False)
class FixedFeatureStage(Stage):
    """Adds the features that need no training."""

    federation: Agreement
    triads: Array

    def __call__(self, values: Arrays) -> Arrays:
        return _beside(values, fixed_features.fixed_features(values["seen"], self.federation, self.triads))


@dataclass(frozen=True, eq=False)
class NetworkStage(Stage):
    """Adds a network's features or, `with_head`, its output. With `is_own`, only its method can build it."""

    settings: Settings
    federation: Agreement
    weights: Array
    is_own: bool
    with_head: bool

    @cached_property
    def _apply(self) -> Callable[[Any], Any]:
        from fedsense.model.frozen_network import frozen_network

        network = frozen_network(self.settings, self.federation, self.weights, is_own=self.is_own)
        return network if self.with_head else network.features

    def __call__(self, values: Arrays) -> Arrays:
        import torch

        seen = values["seen"]
        is_numpy = isinstance(seen, np.ndarray)
        return _beside(values, self._apply(torch.tensor(seen)).numpy() if is_numpy else self._apply(seen))


@dataclass(frozen=True, eq=False)
class Sphere(Stage):
    """Brings the features to unit length, as training with noise did."""

    arrays: Arrays

    def __call__(self, values: Arrays) -> Arrays:
        return {"features": sphere.on_sphere(values["features"], self.arrays)}


@dataclass(frozen=True, eq=False)
class HypervectorStage(Stage):
    """Encodes the vectors as signs."""

    federation: Agreement
    anchor: float | None
    arrays: Arrays

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.arrays["projection"], self.federation, self.anchor, self.arrays)

    def __call__(self, values: Arrays) -> Arrays:
        return {"features": 2 * wide(self.encoder.bits(values["seen"])) - 1}


@dataclass(frozen=True, eq=False)
class HeadStage(Stage):
    """Gives the logits, by one of `HEADS`."""

    kind: str
    arrays: Arrays

    def __call__(self, values: Arrays) -> Arrays:
        return {"logits": HEADS[self.kind](self.arrays, values["features"])}


@dataclass(frozen=True, eq=False)
class NearestCluster(Stage):
    """Gives the logits of hypervectors. `clusters` has a column for each."""

    clusters: Array
    norms: Array

    def __call__(self, values: Arrays) -> Arrays:
        signs, norms = values["features"], self.norms
        # The products are exact, and dividing last keeps ties as they fall in training.
        projections = signs @ like(signs, self.clusters) / like(signs, np.where(norms > 0, norms, 1))
        cosines = projections / len(self.clusters) ** 0.5 - like(signs, 1e3 * (norms == 0))
        return {"cosines": cosines, "logits": COSINE_SHARPNESS * cosines}


@dataclass(frozen=True, eq=False)
class DoubtOfFeatures(Stage):
    """Doubts the samples that are far from the training data, or that a ridge head takes for the rest."""

    arrays: Arrays

    @cached_property
    def _strangeness(self) -> Strangeness:
        return Strangeness(self.arrays)

    def __call__(self, values: Arrays) -> Arrays:
        features, logits, xp = values["features"], values["logits"], namespace(values["logits"])
        limits = xp.sum(softmax(logits) * like(logits, self.arrays[USUAL] + MARGIN), axis=1)
        strange = STRANGENESS_SHARPNESS * (self._strangeness.of(features) - limits)
        # A new wearer can be far out and still plainly in one class.
        fit = logits / GAIN
        misfit = (
            xp.sum(fit * fit * like(fit, self.arrays[f"{HEAD}biases"] > NEVER / 2), axis=1)
            - 2 * xp.max(fit, axis=1)
            + 1
        )
        tempered = strange + STRANGENESS_SHARPNESS / 2 * xp.log(
            xp.clip((misfit + 0.01) / USUAL_MISFIT, 0.01, 1.0)
        )
        weights, bias = self.arrays[f"{REST}weights"][0], self.arrays[f"{REST}biases"]
        rest = xp.sum(features * like(features, weights), axis=1) + like(features, bias)
        lead = REST_SHARPNESS * (rest - xp.max(logits, axis=1))
        doubt = (1 + xp.tanh(xp.maximum(tempered, lead) / 2)) / 2
        is_unknown = xp.maximum(tempered - UNKNOWN_ALONE_FROM, lead) > 0
        return {"doubt": wide(doubt), "is_unknown": is_unknown, "is_strange": strange > STRANGE_FROM}


@dataclass(frozen=True, eq=False)
class Calibrate(Stage):
    temperature: float

    def __call__(self, values: Arrays) -> Arrays:
        return {"logits": wide(values["logits"]) / self.temperature}


@dataclass(frozen=True, eq=False)
class DoubtOfClasses(Stage):
    """Marks the samples that are beyond the bounds of a signal."""

    familiarity: Familiarity

    def __call__(self, values: Arrays) -> Arrays:
        is_unknown = self.familiarity.is_unknown(values["seen"])
        doubt = wide(is_unknown)
        marks = {name: is_unknown | values.get(name, is_unknown) for name in ("is_unknown", "is_strange")}
        return {"doubt": namespace(doubt).maximum(doubt, values.get("doubt", doubt)), **marks}


@dataclass(frozen=True, eq=False)
class Flatten(Stage):
    """Takes the confidence out of the unknown samples' logits."""

    def __call__(self, values: Arrays) -> Arrays:
        logits = values["logits"]
        xp = namespace(logits)
        spread = xp.max(logits, axis=1, keepdims=True) - xp.min(logits, axis=1, keepdims=True)
        flattened = logits * UNKNOWN_FLATTENING / (spread + 1)
        return {"logits": xp.where(values["is_unknown"][:, None], flattened, logits)}


@dataclass(frozen=True, eq=False)
class DoubtOfClusters(Stage):
    """Marks the samples that are far from every cluster, or from the training data's mean."""

    federation: Agreement
    limits: Array

    def __call__(self, values: Arrays) -> Arrays:
        best, radii = (
            namespace(values["cosines"]).max(values["cosines"], axis=1),
            self.federation.scaled(values["seen"]),
        )
        return {"is_unknown": novelty.is_unknown(best, lengths(radii)[:, 0], self.limits)}


@dataclass(frozen=True, eq=False)
class Answer(Stage):
    """The last stage. `head` says what a confidence is."""

    head: str

    def __call__(self, values: Arrays) -> Arrays:
        found = answers(values["logits"], self.head)
        is_unknown = values.get("is_unknown", found.outputs < 0)
        return or_unknown(found, is_unknown)._asdict() | {
            "doubt": values.get("doubt", wide(is_unknown)),
            "is_strange": values.get("is_strange", is_unknown),
        }
