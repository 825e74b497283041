"""`fedsense bench`."""

from pathlib import Path
from typing import Annotated

import typer

from common.errors import FedsenseError, not_a_choice
from fedsense.commands.options import Assignments, read_overrides


def bench(
    study_file: Annotated[Path, typer.Argument(metavar="STUDY.yaml")],
    assignments: Assignments = None,
    output_dir: Annotated[
        Path, typer.Option(help="Where runs and results go. Studies here share equal runs.")
    ] = Path("results"),
    engine: Annotated[
        str, typer.Option(help="local (this machine) or ray (the cluster at RAY_ADDRESS).")
    ] = "local",
    jobs: Annotated[int | None, typer.Option(min=1, help="Runs at once. Default: one for each core.")] = None,
) -> None:
    """Run a grid of settings and seeds, and write tables and plots. Run it again to resume."""
    from loky import cpu_count

    from fedsense.api import ENGINES
    from fedsense.report.progress import progress_bar
    from fedsense.research.study.bench import run_study, write_results
    from fedsense.research.study.cells import CellStore, Outcome, process_runner, ray_runner
    from fedsense.research.study.figures import VOTE, figures_of
    from fedsense.research.study.formats import as_markdown
    from fedsense.research.study.plan import Cell, arms, read_study
    from fedsense.research.study.results import main_tables
    from fedsense.research.study.setup import setup_tables

    if engine not in ENGINES:
        raise not_a_choice("engine", engine, ENGINES)
    study = read_study(study_file, read_overrides(None, assignments))
    planned = arms(study)
    runner = ray_runner(jobs) if engine == "ray" else process_runner(jobs or cpu_count())
    with runner as (run, at_once), progress_bar("Runs") as bar:

        def show(cell: Cell, outcome: Outcome, done: int, total: int) -> None:
            figures, result = figures_of(outcome), outcome.get("error", "finished")
            for key, words in ((VOTE, " by majority vote"), ("accuracy", "")):
                if figures.get(key) is not None and not outcome.get("too_little"):
                    result = f"{figures[key]:.1%}{words}"
            bar.say(f"[{done}/{total}] {cell.name}: {result}")
            bar.advance(done, total)

        results = run_study(study, planned, CellStore(output_dir.absolute() / "cells", run, at_once, show))
    page = write_results(study, results, output_dir, study_file.stem)
    print(as_markdown(study.title, [*setup_tables(study, results)[:1], *main_tables(results, study)]))
    print(f"Wrote {page}, and .csv, .md and .tex beside it.")
    if failed := [o for result in results for o in result.outcomes.values() if o["status"] != "finished"]:
        raise FedsenseError(f"{len(failed)} runs failed, the first with: {failed[0]['error']}")
