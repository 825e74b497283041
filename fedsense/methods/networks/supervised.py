"""What the classifiers with a network share: their protocol, the pooled head and their score."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from common.agreement import Layout
from common.arrays import Array, Arrays
from common.device_data import Split, class_numbers
from common.models.linear import class_sums, solve_head
from common.nn.flat_model import to_array
from common.nn.options import SupervisedOptions
from common.nn.supervised_client import SupervisedClient, shareable_features
from common.nn.training import TrainingClient
from common.options import Overrides
from common.scoring import LogitScore
from common.settings import Settings
from common.specs import ArraySpec, CountSpec, Spec
from common.steps import State, Step, Task, Total, Upload
from common.store.model_file import StoredModel
from fedsense.methods.heads import fixed_features
from fedsense.methods.heads.earlier import kept_classes, with_kept_classes
from fedsense.methods.heads.ridge import HEAD
from fedsense.methods.heads.ridge_head import FixedFeatures, RidgeScore
from fedsense.methods.heads.unlabelled import head_steps
from fedsense.methods.networks.method import NetworkMethod


class SupervisedMethod(NetworkMethod):
    """A classifier, scored as in FedREPA's paper: the mean of the last five evaluations. Alone, FedAvg."""

    Options: ClassVar[type[SupervisedOptions]] = SupervisedOptions
    options: SupervisedOptions
    scored_rounds = 5
    # `best` gives every classifier the same help, so that comparisons under one preset stay fair.
    presets: ClassVar[dict[str, Overrides]] = {
        "best": {"pooled-head": True, "fixed-features": True, "head-shrinkage": 0.003}
    }
    client_class: ClassVar[type[TrainingClient]] = SupervisedClient
    with_noise: ClassVar[Overrides] = {"pooled-head": False}

    @classmethod
    def required_with_noise(cls, settings: Settings) -> Overrides:
        return cls.with_noise  # noise would swamp that head's second moments

    @classmethod
    def idle_keys(cls, settings: Settings, layout: Layout) -> Iterator[tuple[str, tuple[str, ...]]]:
        yield from super().idle_keys(settings, layout)
        options = SupervisedOptions.parse(settings.flat())
        if not options.pooled_head:
            yield "pooled-head=false", ("fixed-features", "head-shrinkage", "self-labelling")
        elif layout.kind == "images":
            yield "Data of images", ("fixed-features", "self-labelling")
        elif options.fixed_features:
            yield "fixed-features=true", ("head-shrinkage",)
        else:
            yield "fixed-features=false", ("self-labelling",)

    @classmethod
    def inherited(cls, previous: StoredModel) -> Overrides:
        return {"network": previous.settings.flat()["network"]} if "network" in previous.features else {}

    @classmethod
    def keeps_classes(cls, settings: Settings, previous: StoredModel) -> bool:
        """A class lives on in a head of the same kind. Only a run's folder has a pooled head's sums."""
        options = SupervisedOptions.parse(settings.flat())
        if not options.pooled_head:
            return previous.head == "ridge" or not previous.settings.flat().get("pooled-head")
        if options.fixed_features and previous.federation.layout.kind != "images":
            return previous.head == "ridge"
        return previous.head != "ridge" and f"{HEAD}sums" in previous.arrays

    @property
    def _has_ridge_head(self) -> bool:
        return self.options.pooled_head and self.options.fixed_features and self.layout.kind != "images"

    @property
    def finishes_without_labels(self) -> bool:
        return self._has_ridge_head

    def continued(self, previous: StoredModel) -> State:
        """Begin with the earlier encoder, and what the earlier head knew of each class."""
        is_plain = self.stored_features == previous.features.partition("+")[0] == "network"
        is_own = "network" in previous.features and previous.settings.strategy == self.settings.strategy
        if not (is_plain or is_own) or not previous.is_classifier:
            return super().continued(previous)
        state, size, outputs = self.init(), self.feature_size, self.output_count
        encoder = len(state["weights"]) - outputs * (size + 1)
        fresh, old = state["weights"][encoder:], previous.arrays["weights"][encoder:]
        known = len(old) // (size + 1)  # adapting adds classes, but not to the network
        rows = class_numbers(previous.federation.layout.classes[:known], self.layout.classes)
        weights, biases = fresh[:-outputs].reshape(outputs, size), fresh[-outputs:]
        # A head that was solved in place of the trained one is far too sharp to train on from.
        if previous.head == "ridge" or not previous.settings.flat()["pooled-head"]:
            weights[rows[rows >= 0]] = old[:-known].reshape(known, size)[rows >= 0]
            biases[rows[rows >= 0]] = old[-known:][rows >= 0]
        if self.options.pooled_head and self.keeps_classes(self.settings, previous):
            unchanged = FixedFeatures(self).size if self._has_ridge_head else size
            state |= kept_classes(previous, self.layout.classes, unchanged)
        return state | {
            "weights": np.concatenate([previous.arrays["weights"][:encoder], weights.ravel(), biases])
        }

    def finishing_steps(self, *, is_last: bool) -> list[Step]:
        if self._has_ridge_head:
            return head_steps(BesideNetwork(self), self.options.self_labelling)
        return [PooledHead(self)] if self.options.pooled_head else []

    def scoring(self) -> Step:
        if self._has_ridge_head:
            return RidgeScore(BesideNetwork(self))
        return NetworkScore(self, {"weights": self.weights_spec})

    def model(self, state: State) -> StoredModel:
        arrays = {name: a for name, a in state.items() if name == "weights" or name.startswith(HEAD)}
        if self._has_ridge_head:
            return self.stored("ridge", arrays, f"{self.stored_features}+{fixed_features.NAME}")
        return self.stored("softmax", arrays, self.stored_features)


