"""Which devices are online, and what they owe. A SuperLink knows only their keys, and not their names."""

import socket
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from common.names import natural_key
from fedsense.engines.processes import await_port
from fedsense.fleet.plan import FleetPlan
from fedsense.fleet.register import nodes_of
from fedsense.runtime.superlink_files import names_by_key
from fedsense.store.run_folder import RunFolder
from fedsense.store.server_state import ServerState

NOT_REGISTERED = "not registered"


@dataclass(frozen=True)
class DeviceStatus:
    device: str
    status: str
    last_seen: datetime | None = None


def fleet_status(server_folder: Path) -> list[DeviceStatus]:
    """Return each device that has a key in the folder, or that the SuperLink has registered."""
    names = names_by_key(server_folder)
    found = [
        DeviceStatus(
            names.pop(node.public_key, f"node {node.node_id}"),
            "online" if node.is_online else "offline",
            datetime.fromtimestamp(node.last_seen, UTC) if node.last_seen else None,
        )
        for node in nodes_of(server_folder)
    ]
    found += [DeviceStatus(name, NOT_REGISTERED) for name in names.values()]
    return sorted(found, key=lambda each: natural_key(each.device))


def owed_by_device(state: ServerState) -> dict[str, list[str]]:
    """Word what the open runs wait for."""
    found: dict[str, list[str]] = {}
    for run in map(RunFolder, state.runs()):
        owed, until = run.open.owed() or ({}, 0.0)
        when = (
            f"by {datetime.fromtimestamp(until):%Y-%m-%d %H:%M}" if run.is_in_use else "after `fleet resume`"
        )
        for device, titles in owed.items():
            found.setdefault(device, []).append(f"{', '.join(titles).lower()} in {run.path.name}, {when}")
    if delivery := state.delivery():
        for device in delivery.awaited:
            found.setdefault(device, []).append(f"to take the model of {Path(delivery.run).name}")
    return found


def why_never_connected(status: str, is_any_seen: bool, plan: FleetPlan) -> str:
    """Return the likeliest cause, as far as the server can tell."""
    ask_it = "`sudo fedsense fleet install` on the device names the cause."
    if status == NOT_REGISTERED:
        return "Its key is not registered. Run `fedsense fleet register`, or `fleet install` again."
    if not await_port("::1" if ":" in plan.host else "127.0.0.1", plan.port, 0.5):
        listener = "proxy" if plan.has_proxy else "SuperLink"
        return f"Nothing here listens on port {plan.port}. Start the {listener}."
    if plan.is_loopback:
        return f"It has not been started, or it is on another machine, where {plan.host} is not this one."
    if is_any_seen:
        return f"Others have connected, so it is off, not installed, or on another network. {ask_it}"
    try:
        family, _, _, _, address = socket.getaddrinfo(plan.host, 0)[0]
        with socket.socket(family) as probe:
            probe.bind(address)
    except OSError:
        return f"Devices call {plan.host}, which is not an address of this machine. Check that it leads here."
    return f"No device has connected. If they are on, a firewall may block port {plan.port}. {ask_it}"
