"""A trained model, ready to predict."""

from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from common.arrays import Array
from common.device_data import MODEL_BLOCK, in_blocks
from common.errors import FedsenseError
from common.limits import MAX_VALUE
from common.store.atomic import write_atomically
from common.store.model_file import StoredModel, model_file
from fedsense.methods.sharing import shareable
from fedsense.model.assembly import stages_of
from fedsense.model.learnt_from import LearntFrom
from fedsense.model.onnx_file import load_onnx
from fedsense.model.prediction import UNKNOWN_LABEL
from fedsense.model.stages import Judgement, Stage, answers_of
from fedsense.model.unit_watch import model_units
from fedsense.store.added import added_beside
from fedsense.store.run_folder import open_model

if TYPE_CHECKING:
    import pandas as pd

    from fedsense.model.predicting import RecordingSource
    from fedsense.model.prediction import Prediction


class Model:
    """What `load_model` returns. It is plain data, so it can be pickled and sent to a worker process."""

    def __init__(self, stored: StoredModel, stages: list[Stage] | None = None) -> None:
        self._stored = stored
        self._layout = stored.federation.layout
        self._stages = stages or stages_of(stored)
        self._learnt_from = LearntFrom(stored.lineage)

    @property
    def labels(self) -> tuple[str, ...]:
        """The name of each output. A cluster that has no name yet is 'cluster-3' and so on."""
        return self._stored.labels

    @property
    def contributors(self) -> tuple[str, ...] | None:
        """The ids of the devices that it has learnt from, in every run that led to it; None if unrecorded."""
        return self._stored.lineage.devices or None

    @property
    def channels(self) -> tuple[str, ...]:
        """The channels of a window, in the order that `predict` expects."""
        return self._layout.channels

    @property
    def sample_shape(self) -> tuple[int, ...]:
        """The shape of one sample: (channels, steps), (features,) or (height, width, colours)."""
        return self._layout.shape

    @property
    def sample_rate(self) -> float | None:
        """The steps a second of a window, if known."""
        return self._layout.sample_rate

    @property
    def units(self) -> tuple[str, ...]:
        """The units that `predict` expects, as far as they are known. Recordings are converted to them."""
        return model_units(self._stored)

    def predict(self, samples: ArrayLike) -> Array:
        """Return a label for each raw sample; 'unknown' for one unlike any training data."""
        return self.predict_with_confidence(samples)[0]

    def predict_index(self, samples: ArrayLike) -> Array:
        """Return each sample's index into `labels`, or -1 for unknown."""
        return self.judge(samples)[0]

    def predict_with_confidence(self, samples: ArrayLike) -> tuple[Array, Array]:
        """Return the labels, and a confidence from 0 to 1: a class's probability, or a cluster's cosine."""
        indices, confidence, *_ = self.judge(samples)
        return np.array([*self.labels, UNKNOWN_LABEL])[indices], confidence

    def predict_proba(self, samples: ArrayLike) -> Array:
        """Return (samples, labels) probabilities. A classifier gives an unknown sample nearly even ones."""
        return self.judge(samples).probabilities

    def adapt(self, windows: ArrayLike, labels: "Iterable[str | None] | None" = None) -> "Model":
        """Return a new model, fitted to one wearer's raw windows. This one stays as it is.

        `labels` has a name for each window, or None or '' where it has none. A new name adds a class.
        """
        from fedsense.model.adapting import adapted
        from fedsense.recordings.label_book import label_name, mapped

        if (renamings := self._stored.settings.label_map) and not isinstance(labels, str | None):
            labels = [mapped(label_name(each), renamings) for each in labels]
        return Model(adapted(self._stored, self._checked(windows), labels))

    def save(self, path: str | PathLike[str]) -> None:
        """Write a model file for `load_model`, replacing any at that path."""
        if not self._stored.arrays:
            raise FedsenseError("A model from an ONNX file cannot be saved again. Copy that file.")
        write_atomically(Path(path).expanduser(), shareable(self._stored).pack())

    def predict_recording(
        self, source: "RecordingSource", *, merge: bool = False, smooth: float = 0, **settings: Any
    ) -> Iterator["Prediction"]:
        """Yield a prediction for each window of a file, a folder, a DataFrame, or a stream as it arrives.

        With `merge`, it yields bouts: each window is judged with its neighbours, and those with one label
        become one range. With `smooth`, each window instead takes the label that prevails in that many
        seconds around it. `settings` say how to read the source, where
        that differs from the training data: `sample_rate=100`, `time_unit="ms"`.
        Damaged rows and a strange unit each give a `UserWarning`.
        """
        from fedsense.model.predicting import predict_recording

        return predict_recording(self.judge, self._stored, source, settings, merge=merge, smooth=smooth)

    def diary(self, source: "str | PathLike[str] | pd.DataFrame", **settings: Any) -> "pd.DataFrame":
        """Return how each wearer spent each day: the table that `fedsense diary` writes as days.csv.

        `source` is a study's folder, a file or a DataFrame. `settings` are `timezone`, and how to read it.
        A file that cannot be read gives a `UserWarning`.
        """
        import pandas as pd

        from fedsense.model.diary.diary import DAY_COLUMNS, Diary, day_rows

        wearers = Diary.of(source, settings, self.judge, self._stored).wearers()
        return pd.DataFrame(
            [row for wearer in wearers for row in day_rows(wearer)], columns=list(DAY_COLUMNS)
        )

    def _checked(self, samples: ArrayLike) -> Array:
        array = np.asarray(samples)
        if array.shape[1:] != self.sample_shape or array.dtype.kind not in "biuf":
            expected = ", ".join(map(str, ("n", *self.sample_shape)))
            raise FedsenseError(
                f"The model takes numbers of shape ({expected}), not {array.dtype} of shape {array.shape}."
            )
        if not all((np.abs(block) <= MAX_VALUE).all() for block in in_blocks(array)):
            raise FedsenseError(f"The samples hold NaN, infinity or a value beyond {MAX_VALUE:g}.")
        return array

    def judge(self, samples: ArrayLike) -> Judgement:
        """Return all that the model says of raw samples, each by itself."""
        none = np.empty(0)
        found = [Judgement(none.astype(np.int64), none, np.empty((0, len(self.labels))), none, none > 0)]
        for block in in_blocks(self._checked(samples), most=MODEL_BLOCK):
            found.append(answers_of(self._stages, block.astype(np.float32, copy=False)))
        return Judgement(*map(np.concatenate, zip(*found, strict=True)))


def load_model(path: str | PathLike[str]) -> Model:
    """Open a model file, the model of a run folder, or an ONNX file from `fedsense export`."""
    path = Path(path).expanduser()
    model = Model(*load_onnx(path)) if path.suffix.lower() == ".onnx" else Model(open_model(path))
    lineage = model._stored.lineage
    model._learnt_from = LearntFrom(lineage, *added_beside(model_file(path), lineage.runs))
    return model
