"""FedUHD's steps after training: naming the clusters and learning their limits, then scoring them."""

import numpy as np

from common.arrays import Array, Arrays, cross_count
from common.bouts import bout_spec, bout_sums
from common.min_count import withhold_small
from common.models.heads import UNKNOWN
from common.scoring import CONFUSION, KNOWN, Score
from common.specs import ArraySpec, CountSpec, Spec
from common.steps import State, Step, Task, Total, Upload
from feduhd_app import novelty
from feduhd_app.encoded import EncodedSplit
from feduhd_app.options import FedUhdOptions


class ClusterCensus(Step):
    """Counts the training samples by cluster, by class, and by how familiar they are."""

    sends = (
        "How many of its windows, of each label, fall in each group of like movement, how closely, and for "
        "how long"
    )
    title = "Naming the clusters"

    def __init__(self, options: FedUhdOptions, clusters: Spec, classes: int) -> None:
        self._options, self._clusters = options, clusters
        self._shape = (classes, clusters["clusters"].shape[0])

    def down(self) -> Spec:
        return self._clusters

    def up(self, count: int) -> Spec:
        shapes = {
            "sizes": self._shape[1:],
            "votes": self._shape,
            "similarities": (novelty.SIMILARITY_BINS,),
            "radii": (novelty.RADIUS_BINS,),
        }
        counts = {name: CountSpec(shape, high=count) for name, shape in shapes.items()}
        return (
            counts | bout_spec(self._shape[0], count) | {"holders": ArraySpec(self._shape[1:], "int", 0, 1)}
        )

    def local(self, arrays: Arrays, task: Task) -> Upload:
        train = task.data.train
        encoded = EncodedSplit(self._options, task, train, arrays)
        ids, best = encoded.nearest()
        counts = {
            "sizes": np.bincount(ids, minlength=self._shape[1]),
            "votes": cross_count(train.y, ids, self._shape),
            "similarities": novelty.similarity_histogram(best),
            "radii": novelty.radius_histogram(encoded.radii()),
        }
        counts = {name: withhold_small(table, task.settings.min_count) for name, table in counts.items()}
        return Upload(counts | bout_sums(task) | {"holders": counts["sizes"] > 0}, len(train))

    def update(self, state: State, total: Total) -> State:
        counts = total.arrays
        margin = novelty.MARGIN_WITH_DIRECTIONS if "directions" in state else 1
        limits = novelty.learn_limits(
            counts["similarities"], counts["radii"], self._options.unknown_quantile, margin
        )
        return state | counts | {"limits": limits}


class ClusterScore(Score):
    """Counts all held-out samples, and the familiar ones alone. The loss is 1 - the mean cosine."""

    tables = (CONFUSION, KNOWN)

    def __init__(self, options: FedUhdOptions, clusters: Spec, classes: int) -> None:
        model = clusters | {"limits": ArraySpec((2,), "float64", -1, 1e30)}
        super().__init__(model, classes, clusters["clusters"].shape[0])
        self._options = options

    def broadcast(self, state: State) -> Arrays:
        return super().broadcast({"limits": novelty.NO_LIMITS} | state)

    def answer(self, arrays: Arrays, task: Task) -> tuple[dict[str, Array], float]:
        encoded = EncodedSplit(self._options, task, task.data.test, arrays)
        ids, best = encoded.nearest()
        is_unknown = novelty.is_unknown(best, encoded.radii(), arrays["limits"])
        return {CONFUSION: ids, KNOWN: np.where(is_unknown, UNKNOWN, ids)}, float(1 - best.mean())
