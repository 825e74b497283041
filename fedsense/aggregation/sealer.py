"""A device's side of a sum: all that it tells the server of its data goes through its sealer."""

from abc import ABC, abstractmethod
from typing import ClassVar

from flwr.app import RecordDict

from common.device_data import DeviceData
from common.agreement import DeviceProfile
from common.method import Method
from common.specs import BadPayloadError
from common.steps import Step, Task


class Sealer(ABC):
    """The twin of the run's aggregator."""

    tells_cpu_time: ClassVar[bool] = True

    def enrol(self, roster: bytes) -> None:  # noqa: B027
        """Take the signed roster that comes with a roll call."""

    @abstractmethod
    def profile(self, data: DeviceData) -> DeviceProfile:
        """Answer the roll call."""

    @abstractmethod
    def token(self, data: DeviceData) -> str:
        """Return what the profile gives as its split's digest, by which a change of the data shows."""

    @abstractmethod
    def seal(self, method: Method, step: Step, phase: str, task: Task, request: RecordDict) -> RecordDict:
        """Take a step, and return the reply that carries its upload."""

    def exchange_keys(self, request: RecordDict) -> RecordDict:
        """Take a stage of a secure sum that needs no data."""
        raise BadPayloadError("this run has no secure sums")
