"""What a private sum adds to a message."""

from typing import Annotated, Self

from flwr.app import ConfigRecord, RecordDict
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from common.limits import MAX_DEVICES, MAX_PARTICIPANTS, MAX_SAMPLES
from common.specs import BadPayloadError

RECORD, SEALED = "private", "sealed"
MAX_BYTES = 2**24
Key = Annotated[bytes, Field(min_length=32, max_length=32)]
Devices = Annotated[list[str], Field(max_length=MAX_DEVICES)]


class Packet(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_bytes="base64", val_json_bytes="base64")

    def to_json(self) -> str:
        return self.model_dump_json(exclude_defaults=True)

    @classmethod
    def from_json(cls, text: str) -> Self:
        try:
            if len(text) <= MAX_BYTES:
                return cls.model_validate_json(text)
        except ValidationError:
            pass
        raise BadPayloadError("its part of the secure sum is missing or not valid")


class Signature(Packet):
    """With the signer's key, and its node key's word that this is its own."""

    identity: Key
    certificate: bytes
    signature: bytes


class Terms(Packet):
    """What both ends size a sum's integers and its noise by.

    `participants` and `samples` bound those of all devices together. The noise of `makers` devices is worth
    `rho`.
    """

    participants: int = Field(ge=1, le=MAX_DEVICES * MAX_PARTICIPANTS)
    samples: int = Field(default=MAX_SAMPLES, ge=1, le=MAX_DEVICES * MAX_SAMPLES)
    rho: float = Field(default=0, ge=0, allow_inf_nan=False)
    makers: int = Field(default=1, ge=1)


class Ask(Packet):
    """The masks of a `pool` cancel only if all of it uploads. A device's own `group` is a part of that.

    `cards` are those of its peers that a device has not been sent before, as JSON.
    """

    terms: Terms
    nonce: str = ""
    pool: Devices = []
    group: Devices = []
    cards: dict[str, str] = {}

    def to_record(self) -> ConfigRecord:
        return ConfigRecord({"json": self.to_json()})

    @classmethod
    def read(cls, content: RecordDict) -> "Ask":
        return cls.from_json(str(content.config_records.get(RECORD, ConfigRecord()).get("json")))
