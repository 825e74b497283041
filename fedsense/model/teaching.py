"""A classifier from a few labelled windows: `pooled` learns the label of each window's nearest one."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from common.agreement import Agreement, Layout
from common.arrays import Array, unit_rows
from common.device_data import DeviceData, Split, in_blocks
from common.errors import FedsenseError
from common.lineage import Lineage
from common.names import fold
from common.settings import Settings
from common.steps import State, Step, Task, Total
from common.store.cache import NoCache
from common.store.model_file import StoredModel, Timing
from fedsense.config.continuing import SAMPLE_KEYS
from fedsense.config.resolve import with_defaults
from fedsense.data.features import with_upright_windows
from fedsense.methods.finished import finished_model
from fedsense.methods.heads.calibration import RidgeCalibration
from fedsense.methods.heads.postures import WithPostures, has_postures
from fedsense.methods.heads.ridge_head import FixedFeatures, RidgeScore
from fedsense.methods.pooled import PooledMethod
from fedsense.methods.scaling import Scaling
from fedsense.methods.sharing import shareable
from fedsense.model.naming import Ballot, read_ballots
from fedsense.model.suggest import Candidates, points_of
from fedsense.recordings.signal import READING_KEYS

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
    settings = with_defaults({"strategy": "pooled", **{key: own[key] for key in KEPT_KEYS}})
    layout = Layout(
        shape=x.shape[1:], channels=layout.channels, sample_rate=layout.sample_rate, classes=names.tolist()
    )
    data = DeviceData("", layout, Split(x, y), Split(x[:0], y[:0]), "", "")
    data = with_upright_windows(data, settings) if settings.orientation == "any" else data

    def taken(steps: Sequence[Step], federation: Agreement) -> State:
        state: State = {}
        task = Task(settings, federation, data, 1, None, NoCache())  # type: ignore[arg-type]
        for step in (step for step in steps if step.is_needed(state)):
            upload = step.local(step.broadcast(state), task)
            state = step.update(state, Total(upload.arrays, upload.count))
        return state

    scaling = taken([Scaling(layout, settings)], Agreement.unscaled(layout))
    method = PooledMethod(settings, Agreement(layout, scaling["mean"], scaling["scale"]))
    calibration = RidgeCalibration(method, RidgeScore(FixedFeatures(method)))
    last = WithPostures(calibration, method) if has_postures(method) else calibration
    model = finished_model(method, taken([*method.finishing_steps(is_last=True), last], method.federation))
    return replace(
        shareable(model), lineage=stored.lineage, timing=Timing(bout_seconds=stored.timing.bout_seconds)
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
