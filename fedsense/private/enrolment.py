"""`fedsense fleet enrol`: the authority certifies the key that each device has made for itself.

It takes two small runs. In the first, a device shows its key, signed with its node key, so the server cannot
put another in its place. The launcher then signs with ca.key, and the second run hands the certificates out.
"""

from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_ssh_private_key, load_ssh_public_key
from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from common.errors import FedsenseError
from common.settings import Settings
from common.specs import BadPayloadError
from common.store.atomic import write_atomically
from fedsense.node import Node
from fedsense.private import identity
from fedsense.private.messages import RECORD, Key, Packet
from fedsense.runtime.exchange import Request, exchange
from fedsense.runtime.wire import Briefing

ENROL = "query.enrol"
ENROL_KEY = "launcher-enrol"  # in the run config, with a `Certificates`
SECONDS = 90


class Certificates(Packet):
    by_device: dict[str, bytes] = {}


class Application(Packet):
    device: str
    identity: Key
    proof: bytes
    is_enrolled: bool


def apply(node: Node, content: RecordDict) -> RecordDict:
    """On a device: keep any sound certificate, and show the key."""
    name, folder, path = str(node.name), node.private_dir, node.own_file("node-key", "node.key")
    own = identity.signing_key(identity.device_secret(folder)).public_key().public_bytes_raw()
    authority, stored = (
        identity.read_authority(node.own_file("authority", "ca.crt")),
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


def collect(grid: Grid, certificates: str) -> dict[str, list[str]]:
    """On the server: pass the certificates on, and return the devices' applications and refusals."""
    briefing = Briefing("enrol", Settings.parse({"strategy": "feduhd"})).to_record()
    content = RecordDict(
        {"briefing": briefing, RECORD: Certificates.model_validate_json(certificates).to_record()}
    )
    found: dict[str, list[str]] = {"applications": [], "refusals": []}
    for node, reply in exchange(
        grid, {node: Request(node, ENROL, content) for node in grid.get_node_ids()}, SECONDS
    ):
        if not isinstance(reply, Message):
            found["refusals"].append(f"{reply.device or f'node {node}'}: {reply.reason}")
            continue
        try:
            found["applications"].append(Application.read(reply.content).model_dump_json())
        except BadPayloadError as error:
            found["refusals"].append(f"node {node}: {error}")
    return found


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
