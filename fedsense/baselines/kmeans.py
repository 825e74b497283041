"""Federated k-means: FedUHD's features and rounds, with Euclidean distance and no hypervectors."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from flwr.client import NumPyClient
from flwr.common import NDArrays, Scalar

from common.arrays import Array, Arrays, cross_count, unit_rows
from common.data.device_data import Split
from common.data.features import extractor_for
from common.kmeans import member_sums
from common.method import Method, Predictor, Task
from common.payloads import Upload, as_scalar
from common.privacy import withhold_small
from common.randomness import generator
from common.settings import Overrides
from common.specs import ArraySpec, CountSpec, Spec
from strategies.base import BroadcastStrategy, stacked

Config = dict[str, Scalar]
START_RADIUS = 1e-3


def closest(points: Array, centres: Array) -> tuple[Array, Array]:
    """Return each point's nearest centre, and the squared distance to it."""
    squared = np.square(centres, dtype=np.float64).sum(axis=1) - 2 * points @ centres.T
    return squared.argmin(axis=1), (squared.min(axis=1) + np.square(points).sum(axis=1)).clip(0)


def moved(centres: Array, sums: Array, sizes: Array) -> Array:
    """Return each cluster's mean. An empty one stays where it is."""
    return np.where(sizes[:, None] > 0, sums / np.maximum(sizes, 1)[:, None], centres).astype(np.float32)


class KMeansClient(NumPyClient):
    def __init__(self, task: Task) -> None:
        self.task = task

    def _points(self, split: Split) -> Array:
        return self.task.federation.scaled(split.x[:])

    def fit(self, parameters: NDArrays, config: Config) -> tuple[NDArrays, int, Config]:
        (centres,), points = parameters, self._points(self.task.data.train)
        for _ in range(self.task.settings.local_steps):
            ids, distances = closest(points, centres)
            sums, sizes = member_sums(points, ids, len(centres))
            centres = moved(centres, sums, sizes)
        sizes = withhold_small(sizes, self.task.settings.min_count)
        return (
            [(sums * (sizes > 0)[:, None]).astype(np.float32), sizes],
            len(points),
            {"loss": float(distances.mean())},
        )

    def evaluate(self, parameters: NDArrays, config: Config) -> tuple[float, int, Config]:
        (centres,), test = parameters, self.task.data.test
        ids, distances = closest(self._points(test), centres)
        confusion = cross_count(test.y, ids, (len(self.task.federation.layout.classes), len(centres)))
        return float(distances.mean()), len(test), {"arrays": as_scalar({"confusion": confusion})}


class KMeans(BroadcastStrategy):
    def aggregate(self, server_round: int, current: Arrays, uploads: Sequence[Upload]) -> Arrays:
        sizes = stacked(uploads, "sizes")
        sums = (stacked(uploads, "sums") * (sizes > 0)[:, :, None]).sum(axis=0)
        return {"centres": moved(current["centres"], sums, sizes.sum(axis=0))}


class KMeansMethod(Method):
    supervised = False
    needs_features = True
    presets: ClassVar[dict[str, Overrides]] = {
        "paper": {"partition": "balanced-dirichlet"},
        "best": {"partition": "balanced-dirichlet", "local-steps": 1},
    }

    @property
    def output_count(self) -> int:
        return self.settings.cluster_count

    def initial_arrays(self) -> Arrays:
        """Start close to the mean in random directions, so that the first step splits by angle, as
        FedUHD's does.
        """
        directions = generator(self.settings.seed, "centres").normal(
            size=self.download_spec()["centres"].shape
        )
        return {"centres": (START_RADIUS * unit_rows(directions)).astype(np.float32)}

    def download_spec(self) -> Spec:
        return {
            "centres": ArraySpec(
                (self.output_count, self.layout.scaled_count), low=-1e30, high=1e30, is_model=True
            )
        }

    def upload_spec(self, count: int) -> Spec:
        return {"sums": self.download_spec()["centres"], "sizes": CountSpec((self.output_count,), high=count)}

    def strategy(self) -> KMeans:
        return KMeans(self.settings)

    def client(self, task: Task) -> KMeansClient:
        return KMeansClient(task)

    def predictor(self, model: Arrays) -> Predictor:
        extract = extractor_for(self.layout, self.settings)

        def predict(samples: Array) -> tuple[Array, Array]:
            ids, distances = closest(self.federation.scaled(extract(samples)), model["centres"])
            return ids, 1 / (1 + np.sqrt(distances))

        return predict
