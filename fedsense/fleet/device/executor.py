"""A process for each message, so that a crash or a leak costs that message alone."""

import atexit
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import forkserver
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from flwr.app import Context, Message

# A process with threads cannot be forked safely. A child starts those that its run asks for.
FORKING_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
    "PYTHONSAFEPATH": "1",  # nothing is imported from the folder that a run writes to
}
# Work that the server no longer waits for still fills the cache, so only a hang is ended.
OVERTIME_SECONDS = 3600
Handler = Callable[[Message, Context], Message]


def _installed_app(message: Message, context: Context) -> Message:
    from fedsense.fleet.device.confinement import confined_app

    return confined_app(message, context)


def _work(handle: Handler, message: Message, context: Context, pipe: Connection) -> None:
    with suppress(OSError):  # if memory runs out, Linux then ends this process and no other
        Path("/proc/self/oom_score_adj").write_text("1000")
    pipe.send(handle(message, context))


def _cause_of(exit_code: int | None) -> str:
    if exit_code is None or exit_code >= 0:
        return f"its process for this message ended with code {exit_code}. The device's log has more."
    hint = ", most likely for lack of memory" if -exit_code == signal.SIGKILL else ""
    return f"its process for this message was ended by {signal.Signals(-exit_code).name}{hint}."


def _ensure_fork_server() -> None:
    """Start it, or start it afresh if its socket has been cleaned away. Python has no public way to."""
    server: Any = forkserver._forkserver
    if server._forkserver_address and Path(server._forkserver_address).exists():
        return
    with suppress(FileNotFoundError):
        server._stop()
    # systemd's folder for a service is never cleaned while that runs, as the temporary one is.
    folder = tempfile.mkdtemp(prefix="fedsense-", dir=os.environ.get("RUNTIME_DIRECTORY"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    multiprocessing.current_process()._config["tempdir"] = folder  # type: ignore[attr-defined]
    forkserver.ensure_running()


class Executor:
    """On Linux, forks from a process that has done the imports and nothing else. Elsewhere, spawns."""

    def __init__(self, handle: Handler = _installed_app, *, forks: bool = sys.platform == "linux") -> None:
        os.environ.update(FORKING_ENVIRONMENT)
        self._handle = handle
        self._process = (
            multiprocessing.get_context("forkserver") if forks else multiprocessing.get_context("spawn")
        ).Process
        self._forks = forks
        if forks:
            # A child runs the command's script again.
            forkserver.set_forkserver_preload(["fedsense.cli", "fedsense.fleet.device.warm"])
            _ensure_fork_server()

    def answer(self, message: Message, context: Context) -> Message | str:
        """Return the reply, or why there is none."""
        if self._forks:
            _ensure_fork_server()
        ours, theirs = multiprocessing.Pipe(duplex=False)
        child = self._process(target=_work, args=(self._handle, message, context, theirs))
        with ours:
            with theirs:
                child.start()
            try:
                if not ours.poll(message.metadata.ttl + OVERTIME_SECONDS):
                    return "its process for this message hung, and was ended."
                reply: Message = ours.recv()
                return reply
            except (EOFError, OSError):
                child.join(5)
                return _cause_of(child.exitcode)
            finally:
                child.kill()
                child.join()
                child.close()
