"""Timing, and peak memory. Memory is read from /proc, so the benchmarks need Linux."""

import multiprocessing
import re
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from fedsense.config.resolve import resolve_settings
from fedsense.engines.local import run_local
from fedsense.runtime.events import Listener
from fedsense.store.run_folder import RunFolder

Report = Callable[[float], None]  # takes a round's seconds, and returns when it is time for the next


def cpu_milliseconds(works: list[Callable[[], object]], repeats: int = 15) -> list[float]:
    """Return each work's median CPU time. They take turns, so that a drifting machine slows all alike."""
    times: list[list[float]] = [[] for _ in works]
    for _ in range(repeats):
        for work, own in zip(works, times, strict=True):
            started = time.process_time()
            work()
            own.append(1000 * (time.process_time() - started))
    return [statistics.median(own) for own in times]


def _take_turns(work: Callable[[Report], None], referee: Connection) -> None:
    def report(seconds: float) -> None:
        referee.send(seconds)
        if not referee.recv():
            raise SystemExit

    work(report)


def taking_turns(works: list[Callable[[Report], None]], turns: int) -> list[list[float]]:
    """Run endless works in a process each, one round at a time in turn, and return the seconds reported."""
    context, processes, pipes = multiprocessing.get_context("spawn"), [], []
    for work in works:
        ours, theirs = context.Pipe()
        processes.append(context.Process(target=_take_turns, args=(work, theirs), daemon=True))
        processes[-1].start()
        theirs.close()
        pipes.append(ours)
    seconds = [[pipe.recv()] for pipe in pipes]
    for _ in range(turns - 1):
        for pipe, own in zip(pipes, seconds, strict=True):
            pipe.send(True)
            own.append(pipe.recv())
    for pipe, process in zip(pipes, processes, strict=True):
        pipe.send(False)
        process.join()
    return seconds


def peak_megabytes(process_id: int | str = "self") -> float:
    """Return the most memory that a process has held; 0 for one that has ended."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process_id}/status").read_text())
    return int(found[1]) * 1024 / 1e6 if found else 0.0


def _measured(work: Callable[..., Any], *arguments: object) -> tuple[Any, float, float]:
    started = time.perf_counter()
    result = work(*arguments)
    return result, time.perf_counter() - started, peak_megabytes()


def in_new_process(work: Callable[..., Any], *arguments: object) -> tuple[Any, float, float]:
    """Return the work's result, its seconds and its process's peak megabytes."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measured, work, *arguments).result()


def round_seconds(settings: dict[str, object], listener: Listener = lambda _: None) -> list[float]:
    """Run on the local engine, and return the seconds of each round that had no evaluation."""
    summary = run_local(resolve_settings({"evaluate-every": 10**6, **settings}), listener, report=False)
    records = RunFolder(Path(summary["output_dir"])).read_metrics()
    return [record["seconds"] for record in records if "evaluation" not in record]
