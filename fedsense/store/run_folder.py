"""The folder that holds one run."""

import json
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from filelock import FileLock, Timeout

from common.errors import FedsenseError
from common.lineage import UNRECORDED, Lineage
from common.settings import Settings, read_yaml
from common.store.atomic import PARTIAL_SUFFIX, write_atomically, writing_to
from common.store.model_file import MODEL_FILE, StoredModel, model_file
from fedsense.store.checkpoint import Checkpoint, RoundRecord
from fedsense.store.open_run import OpenRun

Summary = dict[str, Any]
LOCK_FILE, SHARED_DIGEST = ".lock", "shared-digest"


class RunFolder:
    """Names, guards and writes a run's files."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.metrics = path / "metrics.jsonl"
        self.checkpoint = path / "checkpoint.safetensors"
        self.model = path / MODEL_FILE
        self.sums = path / "sums.safetensors"
        self.device_state = path / "device-state"
        self.open = OpenRun(path / "open")
        self.names = path / "names.json"
        self.privacy = path / "privacy.json"
        self.report = path / "report.html"
        self.summary = path / "summary.json"

    def check_free(self) -> None:
        """Refuse a folder that holds anything but the notes of a run that never began."""
        if self.path.exists() and not self.path.is_dir():
            raise FedsenseError(f"output-dir {self.path} is a file. Name a folder.")
        held = {file for file in self.path.glob("*") if file.name != LOCK_FILE}
        if held and not (
            held - {self.device_state, self.privacy, self.open.path} == {self.config, self.summary}
            and self._never_began()
        ):
            hint = ", or add resume=true to continue that run" if self.checkpoint in held else ""
            raise FedsenseError(f"{self.path} is not empty. Choose another output-dir{hint}.")

    def _never_began(self) -> bool:
        try:
            return bool(self.read_summary()["rounds"] == 0)
        except (FedsenseError, KeyError, TypeError):
            return False

    @contextmanager
    def locked(self, wait_seconds: float = 0) -> Iterator[None]:
        """Hold the folder against a second run. The lock dies with the process."""
        try:
            with writing_to(self.path):
                self.path.mkdir(parents=True, exist_ok=True)
                lock = FileLock(self.path / LOCK_FILE).acquire(timeout=wait_seconds)
        except Timeout:
            raise FedsenseError(f"Another run is still writing to {self.path}.") from None
        with lock:
            for leftover in self.path.glob(f".*{PARTIAL_SUFFIX}"):
                leftover.unlink()
            yield

    @property
    def is_in_use(self) -> bool:
        """Whether a run holds the folder now."""
        with suppress(Timeout), FileLock(self.path / LOCK_FILE).acquire(timeout=0):
            return False
        return True

    def load_checkpoint(self) -> Checkpoint | None:
        """Return the state to resume from, or None if the run stopped before its roll call ended."""
        if self.checkpoint.exists():
            try:
                return Checkpoint.load(self.checkpoint)
            except FedsenseError as error:
                raise FedsenseError(
                    f"{error} Nothing was changed. Restore it from a copy, or start again in a new folder, "
                    f"with --config {shlex.quote(str(self.config))}"
                ) from None
        if self.config.exists() and self._never_began():
            return None
        raise FedsenseError(f"There is no checkpoint to resume in {self.path}. Check output-dir.")

    def stored_settings(self) -> Settings:
        """Return the settings of the run to resume."""
        checkpoint = self.load_checkpoint()
        return checkpoint.settings if checkpoint else Settings.parse(read_yaml(self.config))

    def write_config(self, settings: Settings) -> None:
        """Write the resolved settings, less those that would tie a rerun to this folder."""
        flat = {k: v for k, v in settings.flat().items() if k not in ("output-dir", "resume")}
        write_atomically(self.config, yaml.safe_dump(flat, sort_keys=False, allow_unicode=True))

    def write_metrics(self, history: list[RoundRecord]) -> None:
        """Replace the metrics with the checkpoint's, which a crash cannot have cut short."""
        write_atomically(self.metrics, "".join(json.dumps(record) + "\n" for record in history))

    def append_metrics(self, record: RoundRecord) -> None:
        """Add a round's line."""
        with writing_to(self.metrics), self.metrics.open("a") as file:
            file.write(json.dumps(record) + "\n")

    def read_metrics(self) -> list[RoundRecord]:
        """Read the rounds' records, less a last line that a crash cut short."""
        lines = self.metrics.read_text().splitlines(keepends=True) if self.metrics.exists() else []
        try:
            return [json.loads(line) for line in lines if line.endswith("\n")]
        except ValueError:
            raise FedsenseError(f"{self.metrics} is damaged. Resuming the run writes it again.") from None

    def holds(self, model: StoredModel) -> bool:
        """Return whether this folder's model has the same arrays."""
        return self.model.exists() and StoredModel.load(self.model).digest == model.digest

    def write_model(self, shared: StoredModel, whole: StoredModel) -> None:
        """Write the model to share and, for `init-model` alone, the one with the raw sums."""
        if "head-moments" in whole.arrays:
            marked = whole.arrays | {SHARED_DIGEST: np.frombuffer(shared.digest.encode(), np.uint8)}
            write_atomically(self.sums, replace(whole, arrays=marked).pack())
        write_atomically(self.model, shared.pack())

    def write_names(self, named: StoredModel, file: Path) -> None:
        """Note the names that this folder's clusters have been given, and the model file that has them."""
        place = file.absolute()
        noted = {
            "model": place.name if place.parent == self.path.absolute() else str(place),
            "names": named.names,
            "clusters": named.digest,
        }
        write_atomically(self.names, json.dumps(noted, ensure_ascii=False))

    def read_names(self) -> tuple[Path | None, tuple[str | None, ...]]:
        """Return the named model's file and its names, unless the clusters have changed since."""
        if not (self.names.exists() and self.model.exists()):
            return None, ()
        try:
            noted = json.loads(self.names.read_bytes())
            if "rounds" in noted:  # format 2
                is_current = noted["rounds"] == self.read_summary()["rounds"]
            else:
                is_current = noted["clusters"] == StoredModel.load(self.model).digest
            return (self.path / noted["model"], tuple(noted["names"])) if is_current else (None, ())
        except (ValueError, KeyError, TypeError):
            raise FedsenseError(
                f"{self.names} is damaged. Delete it, and run `fedsense name` again."
            ) from None

    def lineage_of(self, model: StoredModel) -> Lineage:
        """Return a model's lineage. Before format 3, only its run's checkpoint can tell."""
        if model.lineage == UNRECORDED and self.checkpoint.exists() and self.holds(model):
            with suppress(FedsenseError):
                return Checkpoint.load(self.checkpoint).lineage
        return model.lineage

    def write_summary(self, summary: Summary) -> None:
        """Replace the summary."""
        write_atomically(self.summary, json.dumps(summary, indent=2, ensure_ascii=False) + "\n")

    def finished_summary(self, rounds: int) -> Summary | None:
        """Return the summary, if the run has finished with so many rounds and its model is there."""
        summary = self.read_summary() if self.model.exists() and self.summary.exists() else None
        return summary if summary and (summary["status"], summary["rounds"]) == ("finished", rounds) else None

    def read_summary(self) -> Summary:
        """Read the summary."""
        try:
            summary: Summary = json.loads(self.summary.read_bytes())
        except (OSError, ValueError):
            raise FedsenseError(
                f"{self.path} is not a run folder: it has no readable summary.json."
            ) from None
        return summary


def open_model(path: Path) -> StoredModel:
    """Read a model file; or a folder's model, with the names that `fedsense name` has given it."""
    file = model_file(path)
    model, folder = StoredModel.load(file), RunFolder(file.parent)
    names = folder.read_names()[1] if path.is_dir() else ()
    return replace(model, names=names or model.names, lineage=folder.lineage_of(model))


def open_with_sums(path: Path) -> StoredModel:
    """Read a model as `open_model` does, but with its raw sums if they lie beside it."""
    model, sums = open_model(path), RunFolder(model_file(path).parent).sums
    whole = StoredModel.load(sums) if sums.exists() else model
    is_its_own = (
        SHARED_DIGEST in whole.arrays and whole.arrays[SHARED_DIGEST].tobytes() == model.digest.encode()
    )
    return whole if is_its_own else model
