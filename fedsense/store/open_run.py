"""The folder `open` of a run under `collect-for`: what has been asked and answered so far."""

import json
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from common.store import tensor_file
from common.store.atomic import write_atomically


class OpenRun:
    """Names and writes its files. It is deleted when the run has its model."""

    def __init__(self, path: Path) -> None:
        self.path, self._roll_call, self._owed = path, path / "roll-call", path / "owed.json"

    @property
    def run_id(self) -> str | None:
        """That of a run whose roll call has begun."""
        return (
            tensor_file.load(self._roll_call, "roll call")[1]["run-id"] if self._roll_call.exists() else None
        )

    def roll_call(self, run_id: str, request: bytes, members: list[str]) -> tuple[bytes, list[str]]:
        """Return the roll call's request and its members: the stored ones, or else these."""
        if not self._roll_call.exists():
            arrays = {"request": np.frombuffer(request, np.uint8)}
            tensor_file.save(self._roll_call, "roll call", arrays, {"run-id": run_id, "members": members})
        arrays, document = tensor_file.load(self._roll_call, "roll call")
        return arrays["request"].tobytes(), document["members"]

    def reply(self, call: int, device: str) -> Path:
        """Return the file of a device's reply to a roll call. A device is named as its key's file is."""
        return self.path / f"{device}.{call}.reply"

    def has_heard(self, device: str) -> bool:
        return self.reply(0, device).exists()

    def sum(self, server_round: int, name: str) -> Path:
        return self.path / f"{server_round}.{name}.sum"

    @property
    def has_sums(self) -> bool:
        return any(self.path.glob("*.sum"))

    def forget_round(self, server_round: int) -> None:
        """Delete the sums of a round that the checkpoint has taken in."""
        for path in self.path.glob(self.sum(server_round, "*").name):
            path.unlink()

    def note_owed(
        self, owed: Callable[[], dict[str, list[str]]], seconds: float, *, is_new: bool = False
    ) -> None:
        """Write what each device has yet to answer. A new wait ends in so many seconds."""
        if is_new:
            self._until = time.time() + seconds
        write_atomically(self._owed, json.dumps({"until": self._until, "owed": owed()}))

    def owed(self) -> tuple[dict[str, list[str]], float] | None:
        """Return what each device has yet to answer, and when the wait ends; None unless it is waiting."""
        with suppress(FileNotFoundError):
            noted = json.loads(self._owed.read_bytes())
            return noted["owed"], noted["until"]
        return None

    def stop_waiting(self) -> None:
        """Mark the run as one that only its user should resume."""
        self._owed.unlink(missing_ok=True)

    def delete(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
