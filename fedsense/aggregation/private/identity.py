"""How devices know each other: the roster gives a device's node key, which vouches for its signing key."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import load_ssh_private_key

from common.errors import FedsenseError
from common.store.atomic import write_atomically
from fedsense.aggregation.private.masking import derived
from fedsense.aggregation.private.membership import (
    ECDSA,
    ROSTER_FILE,
    SignedRoster,
    in_der,
    is_signed,
    read_authority,
)
from fedsense.aggregation.private.messages import Signature

SECRET_FILE = "secret"


@dataclass(frozen=True)
class Home:
    """Where a device keeps its secrets and its ledgers, and the files by which it knows its fleet."""

    device: str
    folder: Path
    authority: Path
    node_key: Path
    cache: Path
    simulated_nodes: int | None


def device_secret(folder: Path) -> bytes:
    """Return the secret that this device made for itself, and that never leaves it."""
    if not (path := folder / SECRET_FILE).exists():
        write_atomically(path, os.urandom(32))
    if len(secret := path.read_bytes()) != 32:
        raise FedsenseError("its secret is damaged. Restore its state folder from a copy.")
    return secret


def _claim(device: str, identity: bytes) -> bytes:
    return b"fedsense device\0" + identity + device.encode()


@lru_cache(maxsize=2**14)
def _verifies(identity: bytes, signature: bytes, text: bytes) -> bool:
    try:
        Ed25519PublicKey.from_public_bytes(identity).verify(signature, text)
    except InvalidSignature:
        return False
    return True


@dataclass(frozen=True)
class Identity:
    """`node_key_of` gives a member's public node key, and None for anybody else."""

    device: str
    key: Ed25519PrivateKey
    certificate: bytes
    node_key_of: Callable[[str], bytes | None]

    @classmethod
    def of(
        cls,
        device: str,
        secret: bytes,
        node_key: ec.EllipticCurvePrivateKey,
        node_key_of: Callable[[str], bytes | None],
    ) -> "Identity":
        key = Ed25519PrivateKey.from_private_bytes(derived(secret, "identity"))
        return cls(
            device,
            key,
            node_key.sign(_claim(device, key.public_key().public_bytes_raw()), ECDSA),
            node_key_of,
        )

    @classmethod
    def enrolled(cls, home: Home) -> "Identity":
        """Return a real device's."""
        path, authority = home.folder / ROSTER_FILE, read_authority(home.authority)
        keys = SignedRoster.checked(path.read_bytes(), authority).keys if path.exists() else {}
        node_key = load_ssh_private_key(home.node_key.read_bytes(), None)
        if not isinstance(node_key, ec.EllipticCurvePrivateKey) or keys.get(home.device) != in_der(
            node_key.public_key()
        ):
            raise FedsenseError("it is not on the signed roster. Run `fedsense fleet enrol`.")
        return cls.of(home.device, device_secret(home.folder), node_key, keys.get)

    def sign(self, *parts: object) -> Signature:
        """Sign some values, of which the first says what they are for."""
        signature = self.key.sign(repr((self.device, parts)).encode())
        return Signature(
            identity=self.key.public_key().public_bytes_raw(),
            certificate=self.certificate,
            signature=signature,
        )

    def trusts(self, peer: str, signed: Signature, *parts: object) -> bool:
        """Return whether a member has signed these very values."""
        node_key = self.node_key_of(peer)
        is_member = node_key and is_signed(node_key, signed.certificate, _claim(peer, signed.identity))
        return bool(is_member) and _verifies(signed.identity, signed.signature, repr((peer, parts)).encode())


@lru_cache(maxsize=2**14)
def _simulated_keys(device: str) -> tuple[ec.EllipticCurvePrivateKey, bytes]:
    key = ec.derive_private_key(int.from_bytes(derived(device.encode(), "node")[:31]), ec.SECP256R1())
    return key, in_der(key.public_key())


@lru_cache(maxsize=2**14)
def simulated_identity(device: str) -> Identity:
    """A simulation takes every step that a fleet does, but identities follow from the devices' names."""
    return Identity.of(
        device, device.encode(), _simulated_keys(device)[0], lambda peer: _simulated_keys(peer)[1]
    )
