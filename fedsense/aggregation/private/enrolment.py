"""`fedsense fleet enrol`: the authority certifies the key that each device has made for itself.

It takes two small runs. In the first, a device shows its key, signed with its node key, so the server cannot
put another in its place. The launcher then signs with ca.key, and the second run hands the certificates out.
"""

from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_ssh_private_key, load_ssh_public_key
from flwr.app import RecordDict

from common.errors import FedsenseError
from common.store.atomic import write_atomically
from fedsense.aggregation.private import identity
from fedsense.aggregation.private.identity import Home
from fedsense.aggregation.private.messages import RECORD, Key, Packet


class Certificates(Packet):
    by_device: dict[str, bytes] = {}


class Application(Packet):
    device: str
    identity: Key
    proof: bytes
    is_enrolled: bool


def apply(home: Home, content: RecordDict) -> RecordDict:
    """On a device: keep any sound certificate, and show the key."""
    name, folder, path = home.device, home.folder, home.node_key
    own = identity.signing_key(identity.device_secret(folder)).public_key().public_bytes_raw()
    authority, stored = (
        identity.read_authority(home.authority),
        folder / identity.CERTIFICATE_FILE,
    )
    offered = Certificates.read(content).by_device.get(name)
    if offered and identity.is_signed(authority, offered, name, own):
        write_atomically(stored, offered)
    node_key = load_ssh_private_key(path.read_bytes(), None)
    if not isinstance(node_key, ec.EllipticCurvePrivateKey):
        raise FedsenseError(f"{path} is not a node key.")
    answer = Application(
        device=name,
        identity=own,
        proof=node_key.sign(identity.claim(name, own), identity.ECDSA),
        is_enrolled=stored.exists() and identity.is_signed(authority, stored.read_bytes(), name, own),
    )
    return RecordDict({RECORD: answer.to_record()})


def certify(
    applications: list[Application], authority: ec.EllipticCurvePrivateKey, keys: Path
) -> Certificates:
    """Where ca.key is: sign for each device that has proved itself with the node key of its name."""
    node_keys, signed = {path.stem: path for path in keys.glob("*.pub")}, {}
    for each in applications:
        key = load_ssh_public_key(node_keys[each.device].read_bytes()) if each.device in node_keys else None
        if isinstance(key, ec.EllipticCurvePublicKey) and identity.is_signed(
            identity.in_der(key), each.proof, each.device, each.identity
        ):
            signed[each.device] = authority.sign(identity.claim(each.device, each.identity), identity.ECDSA)
    return Certificates(by_device=signed)
