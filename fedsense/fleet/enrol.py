"""Signing the roster, by which devices know each other. ca.key is read here, and goes nowhere."""

from collections.abc import Iterable
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_pem_private_key, load_ssh_public_key

from common.errors import FedsenseError
from common.names import natural_key
from common.store.atomic import write_atomically
from fedsense.aggregation.private.membership import ROSTER_FILE, SignedRoster, in_der, read_authority
from fedsense.runtime.superlink_files import removed_devices


def authority_of(folder: Path) -> ec.EllipticCurvePrivateKey:
    """Return the key of a fleet's authority."""
    try:
        key = load_pem_private_key((folder / "ca.key").read_bytes(), None)
    except (OSError, ValueError):
        raise FedsenseError(
            f"This needs the fleet's ca.key, and {folder} has none that can be read."
        ) from None
    is_own = isinstance(key, ec.EllipticCurvePrivateKey) and in_der(key.public_key()) == read_authority(
        folder / "server/ca.crt"
    )
    if not (is_own and isinstance(key, ec.EllipticCurvePrivateKey)):
        raise FedsenseError(f"{folder / 'ca.key'} is another fleet's.")
    return key


def _node_key(path: Path) -> bytes:
    try:
        key = load_ssh_public_key(path.read_bytes())
    except (OSError, ValueError):
        key = None
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise FedsenseError(f"{path} is not a device's public key.")
    return in_der(key)


def enrol_devices(folder: Path, added: Iterable[str] | None = None, *, regroups: bool = False) -> list[str]:
    """Sign the next roster, and return its devices: the last one's and those `added`, or all that stay."""
    authority, path, keys = authority_of(folder), folder / "server" / ROSTER_FILE, folder / "server/keys"
    last = SignedRoster.checked(path.read_bytes(), in_der(authority.public_key())) if path.exists() else None
    members = dict(last.keys) if last and added is not None else {}
    names = added if last and added is not None else (key.stem for key in keys.glob("*.pub"))
    members |= {name: _node_key(keys / f"{name}.pub") for name in names}
    kept = members.keys() - set(removed_devices(folder / "server"))
    members = {name: members[name] for name in sorted(kept, key=natural_key)}
    if not last or members != last.keys or regroups:
        number = last.number + 1 if last else 1
        removals = (last.removals if last else 0) + regroups
        roster = SignedRoster(number=number, keys=members, removals=removals).signed(authority)
        write_atomically(path, roster.model_dump_json(exclude_defaults=True))
        path.chmod(0o644)
    return list(members)
