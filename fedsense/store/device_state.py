"""What a device remembers between rounds. Flower loses `context.state` on a restart."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from common.arrays import Arrays, digest
from common.names import id_key
from common.store import tensor_file

KEPT_RUNS = 3
PRIVATE = "private"  # a device's keys and ledger, which belong to no one run


def file_list_path(root: Path, run_id: str, device: str | None = None) -> Path:
    """Return where a run keeps the list of a device's recordings; simulated devices share one."""
    return root / f"files-{digest(run_id, device)[:16]}.safetensors"


class DeviceState:
    """One device's state in one run, a file a round.

    The server names the last round that it accepted from the device. State written after that
    round belongs to a reply that was lost or refused, so a repeated round starts from the same place.
    """

    def __init__(
        self, root: Path, run_id: str, device: str, accepted_round: int, participant: str = ""
    ) -> None:
        self._root = root
        self._folder = root / digest(run_id)[:16] / state_owner(device, participant)
        self._accepted = self._path(accepted_round)
        self._expects_state = accepted_round > 0
        self.was_lost = False

    def _path(self, server_round: int) -> Path:
        return self._folder / f"round-{server_round}.safetensors"

    def load(self) -> Arrays:
        """Return the state of the accepted round; nothing before the first, or if it is gone."""
        if self._accepted.exists():
            return tensor_file.load(self._accepted, "device state")[0]
        self.was_lost = self._expects_state
        return {}

    def save(self, server_round: int, state: Arrays) -> None:
        """Store this round's state. Keep the accepted round's, and only the latest few runs."""
        path = self._path(server_round)
        tensor_file.save(path, "device state", state, {"round": server_round})
        for old in self._folder.glob("round-*"):
            # A straggler may finish after a later round has, and must not delete that one.
            if old != self._accepted and int(old.stem.removeprefix("round-")) < server_round:
                old.unlink(missing_ok=True)
        run = self._folder.parent
        run.touch()
        runs = {path for path in self._root.iterdir() if path.is_dir() and path.name != PRIVATE}
        others = sorted(runs - {run}, key=lambda other: -other.stat().st_mtime)
        for old in others[KEPT_RUNS - 1 :]:
            shutil.rmtree(old, ignore_errors=True)


def state_owner(device: str, participant: str) -> str:
    """Return the name of a participant's folder. Both names come from outside, so neither is a path."""
    return digest(device)[:16] + (f"-{digest(id_key(participant))[:16]}" if participant else "")


def forget_participants(root: Path, participants: Iterable[str]) -> None:
    """Delete what training has left of some participants, in every run."""
    for name in participants:
        for folder in root.glob(f"*/*{state_owner('', name)[16:]}"):
            shutil.rmtree(folder, ignore_errors=True)
