"""Writing a model whose clusters have new names, so that its run's folder and page agree with it."""

from dataclasses import replace
from pathlib import Path

from common.store.atomic import write_atomically
from common.store.model_file import StoredModel, Timing, model_file
from fedsense.report.run_page import write_report
from fedsense.store.run_folder import RunFolder


def named_path(model: Path) -> Path:
    source = model_file(model)
    return source.with_name(f"{source.stem.removesuffix('-named')}-named.safetensors")


def write_named(model: Path, named: StoredModel, output: Path, classifier: StoredModel | None = None) -> None:
    """`output` gets the clusters or, if one was made from their labels, the `classifier`."""
    named = replace(named, timing=Timing(bout_seconds=named.timing.bout_seconds))  # its errors were others'
    write_atomically(output, (classifier or named).pack())
    run = RunFolder(model_file(model).parent)
    if run.holds(named):
        run.write_names(named, output)
        if run.summary.exists():
            write_report(run)
