"""`fedsense run`, `fedsense table` and `fedsense report`."""

from pathlib import Path
from typing import Annotated

import typer

from fedsense.commands.options import Assignments, ConfigFile, print_table, read_overrides, warnings_shown

Engine = Annotated[str, typer.Option(help="local (without Ray) or ray (Flower's simulation).")]
SuperLink = Annotated[str | None, typer.Option(metavar="NAME", help="Run on this real fleet instead.")]


def run(
    assignments: Assignments = None,
    config: ConfigFile = None,
    engine: Engine = "local",
    superlink: SuperLink = None,
) -> None:
    """Train a model, and write a run folder."""
    from fedsense import api
    from fedsense.report.progress import closing_summary

    overrides = read_overrides(config, assignments)
    result = api.run(overrides, engine=engine, superlink=superlink, progress=True)
    print(closing_summary(result.summary | {"output_dir": result.output_dir}))


def table(
    formula: Annotated[str, typer.Argument(metavar="FORMULA", help="Such as 'walking_minutes ~ arm + age'.")],
    assignments: Assignments = None,
    model: Annotated[Path | None, typer.Option(help="A model file or a run folder, for activities.")] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write.")] = Path("table"),
    engine: Engine = "local",
    superlink: SuperLink = None,
) -> None:
    """Fit a linear model to all participants, without collecting anybody's days."""
    from fedsense import api

    settings = {"output-dir": output} | read_overrides(None, assignments)
    output = Path(settings.pop("output-dir"))
    with warnings_shown():
        found = api.table(
            formula, model=model, output_dir=output, engine=engine, superlink=superlink, **settings
        )
    rows = ([term, *map("{:.4g}".format, values)] for term, *values in found.table.itertuples(index=False))
    print_table(list(found.table.columns), rows, "right")
    print(f"Wrote table.csv, means.csv, methods.md and {output / 'table.html'}")


def report(run_dir: Annotated[Path, typer.Argument(metavar="RUN_FOLDER")]) -> None:
    """Write a run's report.html again, also while it is running."""
    from fedsense.report.run_page import write_report
    from fedsense.store.run_folder import RunFolder

    folder = RunFolder(run_dir)
    write_report(folder)
    print(folder.report)
