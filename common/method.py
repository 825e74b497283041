"""What a method must provide. docs/architecture.md shows how to add one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from common.arrays import Array, Arrays
from common.data.device_data import DeviceData
from common.federation import Federation
from common.randomness import generator
from common.settings import Overrides, Settings
from common.specs import CountSpec, Spec
from common.store.cache import Cache
from common.store.device_state import DeviceState

if TYPE_CHECKING:
    from flwr.client import NumPyClient
    from flwr.serverapp.strategy import Strategy

UNKNOWN = -1
# Samples to (output index or UNKNOWN, confidence from 0 to 1), each of shape (n,).
Predictor = Callable[[Array], tuple[Array, Array]]


@dataclass(frozen=True)
class Task:
    """All that a client may use to answer one message. Labels index the federation's classes."""

    settings: Settings
    federation: Federation
    data: DeviceData
    server_round: int
    state: DeviceState
    cache: Cache

    def rng(self, purpose: str) -> np.random.Generator:
        """Return this device's random stream for this round."""
        return generator(self.settings.seed, purpose, self.server_round, self.data.device)


class Method(ABC):
    """A way to learn, bound to one run's settings and data layout.

    A subclass may fill in settings that depend on the layout. The run goes on with its `settings`.
    """

    # Whether training needs labels. If not, the outputs are clusters, scored by majority vote.
    supervised: ClassVar[bool]
    # Whether windows and images are turned into feature vectors first.
    needs_features: ClassVar[bool] = False
    # The reported accuracy is the mean over this many last rounds.
    scored_rounds: ClassVar[int] = 1
    # Values for the keys left at `auto`, by preset.
    presets: ClassVar[dict[str, Overrides]]
    # Values that hold whatever the user asks for.
    fixed: ClassVar[Overrides] = {}
    # The keys of the metrics that the client's `fit` returns.
    train_metrics: ClassVar[tuple[str, ...]] = ("loss",)

    def __init__(self, settings: Settings, federation: Federation) -> None:
        self.settings = settings
        self.federation = federation
        self.layout = federation.layout

    @property
    @abstractmethod
    def output_count(self) -> int:
        """How many classes or clusters the model chooses from."""

    @abstractmethod
    def initial_arrays(self) -> Arrays:
        """Return the global arrays before round 1."""

    @abstractmethod
    def download_spec(self) -> Spec:
        """Declare the global arrays, in the order that the client's `fit` takes them."""

    @abstractmethod
    def upload_spec(self, count: int) -> Spec:
        """Declare what `fit` returns on a device with `count` training samples, in order."""

    @abstractmethod
    def strategy(self) -> Strategy:
        """Return the server side."""

    @abstractmethod
    def client(self, task: Task) -> NumPyClient:
        """Return the device side."""

    @abstractmethod
    def predictor(self, model: Arrays) -> Predictor:
        """Return the function that applies a model, as `finish` returned it, to raw samples."""

    def evaluation_spec(self) -> Spec:
        """Declare the arrays of a released model that the client's `evaluate` takes, in order."""
        return self.download_spec()

    def score_spec(self, count: int) -> Spec:
        """Declare the counts that `evaluate` returns on a device with `count` held-out samples."""
        return {"confusion": CountSpec((len(self.layout.classes), self.output_count), high=count)}

    def calibration_spec(self, count: int, *, is_last: bool) -> Spec:
        """Declare the sums that `get_properties` returns before an evaluation, if any are needed."""
        return {}

    def release(self, arrays: Arrays, calibration: Sequence[Arrays]) -> Arrays:
        """Return the model to score, from the global arrays and the devices' calibration sums."""
        return arrays

    def finish(self, released: Arrays) -> tuple[Arrays, tuple[str | None, ...]]:
        """Return the arrays of the model file, and a name for each output that has one."""
        return released, self.layout.classes if self.supervised else (None,) * self.output_count

    def describe(self, released: Arrays, held_out: Arrays) -> dict[str, object]:
        """Return what the summary should say of the last model and its summed scores, as JSON values."""
        return {}
