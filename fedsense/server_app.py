"""Flower's ServerApp."""

import itertools
import json
import sys
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from common.errors import FedsenseError
from fedsense.aggregation.private.membership import ROSTER_FILE
from fedsense.config.resolve import resolve_settings
from fedsense.flower_private import is_fleet, stop_blocking
from fedsense.report.progress import describe
from fedsense.runtime.events import EVENT_MARK, LAUNCHER_KEY, Event, note
from fedsense.runtime.roster import Enrolled
from fedsense.runtime.superlink_files import names_by_key, scrub_superlink_database
from fedsense.serve import serve

# Flower's simulator searches all waiting messages once for each node, in a thread of this process. With
# hundreds of nodes that thread never rests, and at Python's usual 5 ms it holds up those that feed Ray.
THREAD_SWITCH_SECONDS = 0.0002

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Run with the settings of Flower's run config."""
    sys.setswitchinterval(THREAD_SWITCH_SECONDS)
    overrides = dict(context.run_config)
    is_launched = overrides.pop(LAUNCHER_KEY, False)

    numbers = itertools.count(1)

    def tell(event: Event) -> None:
        if is_fleet(grid) and event["event"] in ("start", "round", "finished", "failed"):
            cause = scrub_superlink_database()
            if cause and event["event"] in ("finished", "failed"):
                note(
                    tell,
                    f"Warning: uploads may be left in the SuperLink's files until the next run. {cause}.",
                )
        line = (
            f"\n{EVENT_MARK}{json.dumps(event | {'number': next(numbers)})}"
            if is_launched
            else describe(event)
        )
        print(f"{line}\n", end="", flush=True)  # one write, so that no other thread's line lands inside it

    try:
        enrolled = Enrolled()
        if is_fleet(grid):
            stop_blocking(grid)
            roster = Path(ROSTER_FILE)  # a fleet's SuperExec runs in the server's folder
            enrolled = Enrolled(names_by_key(Path()), roster.read_bytes() if roster.exists() else b"", True)
        summary = serve(grid, resolve_settings(overrides, on_fleet=is_fleet(grid)), tell, enrolled=enrolled)
        tell({"event": "finished", "summary": summary})
    except (FedsenseError, OSError) as error:
        tell({"event": "failed", "text": str(error)})
        raise FedsenseError(str(error)) from None  # so that Flower marks the run as failed
