"""Starting a run or a table from Python."""

import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, NamedTuple

from common.errors import FedsenseError, not_a_choice
from common.options import Overrides, given
from fedsense.config.idle_keys import overruled_warning
from fedsense.config.resolve import fresh_output_dir, resolve_settings
from fedsense.config.stored_config import read_config
from fedsense.data.recordings import cache_frame
from fedsense.report.progress import progress_bar
from fedsense.runtime.events import Event, Listener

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
        summary = _launched(overrides, engine, superlink, listener)
    return RunResult(Path(summary.pop("output_dir")), summary)


def _launched(overrides: Overrides, engine: str, superlink: str | None, listener: Listener) -> dict[str, Any]:
    if engine not in ENGINES:
        raise not_a_choice("engine", engine, ENGINES)
    if superlink and engine != "local":
        raise FedsenseError("A run has an engine or a SuperLink, not both.")
    if superlink:
        from fedsense.engines.superlink import run_on_fleet

        return run_on_fleet(superlink, overrides, listener)
    if engine == "ray":
        from fedsense.engines.ray import run_on_ray

        return run_on_ray(resolve_settings(overrides), listener)
    from fedsense.engines.local import run_local

    return run_local(resolve_settings(overrides), listener)


class TableResult(NamedTuple):
    """What `fedsense table` writes as table.csv and means.csv."""

    table: "pd.DataFrame"
    means: "pd.DataFrame"


def table(
    formula: str,
    *,
    model: str | PathLike[str] | None = None,
    output_dir: str | PathLike[str] | None = None,
    engine: str = "local",
    superlink: str | None = None,
    **settings: Any,
) -> TableResult:
    """Fit a linear model to all participants, as `fedsense table` does. Each warning is a `UserWarning`.

    `settings` say where the study is and how to read it: `data_dir="study"`, `valid_days=3`.
    """
    import pandas as pd

    from fedsense.tables.asking import table_overrides

    def listener(event: Event) -> None:
        if event["event"] in ("note", "waiting"):
            warnings.warn(event["text"].removeprefix("Warning: "), stacklevel=2)

    place = Path(output_dir or fresh_output_dir("table")).expanduser().absolute()
    overrides = table_overrides(formula, model, settings, is_simulated=not superlink) | {"output-dir": place}
    with warnings.catch_warnings():  # which a library on simulated devices' threads may leave changed
        summary = _launched(overrides, engine, superlink, listener)
    for text in summary["warnings"]:
        warnings.warn(text, stacklevel=2)
    return TableResult(pd.DataFrame(summary["table"]), pd.DataFrame(summary["means"]))
