"""FedUHD's NumPyClient."""

from functools import partial
from typing import Self

import numpy as np
from flwr.app import ArrayRecord, RecordDict
from flwr.common import NDArrays
from numpy.typing import ArrayLike

from common.arrays import Array, Arrays
from common.client import Config, NamedClient, named
from common.device_data import Split
from common.errors import FedsenseError
from common.min_count import withhold_small
from common.models.clusters import best_matches, nearest
from common.own_arrays import known, own_task
from common.steps import Task, Upload
from feduhd_app.device_prior import nearest_under_prior
from feduhd_app.encoded import EncodedSplit
from feduhd_app.local_kmeans import direct_update, gram_update, local_kmeans, prefers_gram
from feduhd_app.options import FedUhdOptions
from feduhd_app.removal import surviving_clusters
from strategies.feduhd import SETTLING_ROUNDS
from strategies.sum_strategy import from_record


class FedUhdClient(NamedClient):
    """Clusters the device's hypervectors. It uses no label."""

    def __init__(self, options: FedUhdOptions, task: Task) -> None:
        super().__init__(task)
        self.options = options

    @classmethod
    def from_arrays(
        cls,
        x: ArrayLike,
        *,
        x_test: ArrayLike | None = None,
        state: RecordDict | None = None,
        seed: int = 0,
        **options: object,
    ) -> Self:
        """Return the client of a Flower app of your own, as the paper has it unless `options` say otherwise.

        `x` is (samples, features). Centre it, and give every client the same centring and `seed`. kNN removal
        remembers the last round in `state`, which is Flower's `context.state`.
        """
        if np.ndim(x) != 2:
            raise FedsenseError("x must be (samples, features).")
        task = own_task((x, None), None if x_test is None else (x_test, None), 0, "", seed, state)
        return cls(FedUhdOptions.parse({"start": "local", **known(options, FedUhdOptions)}), task)

    def _encoded(self, split: Split, arrays: Arrays) -> EncodedSplit:
        options = self.options.model_copy(update={"dimension": arrays["clusters"].shape[1]})
        return EncodedSplit(options, self.task, split, arrays)

    def predict(self, arrays: ArrayRecord) -> Array:
        """Return the global cluster of each of this client's samples."""
        return self._encoded(self.task.data.train, from_record(arrays)).nearest()[0]

    def evaluate(self, parameters: NDArrays, config: Config) -> tuple[float, int, Config]:
        """The loss is 1 - the mean cosine of the held-out samples with their nearest clusters."""
        if not (count := len(self.task.data.test)):
            return 0.0, 0, {}
        return (
            float(1 - self._encoded(self.task.data.test, named(parameters, config)).nearest()[1].mean()),
            count,
            {},
        )

    def train(self, arrays: Arrays) -> Upload:
        """Return each cluster's sum of members S_ij * l_ij, and its size S_ij."""
        encoded = self._encoded(self.task.data.train, arrays)
        samples, count = encoded.samples, len(arrays["clusters"])
        dots, norms = encoded.products()
        if (
            self.options.start == "local"
            and self.task.server_round == 1
            and not self.task.settings.init_model
        ):
            # With fewer samples than clusters, one is drawn twice, and the later of its clusters stays empty.
            chosen = np.resize(self.task.rng("start").permutation(len(samples)), count)
            dots, norms = samples.products(samples.signs(chosen))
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
