"""The fleet's members, as the authority has signed and numbered them. The server only passes the list on."""

from functools import lru_cache
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA384
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_der_public_key
from pydantic import Field, ValidationError

from common.errors import FedsenseError
from common.limits import MAX_DEVICES
from common.store.atomic import write_atomically
from fedsense.aggregation.private.messages import Packet

ECDSA = ec.ECDSA(SHA384())
ROSTER_FILE = "roster.json"


def in_der(key: ec.EllipticCurvePublicKey) -> bytes:
    return key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)


@lru_cache(maxsize=2**14)
def is_signed(signer: bytes, signature: bytes, text: bytes) -> bool:
    """Return whether the key `signer`, in DER, has signed a text."""
    key = load_der_public_key(signer)
    assert isinstance(key, ec.EllipticCurvePublicKey)
    try:
        key.verify(signature, text, ECDSA)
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


class SignedRoster(Packet):
    """Each device's public node key, in DER. A change gets the next `number`.

    `removals` counts the times that the server's totals were deleted, after which devices may regroup.
    """

    number: int = Field(ge=1)
    keys: dict[str, bytes] = Field(max_length=MAX_DEVICES)
    removals: int = Field(default=0, ge=0)
    signature: bytes = b""

    @property
    def _text(self) -> bytes:
        """No X.509 certificate, which the same key signs too, begins so."""
        return (
            b"fedsense roster\0" + self.model_dump_json(exclude={"signature"}, exclude_defaults=True).encode()
        )

    def signed(self, authority: ec.EllipticCurvePrivateKey) -> "SignedRoster":
        return self.model_copy(update={"signature": authority.sign(self._text, ECDSA)})

    @classmethod
    def checked(cls, content: bytes, authority: bytes) -> "SignedRoster":
        """Read a roster, which the authority must have signed."""
        try:
            roster = cls.model_validate_json(content)
            if is_signed(authority, roster.signature, roster._text):
                return roster
        except ValidationError:
            pass
        raise FedsenseError("the roster is damaged, or the fleet's authority has not signed it.")


def keep_roster(offered: bytes, folder: Path, authority: Path) -> SignedRoster:
    """On a device: keep the newest roster, so that the server cannot bring a former member back."""
    trusted, path = read_authority(authority), folder / ROSTER_FILE
    roster = SignedRoster.checked(offered, trusted)
    kept = SignedRoster.checked(path.read_bytes(), trusted) if path.exists() else None
    if kept and kept.number >= roster.number:
        return kept
    write_atomically(path, offered)
    return roster
