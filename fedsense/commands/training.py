"""`fedsense run`."""

from typing import Annotated

import typer

from fedsense.commands.options import Assignments, ConfigFile, read_overrides


def run(
    assignments: Assignments = None,
    config: ConfigFile = None,
    engine: Annotated[str, typer.Option(help="local (this process) or ray (Flower's simulation).")] = "local",
) -> None:
    """Train a model, and write a run folder."""
    from fedsense import api
    from fedsense.progress import closing_summary

    result = api.run(read_overrides(config, assignments), engine=engine, progress=True)
    print(closing_summary(result.summary | {"output_dir": result.output_dir}))
