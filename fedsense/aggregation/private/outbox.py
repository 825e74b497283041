"""A device's masked replies. One that is asked for again is sent again, never made anew.

Two different uploads under one mask would give away their difference.
"""

import os
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from flwr.app import RecordDict

from common.errors import FedsenseError
from common.store.atomic import sync_folder, write_atomically
from fedsense.flower_private import content_bytes, content_of

KEPT_REPLIES = 8  # a visit has up to six


def reply_once(home: Path, context: str, seal: Callable[[], RecordDict]) -> RecordDict:
    """Return the one reply that is ever masked with a context. It is on disk before it leaves."""
    folder = home / "outbox"
    folder.mkdir(exist_ok=True)
    path, used = folder / f"{context}.reply", folder / "used.txt"
    with FileLock(folder / "lock"), used.open("a+") as contexts:
        contexts.seek(0)
        is_used = context in contexts.read()
        if not path.exists():
            if is_used:
                raise FedsenseError("it has answered this sum before, and no longer has that reply.")
            write_atomically(path, content_bytes(seal()))
        if not is_used:
            contexts.write(f"{context}\n")
            contexts.flush()
            os.fsync(contexts.fileno())
            sync_folder(folder)
        reply = content_of(path.read_bytes())
        for old in sorted(set(folder.glob("*.reply")) - {path}, key=os.path.getmtime)[: 1 - KEPT_REPLIES]:
            old.unlink()
    return reply
