"""Starting a run from Python."""

import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from common.errors import FedsenseError, not_a_choice
from common.options import given
from fedsense.config.idle_keys import overruled_warning
from fedsense.config.resolve import resolve_settings
from fedsense.config.stored_config import read_config
from fedsense.data.recordings import cache_frame
from fedsense.report.progress import progress_bar
from fedsense.runtime.events import Event

if TYPE_CHECKING:
    import pandas as pd

ENGINES = ("local", "ray")


@dataclass(frozen=True)
class RunResult:
    """A finished run. `summary` is the content of its summary.json."""

    output_dir: Path
    summary: dict[str, Any]

    @property
    def accuracy(self) -> float | None:
        """From 0 to 1, by the method's protocol; None without held-out labels."""
        accuracy: float | None = self.summary["accuracy"]
        return accuracy

    @property
    def model_path(self) -> Path:
        """The model file, for `load_model`."""
        return self.output_dir / "model.safetensors"


def _warn_of_idle_keys(event: Event) -> None:
    if event.get("is_about_keys"):
        warnings.warn(event["text"].removeprefix("Warning: "), stacklevel=2)


def run(
    config: str | PathLike[str] | Mapping[str, Any] | None = None,
    *,
    data: "pd.DataFrame | None" = None,
    engine: str = "local",
    superlink: str | None = None,
    progress: bool = False,
    **settings: Any,
) -> RunResult:
    """Train a model, as `fedsense run` does.

    `config` is a YAML file or a mapping of settings. Keyword settings, with underscores for
    hyphens, override it: `run(strategy="feduhd", num_rounds=10)`. Raises `FedsenseError` on failure.
    `data` takes the place of `data-dir`: a DataFrame such as `fedsense.read` returns.
    """
    overrides = read_config(config) | {key.replace("_", "-"): value for key, value in settings.items()}
    if engine not in ENGINES:
        raise not_a_choice("engine", engine, ENGINES)
    if superlink and engine != "local":
        raise FedsenseError("A run has an engine or a SuperLink, not both.")
    if data is not None and (superlink or {"data-dir", "dataset"} & given(settings).keys()):
        raise FedsenseError("data takes the place of dataset and data-dir, and is for simulations.")
    with ExitStack() as stack:
        if data is not None:
            folder = stack.enter_context(TemporaryDirectory(prefix="fedsense-"))
            overrides |= {"dataset": "recordings", "data-dir": folder}
            cache_frame(data, resolve_settings(overrides))
        bar = stack.enter_context(progress_bar("Rounds")) if progress else None
        listener = bar.listen if bar else _warn_of_idle_keys
        if overruled := overruled_warning(overrides):
            listener({"event": "note", "text": f"Warning: {overruled}", "is_about_keys": True})
        if superlink:
            from fedsense.engines.superlink import run_on_fleet

            summary = run_on_fleet(superlink, overrides, listener)
        elif engine == "ray":
            from fedsense.engines.ray import run_on_ray

            summary = run_on_ray(resolve_settings(overrides), listener)
        else:
            from fedsense.engines.local import run_local

            summary = run_local(resolve_settings(overrides), listener)
    return RunResult(Path(summary.pop("output_dir")), summary)
