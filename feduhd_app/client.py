"""FedUHD's NumPyClient."""

from functools import partial

import numpy as np

from common.arrays import Array, Arrays
from common.client import NamedClient
from common.models.clusters import best_matches, nearest
from common.privacy import withhold_small
from common.steps import Task, Upload
from feduhd_app.device_prior import nearest_under_prior
from feduhd_app.encoded import EncodedSplit
from feduhd_app.local_kmeans import direct_update, gram_update, local_kmeans, prefers_gram
from feduhd_app.options import FedUhdOptions
from feduhd_app.removal import surviving_clusters
from strategies.feduhd import SETTLING_ROUNDS


class FedUhdClient(NamedClient):
    """Clusters the device's hypervectors. It uses no label."""

    def __init__(self, options: FedUhdOptions, task: Task) -> None:
        super().__init__(task)
        self.options = options

    def train(self, arrays: Arrays) -> Upload:
        """Return each cluster's sum of members S_ij * l_ij, and its size S_ij."""
        encoded = EncodedSplit(self.options, self.task, self.task.data.train, arrays)
        samples, count = encoded.samples, len(arrays["clusters"])
        dots, norms = encoded.products()
        in_use = int(np.flatnonzero(norms).max(initial=0)) + 1  # the rest is only room to grow
        dots, norms = dots[:, :in_use], norms[:in_use]
        similarity = float(best_matches(dots, norms)[1].mean() / np.sqrt(samples.dimension))
        ids = self._cluster(encoded, dots, norms)
        if self.options.removal == "last-assignment":
            self.task.state.save(self.task.server_round, {"ids": ids.astype(np.int16)})
        sizes = withhold_small(np.bincount(ids, minlength=count), self.task.settings.min_count)
        held = samples.sums(ids, np.flatnonzero(sizes))
        sums = np.zeros((in_use, samples.dimension), held.dtype)
        sums[np.flatnonzero(sizes)] = held
        return Upload({"sums": sums, "sizes": sizes}, len(samples), {"similarity": similarity})

    def _cluster(self, encoded: EncodedSplit, dots: Array, norms: Array) -> Array:
        """Return the samples' ids after the local steps, given their products with the global clusters."""
        samples, count, steps = encoded.samples, len(norms), self.options.local_steps
        use_gram = steps > 1 and prefers_gram(samples)
        update = gram_update(encoded.gram(), count) if use_gram else direct_update(samples, count)
        prior = self.options.device_prior if self.task.server_round > SETTLING_ROUNDS else 0
        assign = partial(nearest_under_prior, weight=prior) if prior else nearest
        return local_kmeans(dots, norms * self._survivors(dots, norms), steps, update, assign)

    def _survivors(self, dots: Array, norms: Array) -> Array:
        options = self.options
        ids = None
        if options.removal == "last-assignment":
            ids = self.task.state.load().get("ids")
        elif options.removal == "nearest-global":
            ids = nearest(dots, norms)
        neighbours = options.neighbours + int(options.neighbours_growth * (self.task.server_round - 1))
        return surviving_clusters(dots, ids, neighbours, options.min_neighbours)
