"""Reading a run's config.yaml so that it repeats that run, whatever defaults came later."""

from os import PathLike
from pathlib import Path
from typing import Any

from common.options import AUTO, Overrides
from common.sensors import AS_RECORDED
from common.settings import OFF, Settings, read_yaml
from common.store.migrations import RETIRED_READER
from fedsense.config.keys import built_in_keys
from fedsense.registry import options_of

# Only the config.yaml of a run, in any release, gives all of these.
MARKS = {"strategy", "dataset", "partition", "alpha", "window", "features", "image-encoder", "max-gap"}
# What a method did before it had these keys.
SINCE_FORMAT_2: dict[str, dict[str, Any]] = {"scaffold": {"control-step": 1}, "feduhd": {"start": "shared"}}


def read_config(config: str | PathLike[str] | Overrides | None) -> dict[str, Any]:
    """Return the settings of a YAML file or a mapping, under kebab-case keys."""
    given = read_yaml(Path(config)) if isinstance(config, str | PathLike) else config or {}
    values = {str(key).replace("_", "-"): value for key, value in given.items()}
    if not values.keys() >= MARKS:
        return values
    if "secure-sum" not in values:
        values = _from_format_1(values)
    if values.get("dp-epsilon", AUTO) == AUTO:  # it must not be taken from an init-model now
        values["dp-epsilon"] = OFF
    if values.get("logger") == RETIRED_READER:
        del values["logger"]
    values = SINCE_FORMAT_2.get(values["strategy"], {}) | values
    if values["dataset"] == "recordings":
        values.setdefault("units", AS_RECORDED)
    if (
        str(values.get("cross-validate")).lower() == "true"
        and values.get("preset") == "best"
        and str(values.get("holdout-fraction")) == str(Settings().holdout_fraction)
    ):
        # That is the default where it is possible, so another method or hold-out can still be swapped in.
        del values["cross-validate"], values["holdout-fraction"]
    if values["dataset"] == "watch":  # which never read it
        values.pop("data-dir", None)
    return values


def _from_format_1(values: dict[str, Any]) -> dict[str, Any]:
    """Such a file lists the keys of every method of its time, so a key that it lacks is newer.

    That key gets its declared default, which means the old behaviour, and not what a preset gives new runs.
    """
    declared = options_of(str(values["strategy"])).model_construct().flat()
    of_others = set(built_in_keys()) - {*Settings.own_keys(), *declared}
    return declared | {key: value for key, value in values.items() if key not in of_others}
