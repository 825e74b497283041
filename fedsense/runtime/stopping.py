"""What is said and written when a run stops before its end."""

import shlex
import traceback
from contextlib import suppress

from common.errors import FedsenseError, ResumableError, is_out_of_memory, out_of_memory
from fedsense.registry import METHODS
from fedsense.runtime.summary import progress_summary
from fedsense.store.run_folder import RunFolder


def status_of(folder: RunFolder) -> str | None:
    """Return what a run's summary says of it, if this machine has one."""
    with suppress(FedsenseError, MemoryError, KeyError, TypeError):
        return str(folder.read_summary()["status"])
    return None


def mark_stopped(
    folder: RunFolder, error: BaseException, wait_seconds: float = 0, *, earlier_status: str | None = None
) -> None:
    """Record why a run stopped, if it was running and nobody holds the folder.

    `earlier_status` is from before the run was told to stop, which can make its server record a failure.
    """
    status_before = earlier_status or status_of(folder)
    if status_before is None:
        return
    with suppress(FedsenseError, OSError, MemoryError, KeyError, TypeError), folder.locked(wait_seconds):
        if isinstance(error, FedsenseError | KeyboardInterrupt):  # and not the server going down
            folder.open.stop_waiting()
        if status_before != "running" or status_of(folder) == "finished":
            return
        status = "failed" if isinstance(error, Exception) else "interrupted"
        summary = progress_summary(status, folder.stored_settings(), folder.load_checkpoint(), folder)
        folder.write_summary(summary | {"error": str(error) or type(error).__name__})


def explained(error: BaseException, strategy: str, folder: RunFolder, superlink: str) -> BaseException:
    """Name the plug-in behind an error, and say how to go on if more of something would mend it."""
    plugin = "" if strategy in METHODS else f"The plug-in '{strategy}' stopped. "
    if not (isinstance(error, ResumableError) or is_out_of_memory(error)):
        if not plugin or isinstance(error, FedsenseError | OSError) or not isinstance(error, Exception):
            return error
        place = traceback.extract_tb(error.__traceback__)[-1]
        return FedsenseError(
            f"{plugin}{type(error).__name__}: {error} ({place.filename}, line {place.lineno})"
        )
    cause = f"{plugin}{error if isinstance(error, FedsenseError) else out_of_memory(error)}"
    if not folder.checkpoint.exists():
        return FedsenseError(
            f"{cause} No round was trained, so there is nothing to resume in {folder.path}: run the same "
            "command again."
        )
    fleet = f"--superlink {shlex.quote(superlink)} " if superlink else ""
    return FedsenseError(
        f"{cause} To go on from the last finished round: fedsense run {fleet}resume=true "
        f"output-dir={shlex.quote(str(folder.path))}"
    )
