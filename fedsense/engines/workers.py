"""Processes that work for a run or a study. loky starts them without running the user's script again."""

import os
import signal
import threading
import time

from loky import ProcessPoolExecutor

WATCH_SECONDS = 0.5


def _end_with(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(WATCH_SECONDS)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then stops its workers
    threading.Thread(target=watch, daemon=True).start()


def start_worker() -> ProcessPoolExecutor:
    """Return a pool of one process, so that its death costs one task. It cannot outlive this process."""
    return ProcessPoolExecutor(1, initializer=_end_with, initargs=(os.getpid(),))
