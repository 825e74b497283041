"""Which devices are online. A SuperLink knows only their keys, and the server's folder has their names."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from common.names import natural_key
from fedsense.fleet.plan import FleetPlan
from fedsense.flower_private import registered_nodes
from fedsense.runtime.superlink_files import names_by_key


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
