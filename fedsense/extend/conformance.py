"""The tests that every method must pass, on small made-up data."""

import tempfile
from contextlib import nullcontext
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from common.arrays import Arrays
from common.errors import FedsenseError
from common.method import Method
from common.options import given
from common.store.model_file import StoredModel
from fedsense.registry import on_trial
from fedsense.runtime.events import explain
from fedsense.store.run_folder import RunFolder, Summary, open_model

CLASSES, HELD_OUT = 3, 30


def check_method(method: str | type[Method], **settings: Any) -> None:
    """Test a method, given by its `strategy` name or its class. Raises `FedsenseError` at the first fault.

    It must run on windows and on vectors, also on devices with one sample; keep its arrays finite; give one
    model however its devices are ordered and wherever it is resumed; and store the model that was scored.
    """
    named = nullcontext(method) if isinstance(method, str) else on_trial(method)
    with named as strategy, tempfile.TemporaryDirectory(prefix="fedsense-") as scratch:
        trial = _Trial(Path(scratch), given(settings) | {"strategy": strategy})
        for check in (trial.runs_on_tiny_devices, trial.repeats, trial.resumes, trial.stores_what_it_scored):
            try:
                check()
            except Exception as error:
                cause = error if isinstance(error, FedsenseError) else f"{type(error).__name__}: {error}"
                what = check.__name__.replace("_", " ")
                raise FedsenseError(
                    f"The method '{strategy}' fails the check that it {what}: {cause}"
                ) from error


def _samples(train: int, *, as_vectors: bool) -> Arrays:
    """Each class is a wave with its own pace and level."""
    rng, arrays = np.random.default_rng(0), Arrays()
    for side, size in (("train", train), ("test", HELD_OUT)):
        y = np.arange(size) % CLASSES
        waves = np.sin((1 + 3 * y[:, None, None]) * np.arange(32) / 5 + rng.uniform(0, 6, (size, 3, 1)))
        x = waves + y[:, None, None] * np.array([[1], [0], [-1]]) + rng.normal(0, 0.2, waves.shape)
        arrays |= {f"x_{side}": x[:, :, :4].reshape(size, -1) if as_vectors else x, f"y_{side}": y}
    return arrays


class _Trial:
    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        self._folder, self._numbers, self._data = folder, count(), _samples(90, as_vectors=False)
        own = {"num-clients": 4, "num-rounds": 3, "fraction-train": 0.7, "cache-dir": folder / "cache"}
        self._settings = own | settings | {"dataset": "arrays", "data-dir": self._saved(self._data)}

    def _saved(self, arrays: Any) -> Path:
        path = self._folder / f"{next(self._numbers)}.npz"
        np.savez(path, **arrays)
        return path

    def _run(self, *, is_reversed: bool = False, **changes: Any) -> tuple[Summary, StoredModel]:
        from fedsense.config.resolve import resolve_settings
        from fedsense.engines.local import run_local

        folder = {"output-dir": self._folder / str(next(self._numbers)), "workers": 1}
        settings = resolve_settings(self._settings | folder | given(changes))
        summary = run_local(settings, lambda _: None, report=False, is_reversed=is_reversed)
        model = open_model(Path(summary["output_dir"]))
        if summary["missed_rounds"]:
            records = RunFolder(Path(summary["output_dir"])).read_metrics()
            entries = (entry for record in records for entry in (record, record.get("evaluation", record)))
            raise FedsenseError(
                f"it went without {explain(next(e['absent'] for e in entries if e['absent']))}"
            )
        if not all(np.isfinite(array).all() for array in model.arrays.values()):
            raise FedsenseError("its model holds NaN or infinity.")
        return summary, model

    def _require_same(self, model: StoredModel, advice: str) -> None:
        arrays = self._run()[1].arrays
        if arrays.keys() != model.arrays.keys() or any(
            not np.array_equal(arrays[n], model.arrays[n]) for n in arrays
        ):
            raise FedsenseError(f"two runs gave different models. {advice}")

    def runs_on_tiny_devices(self) -> None:
        for as_vectors in (False, True):
            self._run(
                data_dir=self._saved(_samples(12, as_vectors=as_vectors)), fraction_train=1, num_clients=10
            )

    def repeats(self) -> None:
        self._require_same(self._run(is_reversed=True)[1], "Draw from task.rng, or from the run's seed.")

    def resumes(self) -> None:
        folder = self._run(num_rounds=2)[0]["output_dir"]
        advice = "Keep all that lasts in the state or in task.state, and nothing in the method."
        self._require_same(self._run(output_dir=folder, resume=True)[1], advice)

    def stores_what_it_scored(self) -> None:
        from fedsense.model.model import Model

        summary, stored = self._run()
        if stored.features == "none":
            return
        answers, counts = Model(stored).predict_index(self._data["x_test"]), np.array(summary["confusion"])
        np.subtract.at(counts, (self._data["y_test"][answers >= 0], answers[answers >= 0]), 1)
        if counts.min() < 0:
            raise FedsenseError("the model file answers otherwise than the last evaluation did.")
