"""The `fedsense` command. Each command imports what it needs when it runs, so help is quick."""

import io
import signal
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from common.errors import FedsenseError, out_of_memory
from fedsense.commands import diary, fleet, models, recordings, studies, training

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(training.run)
app.command()(recordings.check)
app.command()(recordings.withdraw)
app.command()(recordings.suggest)
app.command()(recordings.name)
app.command()(models.predict)
app.command()(diary.diary)
app.command()(models.evaluate)
app.command()(models.adapt)
app.command()(models.export)
app.command()(training.report)
app.command()(studies.bench)
app.add_typer(fleet.app, name="fleet")


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"fedsense {version('fedsense')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Federated learning for sensor fleets."""


def main() -> None:
    """Exit with 0 on success, 1 on failure, 2 on wrong usage and 130 when interrupted."""
    for stop in (signal.SIGINT, signal.SIGTERM):  # both unwind, so that children are stopped
        signal.signal(stop, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):  # labels may be in any script, whatever the locale
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        app()
    except (FedsenseError, OSError) as error:
        sys.exit(f"Error: {error}")
    except MemoryError as error:
        sys.exit(f"Error: {out_of_memory(error)}")
