"""Flower's ServerApp."""

import itertools
import json
from functools import partial
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from common.errors import FedsenseError
from fedsense.aggregation.private.membership import ROSTER_FILE
from fedsense.config.resolve import resolve_settings
from fedsense.flower_private import is_fleet, spare_idle_nodes, stop_blocking
from fedsense.report.progress import describe
from fedsense.runtime.enrolled import Enrolled
from fedsense.runtime.events import EVENT_MARK, LAUNCHER_KEY, Event, note
from fedsense.runtime.installing import send_to_the_rest
from fedsense.runtime.superlink_files import (
    PLAN_FILE,
    names_by_key,
    own_state_folder,
    removed_devices,
    scrub_superlink_database,
)
from fedsense.serve import serve
from fedsense.store.server_state import ServerState

app = ServerApp()


def _enrolled(folder: Path, superlink: str) -> Enrolled:
    roster = folder / ROSTER_FILE
    return Enrolled(
        names_by_key(folder),
        roster.read_bytes() if roster.exists() else b"",
        is_real=True,
        removed=partial(removed_devices, folder),
        state=ServerState(own_state_folder()) if (folder / PLAN_FILE).exists() else None,
        superlink=superlink,
    )


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Run with the settings of Flower's run config."""
    overrides = dict(context.run_config)
    launched_on = str(overrides.pop(LAUNCHER_KEY, ""))

    numbers = itertools.count(1)

    def tell(event: Event) -> None:
        if is_fleet(grid) and event["event"] in ("start", "round", "finished", "failed"):
            cause = scrub_superlink_database(own_state_folder())
            if cause and event["event"] in ("finished", "failed"):
                note(
                    tell,
                    f"Warning: uploads may be left in the SuperLink's files until the next run. {cause}.",
                )
        line = (
            f"\n{EVENT_MARK}{json.dumps(event | {'number': next(numbers)})}"
            if launched_on
            else describe(event)
        )
        print(f"{line}\n", end="", flush=True)  # one write, so that no other thread's line lands inside it

    try:
        enrolled = Enrolled()
        if is_fleet(grid):
            stop_blocking(grid)
            enrolled = _enrolled(Path(), launched_on or "NAME")  # its SuperExec runs in the server's folder
        else:
            spare_idle_nodes()
        settings = resolve_settings(overrides, on_fleet=is_fleet(grid))
        assert settings.output_dir is not None
        if enrolled.state:
            enrolled.state.note_run(settings.output_dir)
        tell({"event": "finished", "summary": serve(grid, settings, tell, enrolled=enrolled)})
        send_to_the_rest(grid, enrolled, settings.output_dir)
    except (FedsenseError, OSError) as error:
        tell({"event": "failed", "text": str(error)})
        raise FedsenseError(str(error)) from None  # so that Flower marks the run as failed
