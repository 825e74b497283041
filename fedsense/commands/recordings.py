"""`fedsense check`, `suggest`, `name`, `predict` and `export`."""

import io
import os
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

from common.errors import FedsenseError
from fedsense.commands.options import Assignments, ConfigFile, read_overrides

ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file, or a run folder.")]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The folder of recordings.")]
Force = Annotated[bool, typer.Option("--force", help="Replace the output file if it exists.")]


def _output(default: str) -> object:
    return typer.Option("--output", "-o", help=f"The file to write. Default: {default}.")


def _write_new(path: Path, content: bytes, force: bool) -> None:
    from common.store.atomic import write_atomically

    if path.exists() and not force:
        raise FedsenseError(f"{path} exists. Choose another --output, or add --force to replace it.")
    write_atomically(path, content)


def check(folder: Folder, assignments: Assignments = None, config: ConfigFile = None) -> None:
    """Describe each device's recordings, and list their problems. Exits with 1 if a run would fail."""
    from rich.console import Console
    from rich.table import Table

    from common.data.recordings.layout.label_files import with_label_path
    from common.names import grouped
    from fedsense.recordings.check import HEADER, check_recordings
    from fedsense.resolve import parse_settings

    overrides = with_label_path(read_overrides(config, assignments), folder.absolute())
    findings = check_recordings(parse_settings({**overrides, "data-dir": folder}))
    console = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 240)
    if findings.rows:
        table = Table(*HEADER, box=None, pad_edge=False)
        for row in findings.rows:
            table.add_row(*row)
        console.print(table)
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
    output: Annotated[Path | None, _output("standard output")] = None,
    force: Force = False,
) -> None:
    """List the time ranges most worth labelling, as a CSV to fill in."""
    from common.data.recordings.layout.label_files import with_label_path
    from common.store.model_file import StoredModel
    from fedsense.inference import suggest as suggesting
    from fedsense.inference.reading import reading_settings

    stored = StoredModel.load(model)
    overrides = with_label_path(read_overrides(None, assignments), folder.absolute())
    settings = reading_settings(stored, overrides).replace(data_dir=folder.absolute())
    text = io.StringIO()
    suggesting.write_suggestions(suggesting.suggest(stored, settings, per_cluster), text)
    if output is None:
        print(text.getvalue(), end="")
        return
    # With the byte order mark, Excel reads the file as UTF-8.
    _write_new(output, text.getvalue().encode("utf-8-sig"), force)
    print(f"Fill in the 'label' column of {output}, then run: fedsense name {model} {output}")


def name(
    model: ModelPath,
    labels: Annotated[
        Path, typer.Argument(metavar="FILLED.csv", help="The file from `suggest`, with labels.")
    ],
    output: Annotated[Path | None, _output("model-named.safetensors, beside the model")] = None,
    encoding: Annotated[str, typer.Option(help="The text encoding of the filled file.")] = "utf-8-sig",
    force: Force = False,
) -> None:
    """Write a model that answers with activity names."""
    from common.store.model_file import StoredModel, model_file
    from fedsense.inference.naming import name_clusters

    named, source = name_clusters(StoredModel.load(model), labels, encoding), model_file(model)
    output = output or source.with_name(f"{source.stem}-named.safetensors")
    _write_new(output, named.pack(), force)
    for cluster, label in enumerate(named.names):
        print(f"cluster-{cluster}: {label or '(no name)'}")
    print(f"Wrote {output}")


def predict(
    model: ModelPath,
    file: Annotated[
        str, typer.Argument(metavar="[FILE]", help="A recording, or a folder of them; - is standard input.")
    ] = "-",
    assignments: Assignments = None,
    merge: Annotated[
        bool, typer.Option("--merge", help="Join neighbouring windows that have one label.")
    ] = False,
) -> None:
    """Write start, end, label and confidence for each window of a recording or a live stream, as CSV."""
    from common.spreadsheet import write_rows
    from fedsense.inference.model import load_model

    if "=" in file and not Path(file).exists():  # settings, with the file left out
        file, assignments = "-", [file, *(assignments or [])]
    settings = read_overrides(None, assignments)
    source = sys.stdin.buffer if file == "-" else file
    try:
        with warnings.catch_warnings(action="always", category=UserWarning):
            warnings.showwarning = lambda message, *_: print(
                f"Warning: {message}", file=sys.stderr, flush=True
            )
            for number, found in enumerate(
                load_model(model).predict_recording(source, merge=merge, **settings)
            ):
                row = {**found._asdict(), "confidence": round(found.confidence, 4)}
                row |= {"recording": found.recording} if found.recording else {}
                write_rows(sys.stdout, [row.values()] if number else [row, row.values()])
                sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def export(
    model: ModelPath,
    output: Annotated[Path | None, _output("model.onnx, beside the model")] = None,
    force: Force = False,
) -> None:
    """Write a classifier as ONNX, so that a device needs no PyTorch."""
    import json

    from common.store.model_file import StoredModel, model_file
    from fedsense.inference.onnx_file import describe, export_onnx

    stored = StoredModel.load(model)
    output = output or model_file(model).with_suffix(".onnx")
    _write_new(output, export_onnx(stored), force)
    print(json.dumps(describe(stored), ensure_ascii=False, indent=2))
    print(f"Wrote {output}", file=sys.stderr)
