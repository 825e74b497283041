"""What the methods that learn from views share: FedAvg over an encoder and its heads, then clustering."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

from torch import nn

from common.agreement import Layout
from common.nn.networks import parameter_count
from common.nn.options import SelfSupervisedOptions, TargetOptions
from common.options import Overrides
from common.settings import Settings
from common.specs import Spec
from common.steps import State, Step
from common.store.model_file import StoredModel
from fedsense.methods.networks.embedding import Clustering, Embedder, EmbeddingScore, Standardising
from fedsense.methods.networks.method import NetworkMethod


class SelfSupervisedMethod(NetworkMethod):
    Options: ClassVar[type[SelfSupervisedOptions]] = SelfSupervisedOptions
    options: SelfSupervisedOptions
    supervised = False
    # Those of the harness in which FedUHD's authors appear to have run these methods.
    defaults: ClassVar[Overrides] = {
        "partition": "balanced-dirichlet",
        "learning-rate": 0.003,
        "weight-decay": 1e-4,
        "batch-size": 16,
    }
    presets: ClassVar[dict[str, Overrides]] = {"paper": {"local-epochs": 10}}

    @classmethod
    def takes_features(cls, settings: Settings) -> bool:
        return cls.Options.parse(settings.model_extra or {}).network == "mlp"

    @classmethod
    def idle_keys(cls, settings: Settings, layout: Layout) -> Iterator[tuple[str, tuple[str, ...]]]:
        yield from super().idle_keys(settings, layout)
        kind = layout.as_seen().kind
        yield f"Data of {kind}", ("view-strength",) if kind == "vectors" else ("corruption",)

    @abstractmethod
    def heads(self, size: int) -> dict[str, nn.Module]:
        """Return the heads for an encoder's output of this size. One must be the `projector`."""

    def head(self, size: int) -> nn.Module:
        heads = self.heads(size)
        return nn.ModuleDict({"projector": heads["projector"]} | heads)

    @property
    def output_count(self) -> int:
        return self.options.cluster_count

    @cached_property
    def _embedder(self) -> Embedder:
        return Embedder(self)

    @cached_property
    def _target_count(self) -> int:
        if not isinstance(self.options, TargetOptions):
            return 0
        return self._embedder.encoder_count + parameter_count(self.heads(self.feature_size)["projector"])

    def sent(self) -> Spec:
        target = replace(self.weights_spec, shape=(self._target_count,))
        return super().sent() | ({"target": target} if self._target_count else {})

    def returned(self, count: int) -> Spec:
        change = replace(self.change_spec(count, "target"), shape=(self._target_count,))
        return super().returned(count) | ({"target-change": change} if self._target_count else {})

    def init(self) -> State:
        state = super().init()
        return state | ({"target": state["weights"][: self._target_count]} if self._target_count else {})

    def finishing_steps(self, *, is_last: bool) -> list[Step]:
        return [Standardising(self._embedder), Clustering(self._embedder)]

    def scoring(self) -> Step:
        return EmbeddingScore(self._embedder)

    def model(self, state: State) -> StoredModel:
        arrays = {"weights": self._embedder.weights(state), "centres": state["centres"]}
        return self.stored("cosines", arrays, self.stored_features)
