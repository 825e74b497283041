"""Running a study's cells side by side. A finished cell is never run again, and a stopped one resumes."""

import json
import logging
import os
import queue
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from common.errors import FedsenseError, require_extra
from common.store.atomic import write_atomically
from fedsense.engines.simulation import wants_gpu
from fedsense.engines.workers import start_worker
from fedsense.environment import switches
from fedsense.research.study.plan import Cell
from fedsense.runtime.continuation import is_sum_of_windows
from fedsense.runtime.events import Event
from fedsense.store.run_folder import RunFolder, Summary

# A summary with a "curve" of (round, accuracy) pairs; or {"status": "failed", "error": ...}.
Outcome = dict[str, Any]
Runner = Callable[[Cell, Path], Outcome]


def _failure(reason: object) -> Outcome:
    return {"status": "failed", "error": str(reason)}


def run_cell(cell: Cell, folder: Path) -> Outcome:
    """Run or resume one cell in this process."""
    from fedsense.engines.local import run_local

    run, events = RunFolder(folder), list[Event]()
    settings = cell.settings.replace(output_dir=folder, resume=run.checkpoint.exists(), workers=1)
    try:
        summary: Summary = run_local(settings, events.append, report=False, inspects=False)
    except Exception as error:
        return _failure(error if isinstance(error, FedsenseError) else repr(error))
    scored = [record for record in run.read_metrics() if "accuracy" in record.get("evaluation", {})]
    curve = [(record["round"], record["evaluation"]["accuracy"]) for record in scored]
    if is_sum_of_windows(settings):  # it needs one round, however many the study gives the others
        curve = [(1, accuracy) for _, accuracy in curve[-1:]]
    return summary | {
        "curve": curve,
        "idle_keys": "".join(e["text"].removeprefix("Warning: ") for e in events if e.get("is_about_keys")),
    }


@contextmanager
def process_runner(jobs: int) -> Iterator[tuple[Runner, int]]:
    """Yield a runner on `jobs` processes of this machine, and how many cells it takes at once."""
    workers, idle, is_over = [start_worker() for _ in range(jobs)], queue.SimpleQueue[int](), False
    for number in range(jobs):
        idle.put(number)

    def run(cell: Cell, folder: Path) -> Outcome:
        number = idle.get()
        try:
            outcome: Outcome = workers[number].submit(run_cell, cell, folder).result()
        except futures.BrokenExecutor:
            workers[number] = workers[number] if is_over else start_worker()
            return _failure("its process died, perhaps for lack of memory")
        finally:
            idle.put(number)
        return outcome

    try:
        yield run, jobs
    finally:
        is_over = True
        for worker in workers:
            worker.shutdown(kill_workers=True)


@contextmanager
def ray_runner(jobs: int | None) -> Iterator[tuple[Runner, int]]:
    """Yield a runner on the Ray cluster that RAY_ADDRESS names, and how many cells it takes at once."""
    require_extra("simulation", "--engine ray", "ray")
    if not os.environ.get("RAY_ADDRESS"):
        raise FedsenseError(
            "Set RAY_ADDRESS to your Ray cluster. On one machine, the local engine uses all cores."
        )
    os.environ.update(switches(os.environ["RAY_ADDRESS"]))
    import ray

    try:
        ray.init(logging_level=logging.ERROR)
    except ConnectionError as error:
        raise FedsenseError(f"Cannot reach the Ray cluster: {error}") from None
    remote, has_gpus = ray.remote(run_cell), bool(ray.cluster_resources().get("GPU"))

    def run(cell: Cell, folder: Path) -> Outcome:
        needs = {"num_cpus": cell.settings.threads, "num_gpus": int(wants_gpu(cell.settings, has_gpus))}
        try:
            outcome: Outcome = ray.get(remote.options(**needs).remote(cell, folder))
        except ray.exceptions.RayError as error:
            return _failure(error)
        return outcome

    try:
        yield run, jobs or max(int(ray.cluster_resources().get("CPU", 1)), 1)
    finally:
        ray.shutdown()


@dataclass(frozen=True)
class CellStore:
    """The `cells` folder: a run folder for each cell and, beside it, the outcome once it has finished."""

    folder: Path
    runner: Runner
    jobs: int
    on_outcome: Callable[[Cell, Outcome, int, int], None]

    def outcomes(self, cells: Iterable[Cell]) -> dict[str, Outcome]:
        """Return each cell's outcome by its name, running those that have none.

        Failed cells are tried again.
        """
        wanted = {cell.name: cell for cell in cells}
        found = {}
        for name in wanted:
            with suppress(OSError, ValueError):
                found[name] = json.loads((self.folder / f"{name}.json").read_bytes())
        pool = futures.ThreadPoolExecutor(self.jobs)
        try:
            pending = {
                pool.submit(self.runner, cell, self.folder / name): cell
                for name, cell in wanted.items()
                if name not in found
            }
            for future in futures.as_completed(pending):
                cell = pending[future]
                outcome = found[cell.name] = future.result()
                if outcome["status"] == "finished":
                    write_atomically(self.folder / f"{cell.name}.json", json.dumps(outcome))
                self.on_outcome(cell, outcome, len(found), len(wanted))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        return found
