"""FedUHD as a method: what goes down, what comes back, and who answers."""

from functools import partial
from typing import ClassVar

import numpy as np

from common.federation import Layout
from common.limits import MAX_CLUSTERS
from common.method import Method
from common.options import Overrides
from common.randomness import generator
from common.scoring import CONFUSION
from common.settings import Settings
from common.specs import ArraySpec, CountSpec, Spec
from common.steps import State, Step
from common.store.model_file import StoredModel
from feduhd_app.client import FedUhdClient
from feduhd_app.encoder import projection_digest, run_projection, starting_clusters
from feduhd_app.finishing import Census, ClusterScore
from feduhd_app.naming import name_by_vote, named_accuracy
from feduhd_app.options import FedUhdOptions
from strategies.aggregation.quantised import Quantised
from strategies.cluster_moves import TrialSplits
from strategies.feduhd import SETTLING_ROUNDS, FedUhd
from strategies.training import Training

SKEWED_UP_TO_ALPHA = 1.0
SKEWED_PRIOR = 4.0
CLUSTER_PRICE = 0.02
PRICE_UNDER_PRIOR = 0.004  # the prior empties most surplus clusters by itself


class FedUhdMethod(Method):
    """Clustering of hypervectors, for data without labels."""

    Options = FedUhdOptions
    options: FedUhdOptions
    supervised = False
    presets: ClassVar[dict[str, Overrides]] = {
        "paper": {"partition": "balanced-dirichlet", "start-factor": 1, "anchor": 0, "device-prior": 0},
        "best": {
            "partition": "balanced-dirichlet",
            "local-steps": 1,
            "removal": "off",
            "revive": True,
            "wire-bits": 3,
        },
    }

    @classmethod
    def auto(cls, settings: Settings, layout: Layout) -> Overrides:
        prior = FedUhdOptions.parse(settings.flat()).device_prior
        is_skewed = settings.partition.endswith("dirichlet") and settings.alpha <= SKEWED_UP_TO_ALPHA
        prior = SKEWED_PRIOR * is_skewed if prior is None else prior
        return {"device-prior": prior, "cluster-price": PRICE_UNDER_PRIOR if prior else CLUSTER_PRICE}

    @property
    def output_count(self) -> int:
        """The rows of the global array: room for the clusters that a run starts with."""
        factor = 1 if self.options.num_clusters == "adaptive" else self.options.start_factor
        return min(factor * self.options.cluster_count, MAX_CLUSTERS)

    def init(self) -> State:
        seed = self.settings.seed
        return {
            "clusters": starting_clusters(seed, self.output_count, self.options.dimension),
            "projection-digest": projection_digest(run_projection(seed, self.options, self.federation)),
        }

    def _sent(self) -> Spec:
        return {
            "clusters": ArraySpec((self.output_count, self.options.dimension), "int", -1e12, 1e12),
            "projection-digest": ArraySpec((8,), "int"),
        }

    def _returned(self, count: int) -> Spec:
        shape = (self.output_count, self.options.dimension)
        return {
            "sums": ArraySpec(shape, "int", -count, count, is_model=True, may_end_early=True),
            "sizes": CountSpec((self.output_count,), high=count),
        }

    def _strategy(self) -> FedUhd:
        options, settings = self.options, self.settings
        price = options.cluster_price if options.num_clusters == "adaptive" else None
        first_merge = min(SETTLING_ROUNDS, settings.num_rounds)
        return FedUhd(
            options.cluster_count, options.wire_bits, options.revive, price, first_merge, settings.seed
        )

    def steps(self, server_round: int) -> list[Step]:
        client, bits = partial(FedUhdClient, self.options), self.options.wire_bits
        training: Step = Training(self._strategy, client, self._sent(), self._returned, ("similarity",))
        if self.options.num_clusters == "adaptive":
            # Each trial costs a row both ways. A prior keeps emptying clusters, so it needs more.
            trials = 2 if self.options.device_prior else 1
            training = TrialSplits(training, trials, generator(self.settings.seed, "trials", server_round))
        return [Quantised(training, "sums", bits) if bits else training]

    def finishing_steps(self, *, is_last: bool) -> list[Step]:
        return [Census(self.options, self._sent(), len(self.layout.classes))] if is_last else []

    def scoring(self) -> Step:
        return ClusterScore(self.options, self._sent(), len(self.layout.classes))

    def _names(self, state: State) -> tuple[str | None, ...]:
        """Name the rows up to the last cluster that exists. The rest was only room to grow."""
        count = int(np.flatnonzero(state["clusters"].any(axis=1))[-1]) + 1
        return name_by_vote(state["votes"][:, :count], self.layout.classes)

    def model(self, state: State) -> StoredModel:
        names = self._names(state)
        arrays = {
            "clusters": state["clusters"][: len(names)].astype(np.int64),
            "limits": state["limits"],
            "projection": run_projection(self.settings.seed, self.options, self.federation),
        }
        return self.stored("cosines", arrays, "hypervectors", names)

    def describe(self, scored: State) -> dict[str, object]:
        names = self._names(scored)
        clusters = zip(names, scored["sizes"].tolist(), scored["holders"].tolist(), strict=False)
        described: dict[str, object] = {
            "clusters": [{"name": name, "size": size, "devices": devices} for name, size, devices in clusters]
        }
        if CONFUSION in scored and any(names):
            familiar, total = scored["familiar"][:, : len(names)], int(scored[CONFUSION].sum())
            described["named_accuracy"] = named_accuracy(familiar, total, names, self.layout.classes)
        return described
