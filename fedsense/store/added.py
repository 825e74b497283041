"""A site's record of whom it has added to each run. The server never has their names."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from common.arrays import digest
from common.store.atomic import write_atomically

STATE_FOLDERS = ("device-state", "state")  # beside a simulation's model, and beside a real site's


def run_mark(run_id: str) -> str:
    return digest(run_id)[:16]


def note_added(root: Path, run_id: str, site: str, participants: Iterable[str]) -> None:
    path = root / f"added-{run_mark(run_id)}-{digest(site)[:16]}.json"
    write_atomically(path, json.dumps({site: sorted(participants)}))


def added_beside(model: Path, runs: Sequence[str]) -> tuple[dict[str, set[str]], bool]:
    return added_in([model.parent / name for name in STATE_FOLDERS], runs)


def added_in(folders: Sequence[Path], runs: Sequence[str]) -> tuple[dict[str, set[str]], bool]:
    """Return each site's participants, by the records in some folders, and whether no run lacks one."""
    found: dict[str, set[str]] = {}
    is_complete = True
    for run in runs:
        paths = [path for folder in folders for path in folder.glob(f"added-{run}-*.json")]
        is_complete &= bool(paths)
        for site, names in (item for path in paths for item in json.loads(path.read_bytes()).items()):
            found.setdefault(site, set()).update(names)
    return found, is_complete
