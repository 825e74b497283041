"""The `fedsense` command. Each command imports what it needs when it runs, so help is quick."""

import io
import signal
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated

import typer

from common.errors import FedsenseError, out_of_memory
from fedsense.commands import diary, fleet, models, recordings, review, studies, training
from fedsense.commands.options import keys_help

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
PANELS: dict[str, tuple[Callable[..., None], ...]] = {
    "A study, in order": (recordings.check, review.review, training.run, diary.diary, training.table),
    "Models": (models.evaluate, models.predict, models.adapt, models.export, training.report),
    "Clusters": (recordings.suggest, recordings.name),
    "Sites and devices": (recordings.withdraw,),
    "Research": (studies.bench,),
}
EPILOGS = {
    "check": keys_help("Files", "Labels"),
    "review": keys_help("Files"),
    "run": keys_help("Training", "Files", "Labels", "Fleets"),
    "diary": keys_help("Diaries", "Files"),
    "table": keys_help("Diaries", "Files"),
}
for panel, commands in PANELS.items():
    for command in commands:
        app.command(rich_help_panel=panel, epilog=EPILOGS.get(command.__name__))(command)
app.add_typer(fleet.app, name="fleet", rich_help_panel="Sites and devices")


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
