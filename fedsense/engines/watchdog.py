"""Runs a command, and ends it and all its descendants when standard input closes.

The launcher holds the other end of that pipe, so nothing is left behind however the launcher dies.
Flower and Ray start their helpers in sessions of their own, where a process group cannot reach them.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import psutil

PR_SET_CHILD_SUBREAPER = 36
GRACE_SECONDS = 1


def _end(processes: set[psutil.Process]) -> None:
    for stop in (psutil.Process.terminate, psutil.Process.kill, psutil.Process.kill):
        processes = processes | set(psutil.Process().children(recursive=True))
        for process in processes:
            with suppress(psutil.Error):
                stop(process)
        processes = set(psutil.wait_procs(processes, timeout=GRACE_SECONDS)[1])


def main(command: list[str]) -> int:
    """Return the command's exit code if it ended by itself, else 0."""
    if sys.platform == "linux":  # orphans then become our children instead of init's
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    is_released = threading.Event()

    def await_launcher() -> None:
        os.read(sys.stdin.fileno(), 1)
        is_released.set()

    signal.signal(signal.SIGTERM, lambda *_: is_released.set())
    threading.Thread(target=await_launcher, daemon=True).start()
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    seen: set[psutil.Process] = set()
    try:
        while child.poll() is None and not is_released.wait(0.5):
            if sys.platform != "linux":
                seen |= set(psutil.Process().children(recursive=True))
        return child.returncode or 0
    finally:
        _end(seen)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
