"""The server's side of a sum. A run chooses its aggregator once, and then never asks which it has."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from flwr.app import RecordDict
from pydantic import BaseModel

from common.agreement import DeviceProfile
from common.arrays import Arrays, digest
from common.specs import BadPayloadError
from common.steps import Step, Total
from fedsense.aggregation.payloads import array_bytes, to_record

PROGRESS = "progress"  # in the state of an open sum, as JSON


@dataclass(frozen=True)
class Sum:
    """What is to be added up: step `index` of the `step_count` that a phase has in a round.

    `counts` has each device that is asked, with the most samples that it may claim. `needed` must be heard.
    """

    step: Step
    sent: Arrays
    phase: str
    server_round: int
    index: int
    step_count: int
    counts: Mapping[str, int]
    needed: int

    @cached_property
    def content(self) -> RecordDict:
        """The arrays that every device gets."""
        return RecordDict({"arrays": to_record(self.sent)})

    @property
    def key(self) -> str:
        """Tells whether a stored sum is this one."""
        return digest(self.phase, self.server_round, self.index, list(self.counts), *self.sent.values())


@dataclass
class Metrics:
    """What some sums cost, who was not heard and why, and the figures that they gave."""

    absent: dict[str, str] = field(default_factory=dict)
    bytes_down: int = 0
    bytes_up: int = 0
    cpu_seconds: float = 0.0
    figures: dict[str, float] = field(default_factory=dict)
    # If given, it gets each upload that the server can read, for the report. No update sees it.
    uploads: dict[str, Arrays] | None = None

    def costs(self) -> dict[str, object]:
        """Return the part of a round's record that every phase has."""
        return {
            "absent": self.absent,
            "bytes_up": self.bytes_up,
            "bytes_down": self.bytes_down,
            "device_cpu_seconds": round(self.cpu_seconds, 4),
        }


class Holdings(NamedTuple):
    """How many samples a device adds of each kind. Where that is hidden, 1 stands for some."""

    training: int = 0
    labelled: int = 0
    held_out: int = 0


class Unit(NamedTuple):
    """Some participants who go into a fold together. `number` tells a site's units apart."""

    devices: tuple[str, ...]
    number: int
    has_labels: bool


class Progress(BaseModel):
    """How far an open sum has come. A device that is `awaited` has a new turn whenever it is asked anew."""

    key: str = ""
    awaited: dict[str, int | None] = {}
    absent: dict[str, str] = {}


class OpenSum(ABC):
    """Send each `request` that is `owed`, and `add` its reply or `give_up` on it. Then ask for the `total`.

    A request stays until one of those two has been called, so a sum can wait for as long as it must.
    """

    progress: Progress
    # How the server sees what devices send, in the words of a run's summary.
    form: str

    def __init__(self, wanted: Sum, metrics: Metrics) -> None:
        self.wanted = wanted
        self.metrics = metrics

    @property
    def owed(self) -> Mapping[str, object]:
        return self.progress.awaited

    @property
    def absent(self) -> dict[str, str]:
        """Who is not in the sum and why, in the devices' own order, so that that of arrival cannot matter."""
        return {d: self.progress.absent[d] for d in self.wanted.counts if d in self.progress.absent}

    def request(self, device: str) -> RecordDict:
        self.metrics.bytes_down += array_bytes(self.wanted.content)
        return self.wanted.content

    def can_spare(self, device: str) -> bool:
        """Return False if the sum should rather wait for a device than go on without it."""
        return True

    def add(self, device: str, reply: RecordDict) -> None:
        """Take a reply, if it is owed. One that fails its checks is left out."""
        if device not in self.progress.awaited:
            return
        try:
            self._add(device, reply)
        except BadPayloadError as error:
            self.give_up(device, f"its reply was left out: {error}")
            return
        self.metrics.bytes_up += array_bytes(reply)
        for record in reply.array_records.values():
            record.clear()  # Flower's records hold cycles, and would linger
        self._settle(device)

    def give_up(self, device: str, reason: str) -> None:
        """Go on without a device."""
        self.progress.absent[device] = reason
        self._settle(device)

    def _settle(self, device: str) -> None:
        del self.progress.awaited[device]

    def state(self) -> Arrays:
        """Return all that the aggregator needs to open this sum again as it is."""
        self.progress.key = self.wanted.key
        return {PROGRESS: np.frombuffer(self.progress.model_dump_json().encode(), np.uint8), **self._arrays()}

    @property
    @abstractmethod
    def reply_bytes(self) -> int:
        """The most that a reply may hold."""

    @abstractmethod
    def _arrays(self) -> Arrays: ...

    @abstractmethod
    def _add(self, device: str, reply: RecordDict) -> None: ...

    @abstractmethod
    def total(self, all_count: int) -> tuple[Total, list[str]]:
        """Return the sum, and who is in it. `all_count` is what all devices that train count as."""


class Aggregator(ABC):
    """Opens a run's sums, and knows which devices can be added up together."""

    # Whether each sum spends part of a budget, so that none should be taken that is not needed.
    has_budget = False
    # Whether devices keep their classes' names out of the roll call, to be gathered in a sum.
    hides_classes = False
    # Whether it must have added up the devices' counts once, before it can add a model's change.
    needs_sample_count = False
    # Whether a step may go without any one device. If not, a round waits longer for those who are away.
    spares_devices = True
    # So many units with labels make folds. With fewer, each participant's time is split.
    least_folds = 3
    # So many must share whatever a table shows.
    least_participants = 3

    def __init__(self, profiles: Mapping[str, DeviceProfile]) -> None:
        self.profiles = profiles

    def enrol(self, connected: Collection[str]) -> list[str]:
        """Take note of the profiles after a roll call, and return what the user should know of them."""
        return []

    def whole(self, devices: Sequence[str]) -> list[tuple[str, ...]]:
        """Return the sets of devices that are added together or not at all, as far as all of one are here."""
        return [(device,) for device in devices]

    def is_placed(self, device: str) -> bool:
        """Return whether a device is in one of those at all."""
        return True

    def why_left_out(self, device: str) -> str | None:
        """Say why a connected device is in none of those."""
        return None

    def advice(self) -> str:
        """Say what to do if no device can add anything."""
        return "No device has samples to train on. Hold out less, or lower min-count."

    def state(self) -> Arrays:
        """Return what a checkpoint must hold."""
        return {}

    def describe(self) -> dict[str, Any]:
        """Return what the run's summary says of its sums, as JSON values."""
        return {"participant_count": sum(profile.participant_count for profile in self.profiles.values())}

    @abstractmethod
    def holdings(self, device: str, classes: tuple[str, ...]) -> Holdings: ...

    @abstractmethod
    def units(self, devices: Sequence[str]) -> list[Unit]: ...

    @abstractmethod
    def open(self, wanted: Sum, metrics: Metrics, state: Arrays) -> OpenSum:
        """Begin a sum, or go on from its `state`."""
