"""Arguments and output that several commands share."""

import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from common.errors import FedsenseError

# The keys that a study needs, each with an example. docs/settings.md begins with them.
STUDY_KEYS = {
    "Files": "file-pattern='{participant}.cwa' timezone=Europe/London date-order=day-first "
    "encoding=cp1252 channels=x,y,z sample-rate=50",
    "Labels": "label-file=diary.xlsx label-map=jogging:running",
    "Diaries": "placement=wrist valid-hours=16 valid-days=3",
    "Training": "data-dir=study strategy=pooled output-dir=runs/first init-model=runs/earlier resume=true "
    "exclude-devices=p3",
    "Fleets": "collect-for=24h secure-sum=true dp-epsilon=4 dp-unit=participant",
}


def keys_help(*groups: str) -> str:
    lines = (f"{group}: {STUDY_KEYS[group]}" for group in groups)
    return "\n\n".join(["The usual settings, with examples. docs/settings.md has them all.", *lines])


Assignments = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings; docs/settings.md lists them.")
]
ConfigFile = Annotated[
    Path | None, typer.Option("--config", help="A YAML file of settings. KEY=VALUE overrides it.")
]
ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file, or a run folder.")]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The folder of recordings.")]
ModelAndFolder = Annotated[
    list[str],
    typer.Argument(
        metavar="[MODEL] DIR [KEY=VALUE]...",
        help="A model file or a run folder, if you have one; the folder of recordings; and any settings.",
    ),
]
Force = Annotated[bool, typer.Option("--force", help="Replace the output file if it exists.")]


def output_option(default: str) -> object:
    return typer.Option("--output", "-o", help=f"The file to write. Default: {default}.")


def require_free(path: Path, force: bool) -> None:
    if path.exists() and not force:
        raise FedsenseError(f"{path} exists. Choose another --output, or add --force to replace it.")


def write_new(path: Path, content: bytes, force: bool) -> None:
    from common.store.atomic import write_atomically

    require_free(path, force)
    write_atomically(path, content)


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], align: Literal["left", "right"] = "left"
) -> None:
    """Print names as they are. Figures, which are aligned to the right, are never cut to fit a terminal."""
    from rich.console import Console
    from rich.table import Column, Table

    columns = (Column(name, justify=align if place else "left") for place, name in enumerate(header))
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(str, row))
    width = 100_000 if align == "right" else None if sys.stdout.isatty() else 240
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)


def read_overrides(config: Path | None, assignments: list[str] | None) -> dict[str, Any]:
    """Return the settings of the file and of the command line, under kebab-case keys."""
    pairs = []
    if config:
        from fedsense.config.stored_config import read_config

        pairs = list(read_config(config).items())
    for assignment in assignments or []:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise FedsenseError(f"'{assignment}' is not KEY=VALUE. Write settings like: strategy=feduhd")
        # Flower's --run-config wants quotes around text, and the habit carries over.
        is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
        pairs.append((key.strip(), value[1:-1] if is_quoted else value))
    return {key.replace("_", "-"): value for key, value in pairs}


def model_and_folder(words: list[str]) -> tuple[Path | None, Path, dict[str, Any]]:
    paths = [word for word in words[:2] if "=" not in word or Path(word).exists()]
    if not paths:
        raise typer.BadParameter("Name the folder of recordings.")
    *models, folder = map(Path, paths)
    if not models and (folder.suffix in (".safetensors", ".onnx") or (folder / "summary.json").exists()):
        raise FedsenseError(f"{folder} is a model. Name the folder of recordings after it.")
    return (
        next(iter(models), None),
        folder,
        read_overrides(None, [word for word in words if word not in paths]),
    )


@contextmanager
def warnings_shown() -> Iterator[None]:

    def show(message: object, *_: object) -> None:
        print(f"Warning: {message}", file=sys.stderr, flush=True)

    with warnings.catch_warnings(action="always", category=UserWarning):
        warnings.showwarning = show  # type: ignore[assignment]
        yield
