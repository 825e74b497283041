"""`fedsense run` and `fedsense report`."""

from pathlib import Path
from typing import Annotated

import typer

from fedsense.commands.options import Assignments, ConfigFile, read_overrides


def run(
    assignments: Assignments = None,
    config: ConfigFile = None,
    engine: Annotated[str, typer.Option(help="local (without Ray) or ray (Flower's simulation).")] = "local",
    superlink: Annotated[
        str | None, typer.Option(metavar="NAME", help="Run on this real fleet instead.")
    ] = None,
) -> None:
    """Train a model, and write a run folder."""
    from fedsense import api
    from fedsense.report.progress import closing_summary

    overrides = read_overrides(config, assignments)
    result = api.run(overrides, engine=engine, superlink=superlink, progress=True)
    print(closing_summary(result.summary | {"output_dir": result.output_dir}))


def report(run_dir: Annotated[Path, typer.Argument(metavar="RUN_FOLDER")]) -> None:
    """Write a run's report.html again, also while it is running."""
    from fedsense.report.run_page import write_report
    from fedsense.store.run_folder import RunFolder

    folder = RunFolder(run_dir)
    write_report(folder)
    print(folder.report)
