"""Where a fleet's server has its folder and its state: where it was written, and where it is installed."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fedsense.fleet.plan import FleetPlan
from fedsense.fleet.units import SERVER, STATE_DIR
from fedsense.store.server_state import ServerState


class Server(NamedTuple):
    folder: Path
    state: ServerState


def server_folder_in(folder: Path) -> Path:
    """A command takes the server's folder, or the whole fleet's."""
    found = folder / "server" if (folder / "server").is_dir() else folder
    FleetPlan.load(found)
    return found


def copies_of_server(folder: Path) -> list[Server]:
    """Return a server's folder and then, if this fleet is installed on this machine, that copy."""
    own, installed = server_folder_in(folder), Path(SERVER)
    state = os.environ.get("FEDSENSE_STATE_DIR")
    service = Server(installed, ServerState(Path(state or f"{STATE_DIR}/server")))
    if own.resolve() == installed and service.state.path.exists():
        return [service]
    found = [Server(own, ServerState(own / (state or ".")))]
    with suppress(FileNotFoundError):
        if (
            own.resolve() != installed
            and (installed / "ca.crt").read_bytes() == (own / "ca.crt").read_bytes()
        ):
            found.append(service)
    return found
