"""Federated learning for sensor fleets, on Flower.

The names in `__all__` are the whole Python API. Every module is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from common.errors import FedsenseError
    from fedsense.api import RunResult, run
    from fedsense.model import Model, Prediction, load_model
    from fedsense.recordings.frames import read

__all__ = ["FedsenseError", "Model", "Prediction", "RunResult", "load_model", "read", "run"]

# Imported on first use: a device starts a new process for each message, and needs none of these.
_HOMES = {
    "FedsenseError": "common.errors",
    "Model": "fedsense.model",
    "Prediction": "fedsense.model",
    "RunResult": "fedsense.api",
    "load_model": "fedsense.model",
    "read": "fedsense.recordings.frames",
    "run": "fedsense.api",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'fedsense' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
