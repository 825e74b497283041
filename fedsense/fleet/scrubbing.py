"""Taking deleted uploads out of the SuperLink's files. SQLite keeps them in its log and its free pages."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

BUSY_SECONDS = 5


def scrub_superlink_database() -> str | None:
    """Rewrite the database of a SuperLink that `fleet init` set up here. Return why not, if that fails."""
    # The start scripts put both in the state folder.
    path = Path(os.environ.get("FLWR_HOME", ".")).parent / "state.db"
    if not path.is_file():
        return None
    try:
        with closing(sqlite3.connect(path, BUSY_SECONDS, isolation_level=None)) as database:
            database.execute("PRAGMA temp_store = MEMORY")
            database.execute("VACUUM")
            is_busy = database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
    except sqlite3.Error as error:
        return f"{path}: {error}"
    return f"{path} was busy" if is_busy else None
