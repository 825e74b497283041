"""FedUHD's NumPyClient."""

from functools import partial

import numpy as np
from flwr.client import NumPyClient
from flwr.common import NDArrays, Scalar

from common.arrays import Array, cross_count
from common.kmeans import best_matches, nearest
from common.method import Task
from common.payloads import as_scalar, from_scalar
from common.privacy import withhold_small
from common.quantisation import coarsen
from feduhd_app import novelty
from feduhd_app.device_prior import nearest_under_prior
from feduhd_app.encoded import EncodedSplit
from feduhd_app.local_kmeans import direct_update, gram_update, local_kmeans, prefers_gram
from feduhd_app.removal import surviving_clusters
from strategies.feduhd import SETTLING_ROUNDS

Config = dict[str, Scalar]


class FedUhdClient(NumPyClient):
    """Clusters the device's hypervectors. Labels are used only to name and to score clusters."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.settings = task.settings

    def fit(self, parameters: NDArrays, config: Config) -> tuple[NDArrays, int, Config]:
        """Return each cluster's sum of members S_ij * l_ij, as levels and a step, and its size S_ij."""
        clusters, projection_digest = parameters
        encoded = EncodedSplit(self.task, self.task.data.train, projection_digest)
        samples, count = encoded.samples, len(clusters)
        dots, norms = samples.products(clusters)
        in_use = int(np.flatnonzero(norms).max(initial=0)) + 1  # the rest is only room to grow
        dots, norms = dots[:, :in_use], norms[:in_use]
        similarity = float(best_matches(dots, norms)[1].mean() / np.sqrt(samples.dimension))
        ids = self._cluster(encoded, dots, norms)
        if self.settings.removal == "last-assignment":
            self.task.state.save(self.task.server_round, {"ids": ids.astype(np.int16)})
        sizes = withhold_small(np.bincount(ids, minlength=count), self.settings.min_count)
        held = np.flatnonzero(sizes)
        held_levels, held_steps = coarsen(samples.sums(ids, held), self.settings.wire_bits)
        levels, steps = np.zeros_like(clusters[:in_use], held_levels.dtype), np.ones(count, np.int64)
        levels[held], steps[held] = held_levels, held_steps
        return [levels, steps, sizes], len(samples), {"similarity": similarity}

    def _cluster(self, encoded: EncodedSplit, dots: Array, norms: Array) -> Array:
        """Return the samples' ids after the local steps, given their products with the global clusters."""
        samples, count, steps = encoded.samples, len(norms), self.settings.local_steps
        use_gram = steps > 1 and prefers_gram(samples)
        update = gram_update(encoded.gram(), count) if use_gram else direct_update(samples, count)
        prior = self.settings.device_prior if self.task.server_round > SETTLING_ROUNDS else 0
        assign = partial(nearest_under_prior, weight=prior) if prior else nearest
        return local_kmeans(dots, norms * self._survivors(dots, norms), steps, update, assign)

    def _survivors(self, dots: Array, norms: Array) -> Array:
        settings = self.settings
        ids = None
        if settings.removal == "last-assignment":
            ids = self.task.state.load().get("ids")
        elif settings.removal == "nearest-global":
            ids = nearest(dots, norms)
        neighbours = settings.neighbours + int(settings.neighbours_growth * (self.task.server_round - 1))
        return surviving_clusters(dots, ids, neighbours, settings.min_neighbours)

    def get_properties(self, config: Config) -> Config:
        """Return the counts that name the final clusters and set the limits of the familiar."""
        arrays, train = from_scalar(config["arrays"]), self.task.data.train
        encoded = EncodedSplit(self.task, train, arrays["projection-digest"])
        (ids, best), count = encoded.samples.nearest(arrays["clusters"]), len(arrays["clusters"])
        counts = {
            "sizes": np.bincount(ids, minlength=count),
            "votes": self._by_class(train.y, ids, count),
            "similarities": novelty.similarity_histogram(best),
            "radii": novelty.radius_histogram(encoded.radii()),
        }
        return {
            "arrays": as_scalar(
                {name: withhold_small(a, self.settings.min_count) for name, a in counts.items()}
            )
        }

    def evaluate(self, parameters: NDArrays, config: Config) -> tuple[float, int, Config]:
        """Return 1 - mean cosine, and held-out (class, cluster) counts: all, and the familiar only."""
        clusters, projection_digest, limits = parameters
        test = self.task.data.test
        encoded = EncodedSplit(self.task, test, projection_digest)
        ids, best = encoded.samples.nearest(clusters)
        familiar = ~novelty.is_unknown(best, encoded.radii(), limits)
        counts = {
            "confusion": self._by_class(test.y, ids, len(clusters)),
            "familiar": self._by_class(test.y[familiar], ids[familiar], len(clusters)),
        }
        return float(1 - best.mean()), len(test), {"arrays": as_scalar(counts)}

    def _by_class(self, labels: Array, ids: Array, count: int) -> Array:
        return cross_count(labels, ids, (len(self.task.federation.layout.classes), count))
