"""What a fleet's server keeps beside its runs: where they are, and which model is on its way."""

import json
import time
import uuid
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from common.store.atomic import write_atomically

DELIVERY_DAYS = 30


@dataclass(frozen=True)
class Delivery:
    """The devices that have yet to get a run's model."""

    run: str
    awaited: list[str]
    until: float = field(default_factory=lambda: time.time() + DELIVERY_DAYS * 86_400)
    token: str = field(default_factory=lambda: uuid.uuid4().hex)


class ServerState:
    """The server's state folder."""

    def __init__(self, path: Path) -> None:
        self.path, self._runs, self._delivery = path, path / "runs.jsonl", path / "delivery.json"
        self.delivering = FileLock(path / "delivery.lock")

    def runs(self) -> list[Path]:
        """Return the folders of the runs that the fleet has had, as far as they are still there."""
        lines = self._runs.read_text().splitlines() if self._runs.exists() else []
        return [path for path in map(Path, map(json.loads, dict.fromkeys(lines))) if path.is_dir()]

    def note_run(self, folder: Path) -> None:
        with self._runs.open("a") as runs:
            runs.write(json.dumps(str(folder.absolute())) + "\n")

    def delivery(self) -> Delivery | None:
        """Return that of the newest model, unless it is done or its time is up."""
        found = Delivery(**json.loads(self._delivery.read_bytes())) if self._delivery.exists() else None
        return found if found and found.awaited and time.time() < found.until else None

    def note_delivery(self, delivery: Delivery) -> None:
        write_atomically(self._delivery, json.dumps(asdict(delivery)))

    @property
    def is_delivering(self) -> bool:
        with suppress(Timeout), self.delivering.acquire(timeout=0):
            return False
        return True
