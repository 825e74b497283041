"""Making a running SuperLink accept the devices' keys, and giving it a name in Flower's config."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import tomli_w

from common.errors import FedsenseError
from common.store.atomic import write_atomically
from fedsense.engines.control import Control, flower_config_path, known_connections
from fedsense.engines.processes import await_port, flower_environment
from fedsense.fleet.folder import connection
from fedsense.fleet.plan import FleetPlan
from fedsense.flower_private import RegisteredNode, registered_nodes
from fedsense.runtime.superlink_files import flower_key, names_by_key, removed_devices


@contextmanager
def own_control(server_folder: Path, wait_seconds: float = 30) -> Iterator[Control]:
    """Yield the control API of a fleet's SuperLink, whatever Flower's config says."""
    plan = FleetPlan.load(server_folder)
    if not await_port(plan.control_host, plan.control_port, wait_seconds):
        raise FedsenseError(
            f"No SuperLink listens on {plan.control_address}. Start {server_folder}/start-superlink.sh."
        )
    with tempfile.TemporaryDirectory() as home:
        add_connection(server_folder, Path(home, "config.toml"))
        yield Control(plan.name, flower_environment(FLWR_HOME=home))


def nodes_of(server_folder: Path) -> list[RegisteredNode]:
    """Return the nodes that a fleet's SuperLink accepts."""
    return registered_nodes(
        FleetPlan.load(server_folder).control_address, (server_folder / "ca.crt").read_bytes()
    )


def register_keys(server_folder: Path, wait_seconds: float = 30) -> dict[str, bool]:
    """Register each key in `keys`, and revoke removed devices. Return, by device, whether it was new."""
    removed = removed_devices(server_folder)
    revoked = {flower_key(key.encode()) for key in removed.values() if key}
    with own_control(server_folder, wait_seconds) as control:
        known = {node.public_key: node.node_id for node in nodes_of(server_folder)}
        for key in revoked & known.keys():
            control.unregister(known[key])
        names = sorted(
            (name, key) for key, name in names_by_key(server_folder).items() if name not in removed
        )
        return {
            name: key not in known and control.register(server_folder / f"keys/{name}.pub")
            for name, key in names
        }


def add_connection(server_folder: Path, config_path: Path | None = None) -> Path:
    """Append the fleet to Flower's config.toml, unless it is there. Return that file."""
    plan, path = FleetPlan.load(server_folder), config_path or flower_config_path()
    entry = connection(plan, server_folder)
    text = path.read_text() if path.exists() else ""
    known = known_connections(path).get(plan.name)
    if known is None:
        # A new file also gets the local connection that Flower would have written into it.
        start = text or tomli_w.dumps({"superlink": {"default": "local", "local": {"address": ":local:"}}})
        write_atomically(path, f"{start}\n{tomli_w.dumps({'superlink': {plan.name: entry}})}")
    elif known != entry:
        raise FedsenseError(
            f"{path} already has another [superlink.{plan.name}]. Remove it, or init with another --name."
        )
    return path
