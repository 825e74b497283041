"""Federated learning for sensor fleets, on Flower.

The names in `__all__`, `fedsense.flower` and `fedsense.extend` are the whole Python API. The rest is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from fedsense.shadowing import refuse_shadowed_packages

refuse_shadowed_packages()

if TYPE_CHECKING:
    from common.errors import FedsenseError
    from fedsense.api import RunResult, run, table
    from fedsense.estimator import FederatedClassifier
    from fedsense.model.model import Model, load_model
    from fedsense.model.prediction import Prediction
    from fedsense.notebook import evaluate, read

__all__ = [
    "FederatedClassifier",
    "FedsenseError",
    "Model",
    "Prediction",
    "RunResult",
    "evaluate",
    "load_model",
    "read",
    "run",
    "table",
]

# Imported on first use: a device needs none of these.
_HOMES = {
    "FederatedClassifier": "fedsense.estimator",
    "FedsenseError": "common.errors",
    "Model": "fedsense.model.model",
    "Prediction": "fedsense.model.prediction",
    "RunResult": "fedsense.api",
    "load_model": "fedsense.model.model",
    "evaluate": "fedsense.notebook",
    "read": "fedsense.notebook",
    "run": "fedsense.api",
    "table": "fedsense.api",
}


def __getattr__(name: str) -> object:
    if name in ("extend", "flower"):
        return import_module(f"fedsense.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'fedsense' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
