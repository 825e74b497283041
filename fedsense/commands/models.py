"""`fedsense predict`, `evaluate`, `adapt` and `export`: what is done with a saved model."""

import json
import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from common.errors import FedsenseError
from fedsense.commands.options import (
    Assignments,
    Folder,
    Force,
    ModelPath,
    output_option,
    print_table,
    read_overrides,
    require_free,
    warnings_shown,
    write_new,
)

if TYPE_CHECKING:
    from common.store.model_file import StoredModel
    from fedsense.model.model import Model
    from fedsense.model.predicting import RecordingSource

Smooth = Annotated[
    float,
    typer.Option(
        min=0, metavar="SECONDS", help="Give each window the label that prevails in this much time around it."
    ),
]


def predict(
    model: ModelPath,
    file: Annotated[
        str, typer.Argument(metavar="[FILE]", help="A recording, or a folder of them; - is standard input.")
    ] = "-",
    assignments: Assignments = None,
    merge: Annotated[
        bool,
        typer.Option(
            "--merge", help="Write bouts: judge each window with its neighbours, and join like ones."
        ),
    ] = False,
    smooth: Smooth = 0,
    totals: Annotated[bool, typer.Option("--totals", help="Write only the time in each activity.")] = False,
) -> None:
    """Write start, end, label and confidence for each window of a recording or a live stream, as CSV."""
    from fedsense.model.model import load_model
    from fedsense.spreadsheet import write_rows

    if "=" in file and not Path(file).exists():  # settings, with the file left out
        file, assignments = "-", [file, *(assignments or [])]
    settings, loaded = read_overrides(None, assignments), load_model(model)
    source = sys.stdin.buffer if file == "-" else file
    try:
        with warnings_shown():
            if totals:
                _write_totals(loaded, source, smooth, settings)
                return
            for number, found in enumerate(
                loaded.predict_recording(source, merge=merge, smooth=smooth, **settings)
            ):
                row = {**found._asdict(), "confidence": round(found.confidence, 4)}
                row |= {"recording": found.recording} if found.recording else {}
                write_rows(sys.stdout, [row.values()] if number else [row, row.values()])
                sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _write_totals(model: "Model", source: "RecordingSource", smooth: float, settings: dict[str, Any]) -> None:
    from fedsense.model.predicting import durations
    from fedsense.spreadsheet import write_rows

    seconds: dict[str, float] = {}
    try:
        for label, length in durations(model.judge, model._stored, source, settings, smooth):
            seconds[label] = seconds.get(label, 0) + length
    finally:  # Ctrl-C is how a live stream ends
        if seconds and sys.exc_info()[0] in (None, KeyboardInterrupt):
            whole, ranked = sum(seconds.values()), sorted(seconds.items(), key=lambda item: -item[1])
            rows = [(label, round(own, 2), round(own / whole, 4)) for label, own in ranked]
            write_rows(sys.stdout, [("label", "seconds", "share"), *rows])


def evaluate(
    model: ModelPath,
    folder: Folder,
    assignments: Assignments = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")] = False,
    smooth: Smooth = 0,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Also write this HTML page.")] = None,
    force: Force = False,
) -> None:
    """Score a model on labelled recordings: overall, by device and by class."""
    from fedsense import notebook
    from fedsense.report.evaluation_page import evaluation_page, figures, tables

    if output:
        require_free(output, force)
    with warnings_shown():
        found = notebook.evaluate(model, folder, smooth=smooth, **read_overrides(None, assignments))
    if as_json:
        print(json.dumps(found, ensure_ascii=False, indent=2))
    else:
        print("\n".join(f"{title:<19}{text}" for title, text in figures(found).items()))
        for table in tables(found):
            print(f"\n{table.title}. {table.note}".rstrip(". "))
            print_table(table.header, table.rows, align="right")
    if output:
        write_new(
            output,
            evaluation_page(f"{model.absolute().name} on {folder.absolute().name}", found).encode(),
            force,
        )
        print(f"Wrote {output}", file=sys.stderr)


