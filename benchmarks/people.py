"""The sets of the new-wearer studies as windows, and runs on folds of their people.

FEDSENSE_DATA names the folder that holds `motionsense`, `wisdm-watch`, `sp-sw-har` and `UCI HAR Dataset`.
A set that is not there is left out. `python -m benchmarks.people NAME FILE.npz` writes one's first fold.
"""

import os
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import fedsense
from common.agreement import Layout
from common.arrays import Array
from common.names import distinct_names
from common.settings import FOLDS
from fedsense.config.resolve import resolve_settings, with_defaults
from fedsense.data.recordings import training_windows
from fedsense.data.sources import source_named
from fedsense.engines.local import run_local
from fedsense.recordings.files import by_device
from fedsense.recordings.study import list_folder
from fedsense.research.study.plan import read_study

STUDIES = Path(__file__).parent.parent / "studies/new-wearers"
FOLDERS = {
    "watch": None,
    "motionsense": "motionsense",
    "wisdm": "wisdm-watch",
    "sp-sw-har": "sp-sw-har",
    "uci-har": "UCI HAR Dataset",
}


@dataclass(frozen=True)
class People:
    """Windows in time order, with their classes and whose they are."""

    name: str
    settings: dict[str, object]
    layout: Layout
    x: Array
    y: Array
    person: Array

    @property
    def names(self) -> Array:
        return np.array(self.layout.classes)[self.y]

    def folds(self) -> list[Array]:
        """Mark the held-out windows of each fold, as `holdout-fold` does."""
        return [self.person % FOLDS == fold for fold in range(FOLDS)]

    def first_seconds(self, seconds: float) -> tuple[Array, Array]:
        """Mark each person's first seconds of each class, and the later windows that do not overlap those.

        No more than half of a class is taken.
        """
        window = self.x.shape[2]
        most = int((seconds * self.layout.sample_rate - window) // (window // 2)) + 1
        first, later = np.zeros((2, len(self.y)), bool)
        for group in np.unique(groups := self.person * 1000 + self.y):
            members = np.flatnonzero(groups == group)
            count = min(most, len(members) // 2)
            first[members[:count]], later[members[count + 1 :]] = True, True
        return first, later

    def save(self, path: str, train: Array, test: Array) -> None:
        """Write some windows for `dataset=arrays`."""
        arrays = {"class_names": self.layout.classes, "channel_names": self.layout.channels}
        for side, marks in (("train", train), ("test", test)):
            arrays |= {
                f"x_{side}": self.x[marks],
                f"y_{side}": self.y[marks],
                f"subject_{side}": self.person[marks],
            }
        np.savez(path, **arrays)

    def run(self, train: Array, test: Array, **settings: object) -> tuple[dict, fedsense.Model]:
        """Train on some windows, by default with a device for each person."""
        with tempfile.TemporaryDirectory() as name:
            self.save(f"{name}/data.npz", train, test)
            own = {"dataset": "arrays", "data_dir": name, "partition": "subject", "evaluate_every": 1000}
            own |= {"output_dir": f"{name}/run", "cache_dir": f"{name}/cache", "workers": 1, **settings}
            summary = run_local(resolve_settings(own), lambda _: None, report=False)
            return summary, fedsense.load_model(f"{name}/run")


def _load(name: str, overrides: dict[str, object]) -> People:
    settings = with_defaults(overrides | {"strategy": "pooled"})  # the peers need no PyTorch
    if settings.dataset != "recordings":
        whole = source_named(settings.dataset)._read(settings, None, False)
        x, y, person = (
            np.concatenate([getattr(p, a) for p in (whole.train, whole.test)]) for a in ("x", "y", "subjects")
        )
        return People(name, overrides, whole.layout, x, y, np.unique(person, return_inverse=True)[1])
    files = by_device(list_folder(settings.data_dir, settings).files).values()
    rate = statistics.median_low(training_windows(own, settings).signal.index.rate for own in files)
    read = [
        training_windows(own, settings.replace(sample_rate=rate, holdout_fraction=0)).as_data("")
        for own in files
    ]
    classes = distinct_names(each for data in read for each in data.layout.classes)
    read = [data.with_classes(classes) for data in read]
    x, y = np.concatenate([data.train.x[:] for data in read]), np.concatenate([data.train.y for data in read])
    return People(
        name, overrides, read[0].layout, x, y, np.repeat(np.arange(len(read)), [len(d.train) for d in read])
    )


def real_sets(*names: str, is_whole: bool = False) -> Iterator[People]:
    """Yield each set that is at hand. With FEDSENSE_TUNING, only the first fold's training people."""
    for name in names or FOLDERS:
        folder = FOLDERS[name]
        path = folder and Path(os.environ.get("FEDSENSE_DATA", "data"), folder)
        if path and not path.exists():
            continue
        people = _load(name, {**read_study(STUDIES / f"{name}.yaml", {}).settings, "data-dir": path})
        if os.environ.get("FEDSENSE_TUNING") and not is_whole:
            kept = ~people.folds()[0]
            person = np.unique(people.person[kept], return_inverse=True)[1]
            people = replace(people, x=people.x[kept], y=people.y[kept], person=person)
        yield people


def table(measure: Callable[[People], Iterator[Mapping[str, float]]]) -> Iterator[str]:
    """Yield a line for each figure: its mean on each set, and over the sets."""
    found: dict[str, dict[str, list[float]]] = {}
    for people in real_sets():
        for figures in measure(people):
            for figure, value in figures.items():
                found.setdefault(figure, {}).setdefault(people.name, []).append(value)
    for figure, by_set in found.items():
        means = {name: statistics.fmean(values) for name, values in by_set.items()}
        each = ", ".join(f"{name} {mean:.1f}" for name, mean in means.items())
        yield f"{figure}: {statistics.fmean(means.values()):.1f} ({each})"


def percent(is_true: Array) -> float:
    return 100 * float(np.mean(is_true))


if __name__ == "__main__":
    (chosen,) = real_sets(sys.argv[1])
    chosen.save(sys.argv[2], ~chosen.folds()[0], chosen.folds()[0])
