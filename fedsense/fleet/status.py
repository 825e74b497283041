"""Which devices are online. A SuperLink knows only their keys, and the server's folder has their names."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

from common.errors import FedsenseError
from common.names import natural_key
from fedsense.fleet.plan import PLAN_FILE, FleetPlan
from fedsense.flower_private import registered_nodes


def names_by_key(server_folder: Path) -> dict[bytes, str]:
    """Return the devices' names by their public keys in Flower's form; none outside a server's folder."""
    names = {}
    for path in server_folder.glob("keys/*.pub") if (server_folder / PLAN_FILE).exists() else ():
        try:
            key = serialization.load_ssh_public_key(path.read_bytes())
        except (ValueError, UnsupportedAlgorithm):
            raise FedsenseError(
                f"{path.absolute()} is not a public key. Copy it again, or delete it."
            ) from None
        form = (serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
        names[key.public_bytes(*form)] = path.stem
    return names


@dataclass(frozen=True)
class DeviceStatus:
    device: str
    status: str
    last_seen: datetime | None = None


def fleet_status(server_folder: Path) -> list[DeviceStatus]:
    """Return each device that has a key in the folder, or that the SuperLink has registered."""
    plan, names = FleetPlan.load(server_folder), names_by_key(server_folder)
    found = [
        DeviceStatus(
            names.pop(node.public_key, f"node {node.node_id}"),
            "online" if node.is_online else "offline",
            datetime.fromtimestamp(node.last_seen, UTC) if node.last_seen else None,
        )
        for node in registered_nodes(plan.control_address, (server_folder / "ca.crt").read_bytes())
    ]
    found += [DeviceStatus(name, "not registered") for name in names.values()]
    return sorted(found, key=lambda each: natural_key(each.device))