def adapt(
    model: ModelPath,
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="One wearer's recordings, with or without labels.")
    ],
    assignments: Assignments = None,
    output: Annotated[Path | None, output_option("model-adapted.safetensors, beside the model")] = None,
    force: Force = False,
) -> None:
    """Write a new model that is fitted to one wearer. A label that the model lacks adds a class."""
    from common.names import listing
    from common.store.model_file import model_file
    from fedsense.model import wearer
    from fedsense.model.adapting import adapted, require_adaptable
    from fedsense.model.model import load_model
    from fedsense.model.reading import open_study

    stored, source = load_model(model)._stored, model_file(model)
    require_adaptable(stored)
    output = output or source.with_name(f"{source.stem}-adapted.safetensors")
    if output.exists() and output.samefile(source):
        raise FedsenseError(f"{output} is the model to adapt, which is kept. Choose another --output.")
    require_free(output, force)
    with warnings_shown():
        recordings = open_study(stored, folder, read_overrides(None, assignments))
        windows, labels = wearer.read_windows(stored, recordings)
        wearers = tuple(person.device for person in recordings.people if not person.participant)
        fitted = adapted(stored, windows, labels, wearers)
    labelled = sum(label is not None for label in labels)
    write_new(output, fitted.pack(), force)
    print(
        "Nothing was changed."
        if fitted is stored
        else f"Adapted to {len(windows):,} windows, {labelled:,} of them labelled."
    )
    if added := fitted.names[len(stored.names) :]:
        print(f"New classes: {listing(added)}.")
    overlap = (recordings.settings.window - 1) // recordings.settings.hop
    if gain := wearer.gain(stored, windows, labels, overlap):
        before, after, count = gain
        print(
            f"Accuracy went from {before:.1%} to {after:.1%}, on {count:,} labelled windows kept out of a "
            "trial."
        )
    else:
        print(
            "There are too few labels to measure the gain. `fedsense evaluate` does, on labelled recordings."
        )
    print(f"Wrote {output}")


class Format(StrEnum):
    ONNX = "onnx"
    C = "c"


def export(
    model: ModelPath,
    assignments: Assignments = None,
    form: Annotated[
        Format, typer.Option("--format", case_sensitive=False, help="c is source code for a microcontroller.")
    ] = Format.ONNX,
    output: Annotated[
        Path | None, output_option("model.onnx, or for C the folder model-c, beside the model")
    ] = None,
    force: Force = False,
) -> None:
    """Write a model, with its features, as ONNX or as C, for a device without Python."""
    from common.store.model_file import model_file
    from fedsense.model.onnx_file import describe, export_onnx
    from fedsense.store.run_folder import open_model

    stored, source = open_model(model), model_file(model)
    if form == Format.C:
        output = output or source.with_name(f"{source.stem}-c")
        _export_c(stored, output, read_overrides(None, assignments), force)
    elif assignments:
        raise FedsenseError("An ONNX export takes no settings. They are for --format c.")
    else:
        output = output or source.with_suffix(".onnx")
        write_new(output, export_onnx(stored), force)
        print(json.dumps(describe(stored), ensure_ascii=False, indent=2))
    print(f"Wrote {output}", file=sys.stderr)


def _export_c(stored: "StoredModel", folder: Path, settings: dict[str, Any], force: bool) -> None:
    from fedsense.model.c.library import c_library
    from fedsense.model.unit_watch import model_units

    library, layout = c_library(stored, settings), stored.federation.layout
    if folder.exists() and not folder.is_dir():
        raise FedsenseError(f"{folder} is a file, and C is written to a folder. Choose another --output.")
    for name in library.files:
        require_free(folder / name, force)
    for name, text in library.files.items():
        write_new(folder / name, text.encode(), force)
    no_rate = "not known, so there is no answer over time. Give it, as in sample-rate=50"
    facts = {
        "Flash": f"about {library.flash / 1024:.0f} KB on a Cortex-M4F",
        "RAM": f"about {library.ram / 1024:.0f} KB",
        "Channels": ", ".join(layout.channels),
        "Units": ", ".join(model_units(stored)) or "those of the training data",
        "Rate": f"{library.rate:g} Hz" if library.rate else no_rate * (layout.kind == "windows"),
    }
    print("\n".join(f"{title:<10}{text}" for title, text in facts.items() if text))
