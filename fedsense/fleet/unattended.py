"""What the server's timers do: train each night, and take up the runs that a restart has cut off."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common.errors import FedsenseError
from common.options import Overrides
from fedsense.fleet.places import Server
from fedsense.store.server_state import ServerState

BOOT_SECONDS = 900  # systemd counts the SuperLink as started before it listens


def cut_off_runs(state: ServerState) -> list[Path]:
    """Return the runs that were waiting for devices, and that no process holds any longer."""
    from fedsense.store.run_folder import RunFolder

    found = [run for run in state.runs() if RunFolder(run).open.owed() and not RunFolder(run).is_in_use]
    if (delivery := state.delivery()) and not state.is_delivering:
        found += [run for run in [Path(delivery.run)] if run.exists() and not RunFolder(run).is_in_use]
    return list(dict.fromkeys(found))


def _run(server: Server, overrides: Overrides) -> str:
    from fedsense.engines.superlink import run_through
    from fedsense.fleet.register import own_control
    from fedsense.report.progress import closing_summary, describe

    with own_control(server.folder, BOOT_SECONDS) as control:
        return closing_summary(run_through(control, overrides, lambda e: print(describe(e), flush=True)))


def resume_all(server: Server) -> Iterator[str]:
    """Resume them side by side, since each may wait for days. Yield how each has ended."""

    def resume(run: Path) -> str:
        try:
            return _run(server, {"resume": True, "output-dir": str(run)})
        except FedsenseError as error:
            return f"{run} has stopped. {error}"

    runs = cut_off_runs(server.state)
    with ThreadPoolExecutor(len(runs) or 1) as pool:
        yield from pool.map(resume, runs)


def train_again(server: Server) -> str:
    """Run with the settings of nightly.yaml, from the last nightly model."""
    from fedsense.config.stored_config import read_config
    from fedsense.fleet.folder import NIGHTLY_FILE
    from fedsense.store.run_folder import RunFolder

    home = server.state.path.absolute() / "nightly"
    earlier = [RunFolder(path) for path in sorted(home.glob("*/"))]
    if earlier and (earlier[-1].open.owed() or earlier[-1].is_in_use):
        return f"{earlier[-1].path} is still open, so no new run was started."
    start = next(({"init-model": str(run.path)} for run in reversed(earlier) if run.model.exists()), {})
    own = {"output-dir": str(home / time.strftime("%Y-%m-%d-%H%M%S", time.gmtime()))}
    return _run(server, {**read_config(server.folder / NIGHTLY_FILE), **start, **own})
