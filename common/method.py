"""What a method must provide. docs/architecture.md follows one through a round."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from common import options
from common.arrays import Array, Arrays
from common.data.device_data import in_blocks
from common.errors import FedsenseError
from common.federation import Federation, Layout
from common.models.heads import HEADS
from common.options import Overrides
from common.scoring import CONFUSION, Score
from common.settings import Settings
from common.specs import ArraySpec
from common.steps import State, Step, Task
from common.store.model_file import StoredModel


class Method(ABC):
    """A way to learn, bound to one run's settings and data layout. It keeps nothing between rounds."""

    # Its own keys.
    Options: ClassVar[type[options.Options]] = options.Options
    # Values for any keys left at `auto`, by preset.
    presets: ClassVar[dict[str, Overrides]] = {}
    # Values that hold whatever the user asks for.
    fixed: ClassVar[Overrides] = {}
    # Whether training needs labels. If not, the outputs are clusters, scored by majority vote.
    supervised: ClassVar[bool] = True
    # Whether windows and images are turned into feature vectors first.
    needs_features: ClassVar[bool] = True
    # The reported accuracy is the mean over this many last rounds.
    scored_rounds: ClassVar[int] = 1

    def __init__(self, settings: Settings, federation: Federation) -> None:
        self.settings, self.federation, self.layout = settings, federation, federation.layout
        self.options = self.Options.parse(settings.model_extra or {})

    @classmethod
    def auto(cls, settings: Settings, layout: Layout) -> Overrides:
        """Return values for its keys that are still `auto` once the roll call has shown the layout."""
        return {}

    @property
    def output_count(self) -> int:
        """How many classes or clusters the model chooses from."""
        if len(self.layout.classes) < 2:
            raise FedsenseError(
                f"strategy={self.settings.strategy} needs labels of at least two classes, and the data "
                f"has {len(self.layout.classes)}. For data without labels, use strategy=feduhd."
            )
        return len(self.layout.classes)

    @abstractmethod
    def init(self) -> State:
        """Return the state before round 1."""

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
        return StoredModel(self.settings, self.federation, features, head, arrays, names, self.supervised)

    def scoring(self) -> Step:
        """Return the step that scores a finished state. This one serves any head on the scaled features."""
        return _ScoreOfModel(self)

    def describe(self, scored: State) -> dict[str, object]:
        """Return what the summary should say of the last scored state, as JSON values."""
        return {}


class _ScoreOfModel(Score):
    def __init__(self, method: Method) -> None:
        self._method, first = method, method.model(method.init())
        if first.features != "scaled" or first.head not in HEADS:
            raise FedsenseError(f"A model's head must be one of: {', '.join(HEADS)}; not '{first.head}'.")
        self._head = HEADS[first.head]
        spec = {name: ArraySpec(a.shape, "float64", -1e30, 1e30) for name, a in first.arrays.items()}
        super().__init__(spec, len(method.layout.classes), method.output_count)

    def broadcast(self, state: State) -> Arrays:
        return {name: a.astype(np.float64) for name, a in self._method.model(state).arrays.items()}

    def answer(self, arrays: Arrays, task: Task) -> tuple[dict[str, Array], float]:
        blocks = (self._head(arrays, task.federation.scaled(block)) for block in in_blocks(task.data.test.x))
        ids, confidence = map(np.concatenate, zip(*blocks, strict=True))
        return {CONFUSION: ids}, float(1 - confidence.mean())
