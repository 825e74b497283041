"""A device's side of a sum: all that it tells the server of its data goes through its sealer."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import ClassVar, Protocol, TypeVar

from flwr.app import RecordDict

from common.agreement import DeviceProfile
from common.arrays import Arrays
from common.device_data import DeviceData
from common.errors import FedsenseError
from common.specs import BadPayloadError, as_declared, checked
from common.steps import Step, Upload

Loader = Callable[[], DeviceData]
Result = TypeVar("Result")


class Work(Protocol):
    def __call__(self, arrays: Arrays, finish: Callable[[Upload, str], Result], /) -> Iterable[Result]:
        """Take a step for each participant who has something to add, and `finish` it with their name."""


class Sealer(ABC):
    """The twin of the run's aggregator."""

    tells_cpu_time: ClassVar[bool] = True

    def enrol(self, roster: bytes) -> None:  # noqa: B027
        """Take the signed roster that comes with a roll call."""

    @abstractmethod
    def profile(self) -> DeviceProfile:
        """Answer the roll call."""

    @abstractmethod
    def token(self) -> str:
        """Return what the profile gives as its split's digest, by which a change of the data shows."""

    @abstractmethod
    def taking_part(self, request: RecordDict) -> list[list[Loader]]:
        """Return the participants' data that may be added in this run, by the aggregator's units."""

    @abstractmethod
    def seal(self, step: Step, phase: str, request: RecordDict, work: Work) -> RecordDict:
        """Have a step taken, and return the reply that carries its uploads."""


def checked_upload(step: Step, upload: Upload, sent: Arrays, name: str) -> Upload:
    """Check and receive an upload on its device, where the server will not see it by itself."""
    try:
        spec = step.up(upload.count)
        upload = replace(upload, arrays=checked(as_declared(upload.arrays, spec), spec))
        if not all(abs(value) < 1e30 for value in upload.diagnostics.values()):
            raise BadPayloadError("its figures are not finite")
    except BadPayloadError as error:
        logging.getLogger("fedsense").error("The upload of %s was kept back: %s", name, error)
        raise FedsenseError("its upload failed its own check. Its log has the cause.") from None
    return step.receive(upload, sent, name)
