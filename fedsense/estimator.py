"""A federated run as a scikit-learn classifier.

scikit-learn is imported only when it asks for its own types.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from common.arrays import Array
from common.errors import FedsenseError
from common.names import fold
from fedsense.api import run
from fedsense.model.model import load_model


class RefusedError(FedsenseError, ValueError):
    """scikit-learn expects a ValueError for data that cannot be used."""


@contextmanager
def _refusing(hidden: str = "") -> Iterator[None]:
    try:
        yield
    except FedsenseError as error:
        raise RefusedError(str(error).removeprefix(hidden)) from None


def _numbers(samples: ArrayLike) -> Array:
    if hasattr(samples, "toarray"):
        raise RefusedError("Sparse data is not supported. Convert it with toarray().")
    found = np.asarray(samples)
    return found.astype(float) if found.dtype == object else found


def _not_fitted() -> Exception:
    kinds: tuple[type[Exception], ...] = (FedsenseError,)
    with suppress(ImportError):
        from sklearn.exceptions import NotFittedError

        kinds += (NotFittedError,)
    error: Exception = type("NotFittedError", kinds, {})(
        "This FederatedClassifier is not fitted. Call fit first."
    )
    return error


class FederatedClassifier:
    """Takes the settings of a run, with underscores. `channels` names the channels of the windows.

    After `fit`, `classes_` has the classes, `model_` the `Model` and `summary_` the run's summary. No run
    folder is kept unless `output_dir` is given.
    """

    _estimator_type = "classifier"

    def __init__(self, **settings: Any) -> None:
        self._settings = settings

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return dict(self._settings)

    def set_params(self, **settings: Any) -> Self:
        self._settings = self._settings | settings
        return self

    def __repr__(self) -> str:
        return (
            f"FederatedClassifier({', '.join(f'{key}={value!r}' for key, value in self._settings.items())})"
        )

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:  # noqa: N803
        """Train on (windows, channels, samples) or (samples, features). A label of None or NaN is no label.

        `groups` has each window's device. Without it, one device holds them all.
        """
        numbers, classes = pd.factorize(pd.Series(np.asarray(y).ravel()), sort=True)
        self.classes_ = np.asarray(classes.tolist())
        if self.classes_.dtype.kind == "f" and not all(map(float.is_integer, classes.tolist())):
            raise RefusedError("Unknown label type: y is continuous, and must hold classes.")
        settings = dict(self._settings)
        arrays: dict[str, Any] = {"x_train": _numbers(X), "y_train": numbers, "class_names": self._names}
        if channels := settings.pop("channels", None):
            arrays["channel_names"] = channels.split(",") if isinstance(channels, str) else list(channels)
        split: dict[str, Any] = {"num_clients": 1}
        if groups is not None:
            arrays["subject_train"], split = np.asarray(groups).astype(str), {"partition": "subject"}
        with tempfile.TemporaryDirectory(prefix="fedsense-") as folder:
            data = Path(folder, "fit.npz")
            np.savez(data, **arrays)
            own: dict[str, Any] = {"output_dir": Path(folder, "run"), **split, **settings}
            with _refusing(f"{data}: "):
                result = run(**own, dataset="arrays", data_dir=data)
            self.model_ = load_model(result.model_path)
        self.summary_ = result.summary
        self.n_features_in_ = self.model_.sample_shape[0]
        return self

    @property
    def _names(self) -> list[str]:
        return [str(each) for each in self.classes_.tolist()]

    def predict_proba(self, X: ArrayLike) -> Array:  # noqa: N803
        """Return (samples, classes) probabilities. A class of a clustering has those of its clusters."""
        if not self.__sklearn_is_fitted__():
            raise _not_fitted()
        is_class = np.array(
            [[fold(label) == fold(name) for name in self._names] for label in self.model_.labels]
        )
        with _refusing():
            odds = self.model_.predict_proba(_numbers(X)) @ is_class + np.finfo(float).tiny
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))

    def predict(self, X: ArrayLike) -> Array:  # noqa: N803
        """Return each sample's likeliest class. Only `model_.predict` also answers `unknown`."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:  # noqa: N803
        """Return the accuracy on the samples that have a label."""
        labels = np.asarray(y).ravel()
        weights = ~pd.isna(labels) * np.asarray(1 if sample_weight is None else sample_weight)
        return float(np.average(self.predict(X) == labels, weights=weights))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags

        inputs = InputTags(three_d_array=True)
        return Tags(
            "classifier", TargetTags(required=True), classifier_tags=ClassifierTags(), input_tags=inputs
        )

    def get_metadata_routing(self) -> Any:
        """With scikit-learn's metadata routing, the `groups` of a splitter reach `fit` too."""
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self).__name__)
        request.fit.add_request(param="groups", alias=True)
        request.score.add_request(param="sample_weight", alias=True)
        return request
