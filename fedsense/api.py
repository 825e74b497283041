"""Starting a run from Python."""

import warnings
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from common.errors import FedsenseError, not_a_choice
from common.settings import read_yaml
from fedsense.progress import progress_bar
from fedsense.resolve import ignored_keys_warning, resolve_settings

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


def run(
    config: str | PathLike[str] | Mapping[str, Any] | None = None,
    *,
    engine: str = "local",
    superlink: str | None = None,
    progress: bool = False,
    **settings: Any,
) -> RunResult:
    """Train a model, as `fedsense run` does.

    `config` is a YAML file or a mapping of settings. Keyword settings, with underscores for
    hyphens, override it: `run(strategy="feduhd", num_rounds=10)`. Raises `FedsenseError` on failure.
    """
    base = {} if config is None else config if isinstance(config, Mapping) else read_yaml(Path(config))
    overrides = {
        str(key).replace("_", "-"): value for layer in (base, settings) for key, value in layer.items()
    }
    if engine not in ENGINES:
        raise not_a_choice("engine", engine, ENGINES)
    if superlink and engine != "local":
        raise FedsenseError("A run has an engine or a SuperLink, not both.")
    with progress_bar("Rounds") if progress else nullcontext() as bar:
        listener = bar.listen if bar else lambda _: None
        if warning := ignored_keys_warning(overrides):
            bar.say(f"Warning: {warning}") if bar else warnings.warn(warning, stacklevel=2)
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
