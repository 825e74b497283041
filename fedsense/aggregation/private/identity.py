"""A device's own signing key, and the authority's word that it is that device's."""

import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.hashes import SHA384
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_der_public_key

from common.errors import FedsenseError
from common.store.atomic import write_atomically
from fedsense.aggregation.private.messages import Advert, derived

ECDSA = ec.ECDSA(SHA384())
SECRET_FILE, CERTIFICATE_FILE = "secret", "certificate"


@dataclass(frozen=True)
class Home:
    """Where a device keeps its secrets and its ledgers, and the files by which it knows its fleet."""

    device: str
    folder: Path
    authority: Path
    node_key: Path
    simulated_nodes: int | None


def device_secret(folder: Path) -> bytes:
    """Return the secret that this device made for itself, and that never leaves it."""
    if not (path := folder / SECRET_FILE).exists():
        write_atomically(path, os.urandom(32))
    return path.read_bytes()


def signing_key(secret: bytes) -> Ed25519PrivateKey:
    return Ed25519PrivateKey.from_private_bytes(derived(secret, "identity"))


def claim(device: str, identity: bytes) -> bytes:
    """Return what a certificate signs. No X.509 certificate, which the same key signs too, begins so."""
    return b"fedsense device\0" + identity + device.encode()


def in_der(key: ec.EllipticCurvePublicKey) -> bytes:
    return key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)


@lru_cache(maxsize=2**14)
def is_signed(signer: bytes, signature: bytes, device: str, identity: bytes) -> bool:
    """Return whether the key `signer`, in DER, vouches for a device's identity."""
    key = load_der_public_key(signer)
    assert isinstance(key, ec.EllipticCurvePublicKey)
    try:
        key.verify(signature, claim(device, identity), ECDSA)
    except InvalidSignature:
        return False
    return True


def read_authority(path: Path) -> bytes:
    """Return the key of a fleet's ca.crt."""
    try:
        key = x509.load_pem_x509_certificate(path.read_bytes()).public_key()
    except (OSError, ValueError):
        raise FedsenseError(f"it cannot read the fleet's authority, {path}.") from None
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise FedsenseError(f"{path} was not written by `fedsense fleet init`.")
    return in_der(key)


@dataclass(frozen=True)
class Identity:
    device: str
    key: Ed25519PrivateKey
    certificate: bytes
    authority: bytes

    @classmethod
    def enrolled(cls, device: str, folder: Path, authority: Path) -> "Identity":
        """Return a real device's."""
        key, path, trusted = (
            signing_key(device_secret(folder)),
            folder / CERTIFICATE_FILE,
            read_authority(authority),
        )
        if not (
            path.exists()
            and is_signed(trusted, path.read_bytes(), device, key.public_key().public_bytes_raw())
        ):
            raise FedsenseError("it is not enrolled for secure sums. Run `fedsense fleet enrol`.")
        return cls(device, key, path.read_bytes(), trusted)

    def advert(self, session: str, box_key: bytes, mask_key: bytes) -> Advert:
        signature = self.key.sign(_advertised(session, self.device, box_key, mask_key))
        identity = self.key.public_key().public_bytes_raw()
        return Advert(
            box_key=box_key,
            mask_key=mask_key,
            identity=identity,
            certificate=self.certificate,
            signature=signature,
        )

    def trusts(self, session: str, peer: str, advert: Advert) -> bool:
        """Return whether these are an enrolled peer's keys for this very step."""
        try:
            signed = _advertised(session, peer, advert.box_key, advert.mask_key)
            Ed25519PublicKey.from_public_bytes(advert.identity).verify(advert.signature, signed)
        except InvalidSignature:
            return False
        return is_signed(self.authority, advert.certificate, peer, advert.identity)


def _advertised(session: str, device: str, box_key: bytes, mask_key: bytes) -> bytes:
    return b"fedsense keys\0" + box_key + mask_key + repr((session, device)).encode()


@lru_cache(maxsize=2**14)
def simulated_identity(run_id: str, device: str) -> Identity:
    """A simulation takes every step that a fleet does, but its keys follow from the run's id."""
    authority = ec.derive_private_key(int.from_bytes(derived(run_id.encode(), "authority")), ec.SECP384R1())
    key = signing_key(f"{run_id} {device}".encode())
    certificate = authority.sign(claim(device, key.public_key().public_bytes_raw()), ECDSA)
    return Identity(device, key, certificate, in_der(authority.public_key()))
