"""Choosing the few windows whose labels would name the clusters best."""

from dataclasses import astuple, dataclass, fields
from typing import TextIO

import numpy as np

from common.arrays import Array, unit_rows
from common.device_data import in_blocks
from common.errors import FedsenseError
from common.models.clusters import member_sums, spherical_kmeans
from common.randomness import generator
from common.settings import Settings
from common.store.model_file import StoredModel
from fedsense.model.assembly import seeing_stages
from fedsense.model.model import Model
from fedsense.model.stages import walk
from fedsense.recordings.device import Recordings
from fedsense.recordings.files import by_device
from fedsense.recordings.source import list_folder
from fedsense.spreadsheet import write_rows

CANDIDATES_PER_CLUSTER = 1000
STARTS = 5


@dataclass(frozen=True)
class Suggestion:
    """A row of the file to fill in. `weight` is about how many windows this one stands for."""

    cluster: int
    device: str
    file: str
    start: float | str
    end: float | str
    label: str
    weight: int
    model: str


def fingerprint(stored: StoredModel) -> str:
    """Return a word that ties a filled-in file to its clusters. A spreadsheet cannot take it for a number."""
    if stored.is_classifier:
        raise FedsenseError(f"This {stored.settings.strategy} model has named classes, not clusters to name.")
    return "m" + stored.digest[:7]


def representatives(points: Array, count: int, rng: np.random.Generator) -> list[tuple[int, float]]:
    """Split a cluster into `count` parts. Return each part's most central point and its share, largest first.

    The points nearest the cluster's centre would be near copies of each other, and add nothing to a vote.
    """
    points = unit_rows(points)
    ids = spherical_kmeans(points, count, rng, STARTS)
    sums, sizes = member_sums(points, ids, count)
    closeness = np.where(ids == np.arange(count)[:, None], sums @ points.T, -np.inf)
    return [
        (int(closeness[part].argmax()), sizes[part] / len(points))
        for part in np.argsort(-sizes, kind="stable")
        if sizes[part]
    ]


def suggest(stored: StoredModel, settings: Settings, per_cluster: int) -> list[Suggestion]:
    """Return windows from the training side of the recordings, those of the largest clusters first."""
    model, mark, seeing = Model(stored), fingerprint(stored), seeing_stages(stored)
    devices = by_device(list_folder(settings).files)
    recordings = [
        Recordings(files, settings) for device, files in devices.items() if not settings.excludes(device)
    ]
    found = [np.empty((0, 3), np.int64)]  # each candidate's device, window and cluster
    for number, device in enumerate(recordings):
        windows = np.flatnonzero(device.sides()[0])
        if len(windows):
            clusters = np.concatenate(
                [model.predict_index(block) for block in in_blocks(device.windows, windows)]
            )
            found.append(np.stack([np.full(len(windows), number), windows, clusters], axis=1)[clusters >= 0])
    candidates = np.concatenate(found)
    if not len(candidates):
        raise FedsenseError(
            f"{settings.data_dir} has no training window that lies in a cluster of this model."
        )

    suggestions = []
    sizes = np.bincount(candidates[:, 2])
    for cluster in np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)].tolist():
        rng = generator(settings.seed, "suggest", cluster)
        members = candidates[
            np.sort(rng.permutation(np.flatnonzero(candidates[:, 2] == cluster))[:CANDIDATES_PER_CLUSTER])
        ]
        blocks = (
            recordings[number].windows[members[members[:, 0] == number, 1]]
            for number in np.unique(members[:, 0])
        )
        points = stored.federation.scaled(np.concatenate([walk(seeing, block)["seen"] for block in blocks]))
        for member, share in representatives(points, per_cluster, rng):
            file, start, end = recordings[members[member, 0]].place(members[member, 1])
            weight = max(round(share * sizes[cluster]), 1)
            suggestions.append(Suggestion(cluster, file.device, file.name, start, end, "", weight, mark))
    return suggestions


def write_suggestions(suggestions: list[Suggestion], file: TextIO) -> None:
    """Write the CSV to fill in."""
    write_rows(file, [[field.name for field in fields(Suggestion)], *map(astuple, suggestions)])
