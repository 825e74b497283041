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
from fedsense.data.recordings import training_windows
from fedsense.model.assembly import feature_stages, seeing_stages
from fedsense.model.model import Model
from fedsense.model.stages import HypervectorStage, walk
from fedsense.recordings.files import by_person
from fedsense.recordings.layout.listing import existing
from fedsense.recordings.study import list_folder
from fedsense.spreadsheet import write_rows

CANDIDATES_PER_CLUSTER = 1000
STARTS = 5


@dataclass(frozen=True)
class Suggestion:
    """A row of the file to fill in. `weight` is about how many windows this one stands for.

    `window` is its number among its device's.
    """

    cluster: int
    device: str
    file: str
    start: float | str
    end: float | str
    label: str
    weight: int
    model: str
    window: int


def fingerprint(stored: StoredModel) -> str:
    """Return a word that ties a filled-in file to its clusters. A spreadsheet cannot take it for a number."""
    if stored.is_classifier:
        raise FedsenseError(
            f"This {stored.settings.strategy} model has named classes, not clusters to name. To label more, "
            "use `fedsense review`."
        )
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


def points_of(stored: StoredModel, windows: Array) -> Array:
    """Return raw windows as vectors whose angles are those that the clusters go by."""
    features, stage = walk(seeing_stages(stored), windows)["seen"], feature_stages(stored)[-1]
    return (
        stage.encoder.points(features)
        if isinstance(stage, HypervectorStage)
        else stored.federation.scaled(features)
    )


class Candidates:
    """A folder's training windows that lie in a cluster. `rows` has their devices, numbers and clusters."""

    def __init__(self, stored: StoredModel, settings: Settings) -> None:
        model, self._seed = Model(stored), settings.seed
        people = by_person(list_folder(existing(settings.data_dir, "recordings"), settings).files)
        people = {person: files for person, files in people.items() if not settings.excludes(person.device)}
        self.devices = list(map(str, people))
        self.recordings = [training_windows(files, settings) for files in people.values()]
        found = [np.empty((0, 3), np.int64)]
        for number, device in enumerate(self.recordings):
            if len(windows := np.flatnonzero(device.sides()[0])):
                clusters = np.concatenate(
                    [model.predict_index(b) for b in in_blocks(device.windows, windows)]
                )
                found.append(
                    np.stack([np.full(len(windows), number), windows, clusters], axis=1)[clusters >= 0]
                )
        self.rows = np.concatenate(found)
        if not len(self.rows):
            raise FedsenseError(
                f"{settings.data_dir} has no training window that lies in a cluster of this model."
            )

    def sample(self, cluster: int) -> tuple[Array, Array]:
        """Return the rows and the windows of a seeded choice of a cluster's members."""
        rng = generator(self._seed, "suggest", cluster)
        rows = self.rows[
            np.sort(rng.permutation(np.flatnonzero(self.rows[:, 2] == cluster))[:CANDIDATES_PER_CLUSTER])
        ]
        blocks = [self.recordings[at].windows[rows[rows[:, 0] == at, 1]] for at in np.unique(rows[:, 0])]
        return rows, np.concatenate(blocks)


def suggest(stored: StoredModel, settings: Settings, per_cluster: int) -> list[Suggestion]:
    """Return windows from the training side of the recordings, those of the largest clusters first."""
    mark, candidates, suggestions = fingerprint(stored), Candidates(stored, settings), []
    sizes = np.bincount(candidates.rows[:, 2])
    for cluster in np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)].tolist():
        (rows, windows), rng = candidates.sample(cluster), generator(settings.seed, "parts", cluster)
        for member, share in representatives(points_of(stored, windows), per_cluster, rng):
            device, window = rows[member, :2].tolist()
            file, start, end = candidates.recordings[device].place(window)
            weight = max(round(share * sizes[cluster]), 1)
            suggestions.append(
                Suggestion(cluster, str(file.person), file.name, start, end, "", weight, mark, window)
            )
    return suggestions


def write_suggestions(suggestions: list[Suggestion], file: TextIO) -> None:
    """Write the CSV to fill in."""
    write_rows(file, [[field.name for field in fields(Suggestion)], *map(astuple, suggestions)])
