"""The folder `open` of a run under `collect-for`: what has been asked and answered so far."""

import json
import shutil
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from common.store import tensor_file
from common.store.atomic import write_atomically


class OpenRun:
    """Names and writes its files. It is deleted when the run has its model."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._roll_call = path / "roll-call"
        self._ended = path / "roll-call-ended"
        self._owed = path / "owed.json"

    @property
    def run_id(self) -> str | None:
        """That of a run whose roll call has begun."""
        return (
            tensor_file.load(self._roll_call, "roll call")[1]["run-id"] if self._roll_call.exists() else None
        )

    def roll_call(self, run_id: str, request: bytes, members: list[str]) -> tuple[bytes, list[str]]:
        """Return the roll call's request and its members: the stored ones, or else these."""
        if not self._roll_call.exists() or tensor_file.load(self._roll_call, "roll call")[1].get(
            "is-outdated"
        ):
            for path in self.path.glob("*.reply"):
                path.unlink()
            arrays = {"request": np.frombuffer(request, np.uint8)}
            tensor_file.save(self._roll_call, "roll call", arrays, {"run-id": run_id, "members": members})
        arrays, document = tensor_file.load(self._roll_call, "roll call")
        return arrays["request"].tobytes(), document["members"]

    def _reply(self, call: int, device: str) -> Path:
        return self.path / f"{device}.{call}.reply"  # a device is named as its key's file is

    def reply(self, call: int, device: str) -> bytes:
        """Return a device's reply to a roll call, or nothing."""
        return self._reply(call, device).read_bytes() if self._reply(call, device).exists() else b""

    def keep_reply(self, call: int, device: str, reply: bytes) -> None:
        write_atomically(self._reply(call, device), reply)

    def has_heard(self, device: str) -> bool:
        return self._reply(0, device).exists()

    def end_roll_call(self) -> None:
        self._ended.touch()

    @property
    def has_ended_roll_call(self) -> bool:
        return self._ended.exists()

    def sum(self, server_round: int, name: str) -> Path:
        return self.path / f"{server_round}.{name}.sum"

    def forget_round(self, server_round: int) -> None:
        """Delete the sums of a round that the checkpoint has taken in."""
        for path in self.path.glob(self.sum(server_round, "*").name):
            path.unlink()

    def note_owed(self, owed: dict[str, list[str]], seconds: float) -> None:
        """Write what each device has yet to answer. The wait ends in so many seconds."""
        write_atomically(self._owed, json.dumps({"until": time.time() + seconds, "owed": owed}))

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
