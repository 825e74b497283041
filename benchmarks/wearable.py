"""Models as C on an emulated Cortex-M4F, beside emlearn's random forest. It needs `pip install emlearn`."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import fedsense
from benchmarks.firmware import build, labels_from, on_board
from benchmarks.people import People, percent, table
from common.arrays import Array
from common.models.signal_features import signal_features
from fedsense.model.c.library import c_library

Figures = Iterator[dict[str, float]]
ON_BOARD = 40  # windows
# The forest is as large as fits in about the same flash, and takes our own window features.
TREES, LEAVES = 30, 180


def _export(model: fedsense.Model, folder: Path, **settings: object) -> None:
    for name, text in c_library(model._stored, settings).files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def _as_rows(windows: Array) -> Array:
    return windows.transpose(0, 2, 1).reshape(-1, windows.shape[1])


def _costs(name: str, folder: Path, windows: Array, *flags: str) -> dict[str, float]:
    found = on_board(folder, _as_rows(windows[:: len(windows) // ON_BOARD]), *flags)
    return {
        f"{name}, flash KB": found.flash / 1024,
        f"{name}, RAM KB": found.ram / 1024,
        f"{name}, thousands of instructions": found.instructions / 1000,
    }


def _forest(people: People, held: Array, clusters: fedsense.Model, folder: Path) -> dict[str, float]:
    """Its features come from FedUHD's C, in which the trees take the place of all that follows them."""
    import emlearn
    from sklearn.ensemble import RandomForestClassifier

    features = signal_features(people.x)
    forest = RandomForestClassifier(TREES, max_leaf_nodes=LEAVES, random_state=0)
    forest.fit(features[~held], people.y[~held])
    emlearn.convert(forest, method="inline", dtype="float").save(file=str(folder / "forest.h"), name="forest")
    _export(clusters, folder, sample_rate=people.layout.sample_rate)
    text = (folder / "fedsense.c").read_text().replace("    scale();\n", "")
    text = text.replace("    nearest_cluster();", "    logits[forest_predict(features, FEATURES)] = 1;")
    (folder / "fedsense.c").write_text(f'#include "forest.h"\n{text}')
    accuracy = percent(forest.predict(features[held]) == people.y[held])
    return {"forest, accuracy": accuracy} | _costs("forest", folder, people.x[held], "-I", emlearn.includedir)


def microcontroller(people: People) -> Figures:
    """On the first fold. The accuracy is that of the C, with `unknown` counted as wrong."""
    held = people.folds()[0]
    for strategy in ("pooled", "feduhd"):
        model = people.run(~held, held, strategy=strategy)[1]
        with tempfile.TemporaryDirectory() as name:
            _export(model, folder := Path(name), stride=people.x.shape[2])
            said = np.array(labels_from(build(folder), _as_rows(people.x[held])))
            yield {
                f"{strategy}, accuracy": percent(said == people.names[held]),
                f"{strategy}, in 1,000 the same as Python": 10
                * percent(said == model.predict(people.x[held])),
            }
            _export(model, folder, sample_rate=people.layout.sample_rate)
            yield _costs(strategy, folder, people.x[held])
    with tempfile.TemporaryDirectory() as name:
        yield _forest(people, held, model, Path(name))


BENCHMARKS = {"wearable": partial(table, microcontroller)}