class BesideNetwork(FixedFeatures):
    """The encoder's output, and then the fixed features."""

    def __init__(self, method: SupervisedMethod) -> None:
        super().__init__(method)
        self._method, self.sent = method, {"weights": method.weights_spec}
        self.size += method.feature_size

    def blocks(self, arrays: Arrays, task: Task, split: Split) -> Iterator[Array]:
        model, start = self._method.build_model(arrays["weights"]), 0
        for fixed in super().blocks(arrays, task, split):
            rows = slice(start, start := start + len(fixed))
            yield np.hstack([np.vstack([*map(to_array, model.feature_blocks(split.x, rows))]), fixed])


class PooledHead(Step):
    """Puts shrinkage LDA on the encoder's summed output in place of the trained head."""

    sends = "For each activity, the number of samples and totals of the network's view of them"
    title = "Solving the head"

    def __init__(self, method: SupervisedMethod) -> None:
        self._method, self._shape = method, (method.output_count, method.feature_size)

    def down(self) -> Spec:
        return {"weights": self._method.weights_spec}

    def up(self, count: int) -> Spec:
        classes, size = self._shape
        return {
            "counts": CountSpec((classes,), high=count),
            "sums": ArraySpec(self._shape, "float64", -1e15, 1e15),
            "moments": ArraySpec((size * (size + 1) // 2,), "float64", -1e24, 1e24, 2**-48),
        }

    def local(self, arrays: Arrays, task: Task) -> Upload:
        blocks = shareable_features(self._method.build_model(arrays["weights"]), task)
        return Upload(class_sums(blocks, *self._shape, with_moments=True), len(task.data.train))

    def update(self, state: State, total: Total) -> State:
        if not total.arrays["counts"].any():
            return state
        sums = with_kept_classes(total.arrays, state)
        head = np.append(*solve_head(**sums, shrinkage=self._method.options.head_shrinkage))
        weights = np.append(state["weights"][: -len(head)], head).astype(np.float32)
        return state | {"weights": weights} | {HEAD + name: array for name, array in sums.items()}


class NetworkScore(LogitScore):
    def __init__(self, method: SupervisedMethod, model: Spec) -> None:
        super().__init__(model, method.output_count, method.output_count)
        self.method = method

    def logits(self, arrays: Arrays, task: Task, split: Split) -> Array:
        return to_array(self.method.build_model(arrays["weights"]).logits(split.x))
