"""Federated k-means: FedUHD's features and rounds, with Euclidean distance and no hypervectors."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from common.agreement import Layout
from common.arrays import Array, Arrays, unit_rows
from common.method import Method
from common.min_count import withhold_small
from common.models.clusters import closest, member_sums
from common.options import Overrides
from common.randomness import generator
from common.scoring import CONFUSION, Score
from common.settings import Settings
from common.specs import ArraySpec, CountSpec, Spec
from common.steps import State, Step, Task, Total, Upload
from common.store.model_file import StoredModel
from fedsense.research.rivals.options import KMeansOptions

START_RADIUS = 1e-3


def moved(centres: Array, sums: Array, sizes: Array) -> Array:
    """Return each cluster's mean. An empty one stays where it is."""
    return np.where(sizes[:, None] > 0, sums / np.maximum(sizes, 1)[:, None], centres).astype(np.float32)


@dataclass
class Lloyd(Step):
    """Some steps of k-means on each device, then the mean of each cluster over all of them."""

    sends = "For each group of like samples, their number and the total of their features"
    centres: ArraySpec
    local_steps: int
    diagnostics = ("loss",)

    def down(self) -> Spec:
        return {"centres": self.centres}

    def up(self, count: int) -> Spec:
        return {"sums": self.centres, "sizes": CountSpec(self.centres.shape[:1], high=count)}

    def local(self, arrays: Arrays, task: Task) -> Upload:
        centres, points = arrays["centres"], task.federation.scaled(task.data.train.x[:])
        for _ in range(self.local_steps):
            ids, distances = closest(points, centres)
            sums, sizes = member_sums(points, ids, len(centres))
            centres = moved(centres, sums, sizes)
        sizes = withhold_small(sizes, task.settings.min_count)
        return Upload(
            {"sums": sums * (sizes > 0)[:, None], "sizes": sizes},
            len(points),
            {"loss": float(distances.mean())},
        )

    def update(self, state: State, total: Total) -> State:
        return {"centres": moved(state["centres"], **total.arrays)}


class DistanceScore(Score):
    def answer(self, arrays: Arrays, task: Task) -> tuple[dict[str, Array], float]:
        ids, distances = closest(task.federation.scaled(task.data.test.x[:]), arrays["centres"])
        return {CONFUSION: ids}, float(distances.mean())


class KMeansMethod(Method):
    Options = KMeansOptions
    options: KMeansOptions
    supervised = False
    presets: ClassVar[dict[str, Overrides]] = {
        "paper": {"partition": "balanced-dirichlet"},
        "best": {
            "partition": "balanced-dirichlet",
            "local-steps": 1,
            "num-clusters": 24,
            "features": "computed",
        },
    }

    @classmethod
    def idle_keys(cls, settings: Settings, layout: Layout) -> Iterator[tuple[str, tuple[str, ...]]]:
        yield "strategy=kmeans", ("accelerator",) * (layout.kind != "images")
        if settings.orientation == "fixed":
            yield "orientation=fixed", ("triads",)

    @property
    def output_count(self) -> int:
        return self.options.cluster_count

    @property
    def _centres(self) -> ArraySpec:
        shape = (self.output_count, self.layout.scaled_count)
        return ArraySpec(shape, low=-1e30, high=1e30, step=2**-40, is_model=True)

    def init(self) -> State:
        """Start near the mean in random directions, so that the first step splits by angle, as FedUHD's."""
        directions = generator(self.settings.seed, "centres").normal(size=self._centres.shape)
        return {"centres": (START_RADIUS * unit_rows(directions)).astype(np.float32)}

    def steps(self, server_round: int) -> list[Step]:
        return [Lloyd(self._centres, self.options.local_steps)]

    def scoring(self) -> Step:
        return DistanceScore({"centres": self._centres}, len(self.layout.classes), self.output_count)

    def model(self, state: State) -> StoredModel:
        return self.stored("centres", state)
