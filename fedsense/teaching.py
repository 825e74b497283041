"""A classifier from a few labelled windows: `pooled` learns the label of each window's nearest one."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from common.arrays import Array, unit_rows
from common.device_data import in_blocks
from common.errors import FedsenseError
from common.lineage import Lineage
from common.names import fold
from common.settings import Settings
from common.store.model_file import StoredModel, Timing
from fedsense.config.continuing import SAMPLE_KEYS
from fedsense.config.resolve import resolve_settings
from fedsense.engines.local import run_local
from fedsense.model.naming import Ballot, read_ballots
from fedsense.model.suggest import Candidates, points_of
from fedsense.recordings.signal import READING_KEYS
from fedsense.store.run_folder import open_model

MOST_WINDOWS = 24_000
# What the new model keeps, so that it reads recordings as the clusters did.
KEPT_KEYS = ("dataset", "file-pattern", "stride", "holdout-devices", *READING_KEYS, *SAMPLE_KEYS)


def taught(stored: StoredModel, x: Array, examples: Array, labels: Sequence[str]) -> StoredModel:
    """Return a `pooled` model of unlabelled windows `x`, given some example windows and a label for each."""
    (names, numbers), layout = np.unique(labels, return_inverse=True), stored.federation.layout
    if len(names) < 2:
        raise FedsenseError("A classifier needs at least two activities. Label more rows, or leave out DIR.")
    anchors = unit_rows(points_of(stored, examples))
    y = numbers[
        np.concatenate([(points_of(stored, block) @ anchors.T).argmax(axis=1) for block in in_blocks(x)])
    ]
    own = stored.settings.flat()
    with tempfile.TemporaryDirectory(prefix="fedsense-") as scratch:
        np.savez(f"{scratch}/x.npz", x_train=x, y_train=y, class_names=names, channel_names=layout.channels)
        asked = {"strategy": "pooled", "dataset": "arrays", "num-clients": 1, "partition": "iid"}
        places = {
            "data-dir": f"{scratch}/x.npz",
            "output-dir": f"{scratch}/run",
            "cache-dir": f"{scratch}/cache",
        }
        seen = {key: own[key] for key in ("orientation", "triads", "sample-rate")}
        run_local(resolve_settings(asked | places | seen), lambda _: None, report=False, inspects=False)
        model = open_model(Path(scratch, "run"))
    return replace(
        model,
        settings=Settings.parse(model.settings.flat() | {key: own[key] for key in KEPT_KEYS}),
        lineage=stored.lineage,
        timing=Timing(bout_seconds=stored.timing.bout_seconds),
    )


def _example(candidates: Candidates, ballot: Ballot, path: Path) -> Array:
    if ballot.window is None:
        raise FedsenseError(
            f"{path}, row {ballot.row}: its 'window' is missing. Leave out DIR, or start again from "
            "`fedsense suggest`."
        )
    # A spreadsheet saves the device 007 as 7.
    named = [fold(device).lstrip("0") == fold(ballot.device).lstrip("0") for device in candidates.devices]
    for device in sorted(np.flatnonzero(named), key=lambda at: candidates.devices[at] != ballot.device):
        if (candidates.rows == (device, ballot.window, ballot.cluster)).all(axis=1).any():
            return np.asarray(candidates.recordings[device].windows[np.array([ballot.window])])
    raise FedsenseError(
        f"{path}, row {ballot.row}: the recordings of {ballot.device} are not as `fedsense suggest` read "
        "them. Give the same folder and settings, or leave out DIR."
    )


def taught_from_file(stored: StoredModel, settings: Settings, path: Path, encoding: str) -> StoredModel:
    """Return the classifier of a filled-in file of suggestions, and of the recordings that they came from."""
    (names, ballots), candidates = read_ballots(stored, path, encoding), Candidates(stored, settings)
    examples = np.concatenate([_example(candidates, ballot, path) for ballot in ballots])
    # A cluster without a label may be another activity, so it teaches nothing.
    clusters = sorted({ballot.cluster for ballot in ballots})
    samples = (candidates.sample(cluster)[1] for cluster in clusters)
    most = max(MOST_WINDOWS // len(clusters), 1)
    x = np.concatenate([windows[:: -(-len(windows) // most)] for windows in samples])
    model = taught(stored, x, examples, [names[ballot.label] for ballot in ballots])
    wearers = tuple(candidates.devices)
    return replace(model, lineage=model.lineage + Lineage(devices=wearers, wearers=wearers))
