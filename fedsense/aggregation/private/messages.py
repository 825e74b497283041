"""What a private step adds to a message, and the secrets' derivations that both ends must agree on."""

from typing import Annotated, Self

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from flwr.app import ConfigRecord, RecordDict
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from common.limits import MAX_COLLECTED_DEVICES, MAX_DEVICES, MAX_SAMPLES
from common.specs import BadPayloadError
from fedsense.aggregation.private.sealed import Vector

SECURE = "query.secure"
RECORD, SEALED = "private", "sealed"
SECRET_BYTES, SHARE_BYTES = 16, 17
MAX_BYTES = 2**23
STREAM_WORDS = 2**16  # a mask is made and added in pieces that stay in the processor's cache
Key = Annotated[bytes, Field(min_length=32, max_length=32)]
Devices = Annotated[list[str], Field(max_length=MAX_DEVICES)]
Share = tuple[
    Annotated[int, Field(ge=1, le=MAX_DEVICES)],
    Annotated[bytes, Field(min_length=SHARE_BYTES, max_length=SHARE_BYTES)],
]


class Packet(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_bytes="base64", val_json_bytes="base64")

    def to_record(self) -> ConfigRecord:
        return ConfigRecord({"json": self.model_dump_json(exclude_defaults=True)})

    @classmethod
    def read(cls, content: RecordDict) -> Self:
        try:
            if len(text := str(content.config_records[RECORD]["json"])) <= MAX_BYTES:
                return cls.model_validate_json(text)
        except (KeyError, ValidationError):
            pass
        raise BadPayloadError("its part of the secure sum is missing or not valid")


class Signature(Packet):
    """With the signer's key, and its node key's word that this is its own."""

    identity: Key
    certificate: bytes
    signature: bytes


class Advert(Packet):
    """A device's two keys for one step."""

    box_key: Key
    mask_key: Key
    signed: Signature


class Advertising(Packet):
    session: str
    members: Devices


class Sharing(Packet):
    """`adverts` are those of the neighbours that a device chose, and of the devices that chose it."""

    session: str
    adverts: dict[str, Advert]


class Uploading(Packet):
    """With `members`, the sum takes this one exchange.

    With neither those nor a `session`, the upload is noised but not masked.
    """

    devices: int = Field(ge=1, le=MAX_DEVICES)
    samples: int = Field(ge=1, le=MAX_DEVICES * MAX_SAMPLES)
    rho: float = Field(ge=0, allow_inf_nan=False)
    largest: int = Field(default=0, ge=0, le=MAX_DEVICES * MAX_SAMPLES)
    session: str = ""
    boxes: dict[str, bytes] = {}
    members: Devices = []


class Lock(Packet):
    """What takes a device's own mask off a sum of one exchange. Each member has its place in both rows.

    `shares` are those of its secret, each under a pad that only one peer knows. `pads` are the ones that it
    knows of its peers, and are given only by a device that has added something.
    """

    threshold: int = Field(ge=1, le=MAX_DEVICES)
    shares: bytes = Field(max_length=MAX_COLLECTED_DEVICES * SHARE_BYTES)
    pads: bytes = Field(default=b"", max_length=MAX_COLLECTED_DEVICES * SHARE_BYTES)


class Confirming(Packet):
    session: str
    dropped: Devices


class Confirmation(Packet):
    """A device's word on the step and on who dropped out, and on whether it has added anything."""

    adds: bool = False
    signed: Signature


class Unmasking(Packet):
    session: str
    confirmations: dict[str, Confirmation]


class Ask(Packet):
    """A step's five stages. The first two of the next step share the messages of this one's later ones."""

    advertise: Advertising | None = None
    share: Sharing | None = None
    upload: Uploading | None = None
    confirm: Confirming | None = None
    unmask: Unmasking | None = None


class Answer(Packet):
    """`context` is the hash that an upload's masks are bound to."""

    advert: Advert | None = None
    neighbours: Devices = []
    boxes: dict[str, bytes] = {}
    context: str = Field(default="", max_length=64)
    confirmation: Confirmation | None = None
    shares: dict[str, Share] = {}
    lock: Lock | None = None


def derived(secret: bytes, purpose: str) -> bytes:
    """Return a 32-byte key."""
    return HKDF(SHA256(), 32, None, f"fedsense {purpose}".encode()).derive(secret)


def private_key(secret: bytes) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(derived(secret, "private key"))


def agreed(own: X25519PrivateKey, public: bytes, purpose: str) -> bytes:
    """Return the key that two devices share."""
    return derived(own.exchange(X25519PublicKey.from_public_bytes(public)), purpose)


def add_mask(vector: Vector, key: bytes, *, subtract: bool = False) -> None:
    """Add ChaCha20's stream to a vector. A key makes one mask, so the nonce is fixed."""
    stream = Cipher(algorithms.ChaCha20(key, bytes(16)), None).encryptor()
    zeros, words = memoryview(bytes(4 * STREAM_WORDS)), np.empty(STREAM_WORDS, "<u4")
    for elements in vector.values():
        for start in range(0, elements.size, STREAM_WORDS):
            part = elements.reshape(-1)[start : start + STREAM_WORDS]
            stream.update_into(zeros[: 4 * len(part)], words.data.cast("B"))
            (np.subtract if subtract else np.add)(part, words[: len(part)], out=part)
