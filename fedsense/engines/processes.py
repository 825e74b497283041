"""Starting Flower's programs quietly, and making sure that they end."""

import os
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from common.errors import FedsenseError
from fedsense.environment import switches

START_SECONDS = 120
LOG_TAIL_CHARACTERS = 2000


def scripts_dir() -> Path:
    """Return the folder of this Python environment's programs."""
    return Path(sysconfig.get_path("scripts"))


def flower_environment(**extra: str) -> dict[str, str]:
    """Return the environment for Flower's programs, which find each other on PATH."""
    path = os.pathsep.join([str(scripts_dir()), os.environ.get("PATH", os.defpath)])
    return {
        **os.environ,
        **switches(os.environ.get("RAY_ADDRESS", "")),
        "PATH": path,
        "PYTHONUNBUFFERED": "1",
        **extra,
    }


def free_ports(count: int) -> list[int]:
    """Return distinct loopback ports that are free now."""
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


@contextmanager
def with_watchdog(
    command: Sequence[str], environment: Mapping[str, str], folder: Path, log: Path | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Run `command` for the block, then end it and its descendants. Output goes to `log`, or to a pipe."""
    # Run by path, so that the watchdog starts fast and imports nothing of ours.
    watchdog = [sys.executable, "-P", str(Path(__file__).with_name("watchdog.py")), *command]
    with ExitStack() as stack:
        output = stack.enter_context(log.open("ab")) if log else subprocess.PIPE
        # In its own session, Ctrl-C reaches only the launcher, which then stops things in order.
        process = subprocess.Popen(
            watchdog,
            env=environment,
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            yield process
        finally:
            assert process.stdin is not None
            process.stdin.close()
            process.wait()
            if process.stdout:
                process.stdout.close()


def await_port(
    host: str, port: int, seconds: float = 30, is_hopeless: Callable[[], bool] = lambda: False
) -> bool:
    """Wait until something listens on a port. Return whether it does."""
    deadline = time.monotonic() + seconds
    while not is_hopeless() and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection((host, port), timeout=1):
            return True
        time.sleep(0.1)
    return False


def await_superlink(port: int, process: subprocess.Popen[bytes], log: Path) -> None:
    """Wait until the SuperLink that `process` runs listens on a loopback port."""
    if not await_port("127.0.0.1", port, START_SECONDS, lambda: process.poll() is not None):
        tail = log.read_text(errors="replace")[-LOG_TAIL_CHARACTERS:]
        raise FedsenseError(f"Flower's SuperLink did not start. Its log ends:\n{tail}")
