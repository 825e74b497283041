"""All that devices do: named arrays go down, named arrays come back, and the server sees their sum."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from common.agreement import Agreement
from common.arrays import Arrays
from common.device_data import DeviceData
from common.randomness import generator
from common.settings import Settings
from common.specs import Spec
from common.store.cache import Cache

# All that the server knows of the model. A checkpoint is this, and nothing hides elsewhere.
State = Arrays


class Memory(Protocol):
    """What a device remembers from one round to the next."""

    def load(self) -> Arrays: ...

    def save(self, server_round: int, state: Arrays) -> None: ...


@dataclass(frozen=True)
class Task:
    """All that a device may use to answer one message. Labels index the federation's classes."""

    settings: Settings
    federation: Agreement
    data: DeviceData
    server_round: int
    state: Memory
    cache: Cache

    def rng(self, purpose: str) -> np.random.Generator:
        """Return this participant's random stream for this round."""
        return generator(self.settings.seed, purpose, self.server_round, self.data.name)


@dataclass(frozen=True)
class Upload:
    """A device's answer, from `count` samples.

    `diagnostics` are for the run's metrics: no update sees them.
    """

    arrays: Arrays
    count: int
    diagnostics: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Total:
    """The sums of the sound uploads' arrays and counts. `all_count` includes the devices that were not heard.

    `each` is empty unless the step sees devices. An update may note figures of the round in `measures`,
    and warnings in `remarks`. Under differential privacy, `noise` has its deviation in each array.
    """

    arrays: Arrays
    count: int
    devices: int = 1
    server_round: int = 1
    all_count: int = 0
    each: tuple[Upload, ...] = ()
    measures: dict[str, float] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    noise: dict[str, float] = field(default_factory=dict)

    @property
    def share(self) -> float:
        """The share of all samples that the sums cover."""
        return self.count / max(self.all_count, self.count)


class Step(ABC):
    """One exchange with the devices. Both ends build it from the settings, so it holds nothing of a round."""

    # What messages call it, if not by its phase.
    title = ""
    # What an upload tells of a device's data, for a reader who is no engineer. The run's page lists it.
    sends = ""
    # Whether a run can do without it, when too few devices have anything for a secure sum to hide them.
    is_optional = False
    # The keys of an upload's diagnostics.
    diagnostics: tuple[str, ...] = ()
    # Whether `update` needs each upload by itself, as a median does. The server must then hold them all.
    sees_devices = False
    # Whether a window's part of each array depends only on it and on what was sent, and keeps within `norm`.
    bounds_each_window = False

    def is_needed(self, state: State) -> bool:
        """On the server: return whether to take the step at all."""
        return True

    def down(self) -> Spec:
        """Declare the arrays that devices receive."""
        return {}

    @abstractmethod
    def up(self, count: int) -> Spec:
        """Declare the arrays that a device with `count` samples returns."""

    def broadcast(self, state: State) -> Arrays:
        """On the server: return the arrays to send."""
        return {name: state[name] for name in self.down()}

    @abstractmethod
    def local(self, arrays: Arrays, task: Task) -> Upload:
        """On a device: answer."""

    def receive(self, upload: Upload, sent: Arrays, device: str) -> Upload:
        """Return what is added of a checked upload: on the server, or on the device in a private run."""
        return upload

    @abstractmethod
    def update(self, state: State, total: Total) -> State:
        """On the server: return the next state."""


class Wrapper(Step):
    """A step around another, which does not know of it."""

    def __init__(self, inner: Step) -> None:
        self.inner = inner
        self.title, self.diagnostics, self.sees_devices = inner.title, inner.diagnostics, inner.sees_devices
        self.sends = inner.sends

    def is_needed(self, state: State) -> bool:
        return self.inner.is_needed(state)

    def down(self) -> Spec:
        return self.inner.down()

    def up(self, count: int) -> Spec:
        return self.inner.up(count)

    def broadcast(self, state: State) -> Arrays:
        return self.inner.broadcast(state)

    def local(self, arrays: Arrays, task: Task) -> Upload:
        return self.inner.local(arrays, task)

    def receive(self, upload: Upload, sent: Arrays, device: str) -> Upload:
        return self.inner.receive(upload, sent, device)

    def update(self, state: State, total: Total) -> State:
        return self.inner.update(state, total)
