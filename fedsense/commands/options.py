"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from common.errors import FedsenseError

Assignments = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings; docs/settings.md lists them.")
]
ConfigFile = Annotated[
    Path | None, typer.Option("--config", help="A YAML file of settings. KEY=VALUE overrides it.")
]


def read_overrides(config: Path | None, assignments: list[str] | None) -> dict[str, Any]:
    """Return the settings of the file and of the command line, under kebab-case keys."""
    from common.settings import read_yaml

    pairs = list(read_yaml(config).items()) if config else []
    for assignment in assignments or []:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise FedsenseError(f"'{assignment}' is not KEY=VALUE. Write settings like: strategy=feduhd")
        # Flower's --run-config wants quotes around text, and the habit carries over.
        is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
        pairs.append((key.strip(), value[1:-1] if is_quoted else value))
    return {key.replace("_", "-"): value for key, value in pairs}
