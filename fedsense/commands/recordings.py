"""`fedsense check`, `suggest` and `name`."""

import io
from pathlib import Path
from typing import Annotated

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
    write_new,
)


def check(folder: Folder, assignments: Assignments = None, config: ConfigFile = None) -> None:
    """Describe each device's recordings, and list their problems. Exits with 1 if a run would fail."""
    from common.names import grouped
    from fedsense.config.resolve import parse_settings
    from fedsense.recordings.check import HEADER, check_recordings
    from fedsense.recordings.layout.label_files import with_label_path

    overrides = with_label_path(read_overrides(config, assignments), folder.absolute())
    findings = check_recordings(parse_settings({**overrides, "data-dir": folder}))
    if findings.rows:
        print_table(HEADER, findings.rows)
        print(f"\nChannels: {', '.join(findings.channels)}\nA run resamples to {findings.sample_rate:g} Hz.")
    for line in findings.understood:
        print(line)
    for kind, problems in (("Warning", findings.warnings), ("Problem", findings.errors)):
        for problem in grouped(problems):
            print(f"{kind}: {problem}")
    if findings.errors or not findings.rows:
        raise typer.Exit(1)
    print("Ready to train.")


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
    from fedsense.model.reading import reading_settings
    from fedsense.recordings.layout.label_files import with_label_path
    from fedsense.store.run_folder import open_model

    stored = open_model(model)
    overrides = with_label_path(read_overrides(None, assignments), folder.absolute())
    settings = reading_settings(stored, overrides).replace(data_dir=folder.absolute())
    text = io.StringIO()
    suggesting.write_suggestions(suggesting.suggest(stored, settings, per_cluster), text)
    if output is None:
        print(text.getvalue(), end="")
        return
    # With the byte order mark, Excel reads the file as UTF-8.
    write_new(output, text.getvalue().encode("utf-8-sig"), force)
    print(f"Fill in the 'label' column of {output}, then run: fedsense name {model} {output}")


def name(
    model: ModelPath,
    labels: Annotated[
        Path, typer.Argument(metavar="FILLED.csv", help="The file from `suggest`, with labels.")
    ],
    output: Annotated[Path | None, output_option("model-named.safetensors, beside the model")] = None,
    encoding: Annotated[str, typer.Option(help="The text encoding of the filled file.")] = "utf-8-sig",
    force: Force = False,
) -> None:
    """Write a model that answers with activity names."""
    from common.store.model_file import model_file
    from fedsense.model.naming import name_clusters
    from fedsense.report.run_page import write_report
    from fedsense.store.run_folder import RunFolder, open_model

    named, source = name_clusters(open_model(model), labels, encoding), model_file(model)
    output = output or source.with_name(f"{source.stem}-named.safetensors")
    write_new(output, named.pack(), force)
    for cluster, label in enumerate(named.names):
        print(f"cluster-{cluster}: {label or '(no name)'}")
    print(f"Wrote {output}")
    if unnamed := named.names.count(None):
        print(f"{unnamed} of {len(named.names)} clusters still have no name, and answer with their numbers.")
    if (run := RunFolder(source.parent)).holds(named):
        run.write_names(named, output)
        if run.summary.exists():
            write_report(run)
