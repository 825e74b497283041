"""Federated learning for sensor fleets, on Flower.

The names in `__all__` and in `fedsense.extend` are the whole Python API. Every other module is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from fedsense.shadowing import refuse_shadowed_packages

refuse_shadowed_packages()

if TYPE_CHECKING:
    from common.errors import FedsenseError
    from fedsense.api import RunResult, run
    from fedsense.inference.model import Model, load_model
    from fedsense.inference.prediction import Prediction
    from fedsense.recordings.frames import read

__all__ = ["FedsenseError", "Model", "Prediction", "RunResult", "load_model", "read", "run"]

# Imported on first use: a device needs none of these.
_HOMES = {
    "FedsenseError": "common.errors",
    "Model": "fedsense.inference.model",
    "Prediction": "fedsense.inference.prediction",
    "RunResult": "fedsense.api",
    "load_model": "fedsense.inference.model",
    "read": "fedsense.recordings.frames",
    "run": "fedsense.api",
}


def __getattr__(name: str) -> object:
    if name == "extend":
        return import_module("fedsense.extend")
    if name not in _HOMES:
        raise AttributeError(f"module 'fedsense' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
