"""The files of a SuperLink that `fleet init` set up. A fleet's ServerApp runs among them."""

import json
import os
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

from common.errors import FedsenseError

BUSY_SECONDS = 5
PLAN_FILE, REMOVED_FILE = "fleet.json", "removed.json"


def own_state_folder() -> Path:
    """The start scripts put Flower's home in it."""
    return Path(os.environ.get("FLWR_HOME", ".")).parent


def scrub_superlink_database(state: Path, forgotten: Iterable[str] = ()) -> str | None:
    """Drop deleted uploads, which SQLite keeps in its log and its free pages. Return why not, if that fails.

    The lines of the runs' logs that name a `forgotten` device go too.
    """
    path = state / "state.db"
    if not path.is_file():
        return None
    try:
        with closing(sqlite3.connect(path, BUSY_SECONDS, isolation_level=None)) as database:
            database.execute("PRAGMA temp_store = MEMORY")
            for device in forgotten:
                database.execute("DELETE FROM task_logs WHERE instr(log, ?)", [device])
            database.execute("VACUUM")
            is_busy = database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
    except sqlite3.Error as error:
        return f"{path}: {error}"
    return f"{path} was busy" if is_busy else None


def flower_key(public_key: bytes) -> bytes:
    """Return an OpenSSH public key as a SuperLink lists it."""
    form = (serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    return serialization.load_ssh_public_key(public_key).public_bytes(*form)


def names_by_key(server_folder: Path) -> dict[bytes, str]:
    """Return the devices' names by their public keys in Flower's form; none outside a server's folder."""
    names = {}
    for path in server_folder.glob("keys/*.pub") if (server_folder / PLAN_FILE).exists() else ():
        try:
            names[flower_key(path.read_bytes())] = path.stem
        except (ValueError, UnsupportedAlgorithm):
            raise FedsenseError(
                f"{path.absolute()} is not a public key. Copy it again, or delete it."
            ) from None
    return names


def removed_devices(server_folder: Path) -> dict[str, str]:
    """Return the devices that `fleet remove` has withdrawn, each with the public key that it had."""
    path = server_folder / REMOVED_FILE
    return dict(json.loads(path.read_bytes())) if path.exists() else {}
