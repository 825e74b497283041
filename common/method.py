"""What a method must provide. docs/contributing/architecture.md follows one through a round."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import ClassVar

import numpy as np

from common import options
from common.agreement import Agreement, Layout
from common.arrays import Array, Arrays
from common.device_data import Split, in_blocks
from common.errors import FedsenseError
from common.models.heads import HEADS, answers
from common.models.triads import find_triads
from common.options import Overrides
from common.scoring import CONFUSION, LogitScore
from common.settings import Settings
from common.specs import ArraySpec
from common.steps import State, Step, Task
from common.store.model_file import StoredModel


def cannot_continue(strategy: str, previous: StoredModel) -> FedsenseError:
    """Return the error for an `init-model` of a kind that a method cannot use."""
    kind = f"{previous.settings.strategy} ({previous.settings.preset})"
    return FedsenseError(f"strategy={strategy} cannot start from this model of {kind}. Leave out init-model.")


class Method(ABC):
    """A way to learn, bound to one run's settings and data layout. It keeps nothing between rounds."""

    # Its own keys.
    Options: ClassVar[type[options.Options]] = options.Options
    # Values for any keys left at `auto`: under every preset, and by preset.
    defaults: ClassVar[Overrides] = {}
    presets: ClassVar[dict[str, Overrides]] = {}
    # Values that hold whatever the user asks for.
    fixed: ClassVar[Overrides] = {}
    # Whether training needs labels. If not, the outputs are clusters, scored by majority vote.
    supervised: ClassVar[bool] = True
    # Whether windows and images are turned into feature vectors first.
    needs_features: ClassVar[bool] = True
    # Whether it trains with PyTorch, and so on a GPU if there is one.
    has_network: ClassVar[bool] = False
    # The reported accuracy is the mean over this many last rounds.
    scored_rounds: ClassVar[int] = 1
    # Whether each device has a model of its own, in place of a shared one.
    is_personalised: ClassVar[bool] = False
    # Whether its whole model comes from its finishing steps' sums, so that a part can be left out afterwards,
    # and more be added.
    cross_validates: ClassVar[bool] = False
    # Whether it can have dp-unit=window.
    protects_windows: ClassVar[bool] = False
    # Values for keys left at `auto` when there is a dp-epsilon.
    with_noise: ClassVar[Overrides] = {}

    def __init__(self, settings: Settings, federation: Agreement) -> None:
        self.settings, self.federation, self.layout = settings, federation, federation.layout
        self.options = self.Options.parse(settings.model_extra or {})

    @classmethod
    def takes_features(cls, settings: Settings) -> bool:
        """Return `needs_features`, unless a key decides it."""
        return cls.needs_features

    @classmethod
    def required_with_noise(cls, settings: Settings) -> Overrides:
        """Return the values that its keys must have when there is a dp-epsilon."""
        return {}

    @classmethod
    def auto(cls, settings: Settings, layout: Layout) -> Overrides:
        """Return values for its keys that are still `auto` once the roll call has shown the layout."""
        return {}

    @classmethod
    def idle_keys(cls, settings: Settings, layout: Layout) -> Iterator[tuple[str, tuple[str, ...]]]:
        """Yield each cause that leaves some keys without effect on this method, and those keys."""
        return iter(())

    @classmethod
    def inherited(cls, previous: StoredModel) -> Overrides:
        """Return the values that its keys must have for a run to start from a model."""
        return {}

    @classmethod
    def keeps_classes(cls, settings: Settings, previous: StoredModel) -> bool:
        """Return whether a run that starts from a model keeps the classes that no device has any longer."""
        return False

    @property
    def output_count(self) -> int:
        """How many classes or clusters the model chooses from."""
        if len(self.layout.classes) < 2:
            raise FedsenseError(
                f"strategy={self.settings.strategy} needs labels of at least two classes, and the data "
                f"has {len(self.layout.classes)}. For data without labels, use strategy=feduhd."
            )
        return len(self.layout.classes)

    @property
    def finishes_without_labels(self) -> bool:
        """Whether the devices that have no labels take the finishing steps too."""
        return not self.supervised

    @cached_property
    def triads(self) -> Array:
        """The channels that are one sensor's axes, as `find_triads` gives them."""
        return find_triads(self.layout.channels, self.settings)

    @abstractmethod
    def init(self) -> State:
        """Return the state before round 1."""

    def continued(self, previous: StoredModel) -> State:
        """Return the state before round 1 of a run that starts from a model with the same layout."""
        raise cannot_continue(self.settings.strategy, previous)

    @abstractmethod
    def steps(self, server_round: int) -> list[Step]:
        """Return a round's steps, which the round's devices take in order."""

    def finishing_steps(self, *, is_last: bool) -> list[Step]:
        """Return the steps, with all devices, that complete a copy of the state to be scored and stored."""
        return []

    @abstractmethod
    def model(self, state: State) -> StoredModel:
        """Return the model of a finished state."""

    def stored(
        self, head: str, arrays: Arrays, features: str = "scaled", names: tuple[str | None, ...] = ()
    ) -> StoredModel:
        """Return a model of this run. Its outputs are the classes, or clusters with no names yet."""
        names = names or (self.layout.classes if self.supervised else (None,) * self.output_count)
        arrays = arrays | ({"triads": self.triads} if len(self.triads) else {})
        return StoredModel(self.settings, self.federation, features, head, arrays, names, self.supervised)

    def scoring(self) -> Step:
        """Return the step that scores a finished state. This one serves any head on the scaled features."""
        return _ScoreOfModel(self)

    def output_names(self, scored: State) -> tuple[str | None, ...]:
        """Return the names that the outputs of a scored state have, if they have any yet."""
        return self.layout.classes if self.supervised else ()

    def describe(self, scored: State) -> dict[str, object]:
        """Return what the summary should say of the last scored state, as JSON values."""
        return {}


class _ScoreOfModel(LogitScore):
    def __init__(self, method: Method) -> None:
        self._method, first = method, method.model(method.init())
        if first.features != "scaled" or first.head not in HEADS:
            raise FedsenseError(f"A model's head must be one of: {', '.join(HEADS)}; not '{first.head}'.")
        self._head = first.head
        spec = {
            name: ArraySpec(a.shape, "float64", -1e30, 1e30)
            for name, a in first.arrays.items()
            if name != "triads"
        }
        super().__init__(spec, len(method.layout.classes), method.output_count)

    def broadcast(self, state: State) -> Arrays:
        arrays = self._method.model(state).arrays
        return {name: arrays[name].astype(np.float64) for name in self.model}

    def logits(self, arrays: Arrays, task: Task, split: Split) -> Array:
        head = HEADS[self._head]
        return np.concatenate([head(arrays, task.federation.scaled(block)) for block in in_blocks(split.x)])

    def answer(self, arrays: Arrays, task: Task) -> tuple[dict[str, Array], float]:
        found = answers(self.logits(arrays, task, task.data.test), self._head)
        return {CONFUSION: found.outputs}, float(1 - found.confidence.mean())
