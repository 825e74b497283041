"""Sampling the CPU time and memory of the processes that Flower starts."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from benchmarks.measure import peak_megabytes


@contextmanager
def watching(program: str, interval: float) -> Iterator[dict[int, tuple[float, float]]]:
    """Yield the CPU seconds and peak megabytes of each descendant that runs `program`, in starting order."""
    usage: dict[int, tuple[float, float]] = {}
    is_done = threading.Event()

    def watch() -> None:
        while not is_done.wait(interval):
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error, OSError):
                    if program in " ".join(process.cmdline()[:2]) and (
                        megabytes := peak_megabytes(process.pid)
                    ):
                        usage[process.pid] = sum(process.cpu_times()[:2]), megabytes

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield usage
    finally:
        is_done.set()
        watcher.join()
