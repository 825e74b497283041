"""`fedsense check`, `withdraw`, `suggest` and `name`."""

import io
import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedsense.commands.options import (
    Assignments,
    ConfigFile,
    Folder,
    Force,
    ModelPath,
    output_option,
    print_table,
    read_overrides,
    require_free,
    write_new,
)

if TYPE_CHECKING:
    from common.settings import Settings
    from common.store.model_file import StoredModel


def check(
    folder: Folder,
    assignments: Assignments = None,
    config: ConfigFile = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole account as JSON.")] = False,
) -> None:
    """Account for each device's files, columns, seconds and labels. Exits with 1 if a run would fail."""
    from common.errors import FedsenseError
    from common.names import grouped
    from fedsense.config.resolve import parse_settings
    from fedsense.data.check import HEADER, Checked, check_recordings
    from fedsense.recordings import account
    from fedsense.recordings.layout.label_files import with_label_path

    overrides = with_label_path(read_overrides(config, assignments), folder.absolute())
    settings = parse_settings({**overrides, "data-dir": folder})
    try:
        checked = check_recordings(settings)
    except FedsenseError as error:
        checked = Checked(errors=[("", str(error))])
    if as_json:
        print(json.dumps(checked.as_json(), ensure_ascii=False, indent=2))
        raise typer.Exit(int(not checked.as_json()["ready"]))
    if checked.rows:
        print_table(HEADER, checked.rows)
        print()
        print_table(account.SECONDS_HEADER, account.seconds_rows(checked.devices))
        if labels := account.label_rows(checked.devices):
            print()
            print_table(account.LABELS_HEADER, labels)
        print(f"\nChannels: {', '.join(checked.channels)}\nA run resamples to {checked.sample_rate:g} Hz.")
        if checked.units:
            print(f"Units: {', '.join(checked.units)}")
    for line in checked.understood:
        print(line)
    for kind, problems in (("Warning", checked.warnings), ("Problem", checked.errors)):
        for problem in grouped(problems):
            print(f"{kind}: {problem}")
    if checked.errors or not checked.rows:
        raise typer.Exit(1)
    print("Ready to train.")


def withdraw(
    folder: Folder,
    words: Annotated[
        list[str], typer.Argument(metavar="PARTICIPANT...", help="Their ids, and any KEY=VALUE for reading.")
    ],
) -> None:
    """At a site: take people out of every later run, diary and table. No recording is deleted."""
    from fedsense.config.resolve import parse_settings
    from fedsense.fleet import participant

    settings = parse_settings(read_overrides(None, [word for word in words if "=" in word]))
    names = [word for word in words if "=" not in word]
    if not names:
        raise typer.BadParameter("Name a participant.")
    for line in participant.withdraw(folder, names, settings):
        print(line)


def _reading(stored: "StoredModel", folder: Path, assignments: list[str] | None) -> "Settings":
    from fedsense.model.reading import reading_settings
    from fedsense.recordings.layout.label_files import with_label_path

    overrides = with_label_path(read_overrides(None, assignments), folder.absolute())
    return reading_settings(stored, overrides).replace(data_dir=folder.absolute())


def suggest(
    model: ModelPath,
    folder: Folder,
    assignments: Assignments = None,
    per_cluster: Annotated[int, typer.Option(min=1, max=100, help="Windows to label in each cluster.")] = 3,
    output: Annotated[Path | None, output_option("standard output")] = None,
    force: Force = False,
) -> None:
    """List the time ranges most worth labelling, as a CSV to fill in."""
    from fedsense.model import suggest as suggesting
    from fedsense.store.run_folder import open_model

    stored = open_model(model)
    settings = _reading(stored, folder, assignments)
    text = io.StringIO()
    suggesting.write_suggestions(suggesting.suggest(stored, settings, per_cluster), text)
    if output is None:
        print(text.getvalue(), end="")
        return
    # With the byte order mark, Excel reads the file as UTF-8.
    write_new(output, text.getvalue().encode("utf-8-sig"), force)
    words = shlex.join(map(str, (model, output, folder, *(assignments or ()))))
    print(f"Fill in the 'label' column of {output}, then run: fedsense name {words}")


def name(
    model: ModelPath,
    labels: Annotated[
        Path, typer.Argument(metavar="FILLED.csv", help="The file from `suggest`, with labels.")
    ],
    folder: Annotated[
        Path | None,
        typer.Argument(
            metavar="[DIR]", help="The folder that `suggest` read. With it, the model is more accurate."
        ),
    ] = None,
    assignments: Assignments = None,
    output: Annotated[Path | None, output_option("model-named.safetensors, beside the model")] = None,
    encoding: Annotated[str, typer.Option(help="The text encoding of the filled file.")] = "utf-8-sig",
    force: Force = False,
) -> None:
    """Write a model that answers with activity names."""
    from fedsense.model.naming import name_clusters
    from fedsense.model.teaching import taught_from_file
    from fedsense.review.names import named_path, write_named
    from fedsense.store.run_folder import open_model

    stored = open_model(model)
    output = output or named_path(model)
    require_free(output, force)
    named = name_clusters(stored, labels, encoding)
    taught = (
        taught_from_file(stored, _reading(stored, folder, assignments), labels, encoding) if folder else None
    )
    write_named(model, named, output, taught)
    for cluster, label in enumerate(named.names):
        print(f"cluster-{cluster}: {label or '(no name)'}")
    if taught:
        print(f"Wrote {output}, a classifier of: {', '.join(taught.labels)}.")
        print("It is more accurate than the named clusters, so give that file to the other commands.")
        return
    print(f"Wrote {output}")
    unnamed = named.names.count(None)
    if unnamed:
        print(f"{unnamed} of {len(named.names)} clusters still have no name, and answer with their numbers.")
