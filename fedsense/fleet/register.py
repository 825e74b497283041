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


@contextmanager
def own_control(server_folder: Path) -> Iterator[Control]:
    """Yield the control API of a fleet's SuperLink, whatever Flower's config says."""
    plan = FleetPlan.load(server_folder)
    if not await_port(plan.control_host, plan.control_port):
        raise FedsenseError(
            f"No SuperLink listens on {plan.control_address}. Start {server_folder}/start-superlink.sh."
        )
    with tempfile.TemporaryDirectory() as home:
        add_connection(server_folder, Path(home, "config.toml"))
        yield Control(plan.name, flower_environment(FLWR_HOME=home))


def register_keys(server_folder: Path) -> dict[str, bool]:
    """Register each key in the server's `keys` folder. Return, by device, whether it was new."""
    with own_control(server_folder) as control:
        return {key.stem: control.register(key) for key in sorted((server_folder / "keys").glob("*.pub"))}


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
