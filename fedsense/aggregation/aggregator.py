"""The server's side of a sum. A run chooses its aggregator once, and then never asks which it has."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np
from flwr.app import RecordDict
from pydantic import BaseModel, ConfigDict

from common.arrays import Arrays, digest
from common.errors import FedsenseError
from common.specs import BadPayloadError
from common.steps import Step, Total
from fedsense.aggregation.payloads import array_bytes, to_record

PROGRESS = "progress"  # in the state of an open sum, as JSON


class TooFewDevicesError(FedsenseError):
    """A sum would not hide its devices even if all that were asked answered."""


@dataclass(frozen=True)
class Sum:
    """What is to be added up: step `index` of the `step_count` that a phase has in a round.

    `counts` has each device that is asked, with the most samples that it may claim.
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


class Progress(BaseModel):
    """How far an open sum has come. Each aggregator adds what it needs."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    key: str = ""
    awaited: dict[str, None] = {}
    absent: dict[str, str] = {}


class Aggregator(ABC):
    """`open` a sum; send its `requests` and `add` each reply or `give_up` on it, until none is left; `close`.

    A request stays until one of those two has been called for its device, so a sum can wait for as long as
    it must. An aggregator that is built from `state()` goes on with the open sum when that is opened again.
    """

    # Whether the server can read each device's upload.
    sees_devices: ClassVar[bool]
    # Whether each sum spends part of a budget, so that none should be taken that is not needed.
    has_budget = False
    # Whether it must have added up the devices' counts once, before it can add a model's change.
    needs_sample_count = False

    _sum: Sum
    _metrics: Metrics
    _progress: Progress

    def __init__(self, state: Arrays) -> None:
        self._stored, self._is_open = state, False

    def forecast(self, devices: int) -> str | None:
        """Say what the user should know before the first sum."""
        return None

    def counted(self, samples: int) -> int:
        """Return what a device counts as that has declared so many samples. With 0, it is not asked."""
        return samples

    def open(self, wanted: Sum, metrics: Metrics, state: Arrays | None = None) -> None:
        """Begin a sum, or take up the stored one if it is the same: that of `state`, or of the checkpoint."""
        stored, self._stored = self._stored if state is None else state, {}
        self._sum, self._metrics, self._is_open = wanted, metrics, True
        progress = stored[PROGRESS].tobytes() if PROGRESS in stored else None
        if progress and Progress.model_validate_json(progress).key == wanted.key:
            self._restore(progress, stored)
        else:
            self._begin()

    def requests(self) -> dict[str, tuple[str, RecordDict]]:
        """Return the message type and the content for each device that owes a reply; none if the sum is
        whole.
        """
        while not self._progress.awaited and self._advance():
            pass
        found = {device: self._request(device) for device in self._progress.awaited}
        with_arrays = sum("arrays" in content for _, content in found.values())
        self._metrics.bytes_down += array_bytes(self._sum.content) * with_arrays
        return found

    def add(self, device: str, reply: RecordDict) -> None:
        """Take a reply, if it is owed. One that fails its checks is left out."""
        if device not in self._progress.awaited:
            return
        try:
            self._add(device, reply)
        except BadPayloadError as error:
            self.give_up(device, f"its reply was left out: {error}")
        else:
            del self._progress.awaited[device]
            self._metrics.bytes_up += array_bytes(reply)
            for record in reply.array_records.values():
                record.clear()  # Flower's records hold cycles, and would linger

    def give_up(self, device: str, reason: str) -> None:
        """Go on without a device."""
        del self._progress.awaited[device]
        self._progress.absent[device] = reason

    @property
    def absent(self) -> dict[str, str]:
        """Who is not in the sum and why, in the devices' own order, so that that of arrival cannot matter."""
        return {d: self._progress.absent[d] for d in self._sum.counts if d in self._progress.absent}

    def close(self, all_count: int) -> tuple[Total, list[str]]:
        """Return the sum, and who is in it. `all_count` is what all devices that train count as."""
        self._is_open = False
        self._metrics.absent |= self.absent
        return self._total(all_count)

    def abandon(self) -> None:
        """Give up on the open sum."""
        self._is_open = False

    def state(self) -> Arrays:
        """Return what a checkpoint must hold."""
        if not self._is_open:
            return {}
        self._progress.key = self._sum.key
        return {
            PROGRESS: np.frombuffer(self._progress.model_dump_json().encode(), np.uint8),
            **self._partial_sum(),
        }

    @property
    @abstractmethod
    def reply_bytes(self) -> int:
        """The most that a reply to the present requests may hold."""

    @abstractmethod
    def _begin(self) -> None: ...

    @abstractmethod
    def _restore(self, progress: bytes, stored: Arrays) -> None: ...

    @abstractmethod
    def _partial_sum(self) -> Arrays: ...

    @abstractmethod
    def _request(self, device: str) -> tuple[str, RecordDict]: ...

    @abstractmethod
    def _add(self, device: str, reply: RecordDict) -> None: ...

    def _advance(self) -> bool:
        """Go on to a further exchange, if the sum takes one."""
        return False

    @abstractmethod
    def _total(self, all_count: int) -> tuple[Total, list[str]]: ...
