"""FedUHD as a method: what goes down, what comes back, and who answers."""

import json
from collections.abc import Iterator
from functools import partial
from typing import ClassVar

import numpy as np

from common.agreement import Layout
from common.arrays import Array
from common.errors import FedsenseError
from common.limits import MAX_CLUSTERS
from common.method import Method
from common.models import signal_features
from common.models.hypervectors import starting_clusters
from common.options import Overrides, given
from common.randomness import generator
from common.settings import Settings
from common.specs import ArraySpec, CountSpec, Spec
from common.steps import State, Step
from common.store.model_file import StoredModel
from fedsense.aggregation.quantised import Quantised
from fedsense.methods.training import Training
from feduhd_app import directions
from feduhd_app.client import FedUhdClient
from feduhd_app.directions import FindDirections
from feduhd_app.encoder import direction_count, projection_digest, run_projection
from feduhd_app.finishing import ClusterCensus, ClusterScore
from feduhd_app.naming import keeping_names, name_by_vote
from feduhd_app.options import FedUhdOptions
from feduhd_app.trial_splits import TrialSplits
from strategies.feduhd import SETTLING_ROUNDS, FedUhd

ANCHOR = 0.75
SUM_LEVELS = 2  # under masks, for each of those of `wire-bits`
KEPT = "kept-names"  # in the state, as JSON


class FedUhdMethod(Method):
    """Clustering of hypervectors, for data without labels."""

    Options = FedUhdOptions
    options: FedUhdOptions
    supervised = False
    presets: ClassVar[dict[str, Overrides]] = {
        "paper": {"partition": "balanced-dirichlet", "start": "local", "start-factor": 1, "anchor": 0},
        "best": {
            "partition": "balanced-dirichlet",
            "num-clusters": 24,
            "features": "computed",
            "directions": 24,
            "local-steps": 1,
            "removal": "off",
            "revive": True,
            "wire-bits": 3,
        },
    }

    protects_windows = True
    with_noise: ClassVar[Overrides] = {
        "num-rounds": 12,
        "directions": 0,
        "start": "shared",
        "start-factor": 1,
    }

    @classmethod
    def required_with_noise(cls, settings: Settings) -> Overrides:
        # With any of these, one window would change where the others go.
        apart = (
            {"local-steps": 1, "removal": "off", "device-prior": 0} if settings.dp_unit == "window" else {}
        )
        return {"directions": 0, "start": "shared", "start-factor": 1, **apart}

    @classmethod
    def auto(cls, settings: Settings, layout: Layout) -> Overrides:
        return {"anchor": ANCHOR * (layout.extractor == signal_features.NAME)}

    @classmethod
    def idle_keys(cls, settings: Settings, layout: Layout) -> Iterator[tuple[str, tuple[str, ...]]]:
        options = FedUhdOptions.parse(settings.flat())
        yield "strategy=feduhd", ("accelerator",) * (layout.kind != "images")
        if options.removal == "off":
            yield "removal=off", ("neighbours", "neighbours-growth", "min-neighbours")
        if options.num_clusters == "adaptive":
            yield "num-clusters=adaptive", ("start-factor", "revive")
        else:
            yield "A fixed num-clusters", ("cluster-price",)
        if layout.extractor != signal_features.NAME:
            yield f"Data of {layout.kind}", ("directions",)
        if settings.dp_epsilon:
            yield "dp-epsilon", ("wire-bits", "revive", "unknown-quantile")
        if settings.init_model:
            yield "init-model", ("start",)

    @classmethod
    def inherited(cls, previous: StoredModel) -> Overrides:
        stored = previous.settings.flat() | FedUhdOptions.parse(previous.settings.flat()).flat()
        keys = ("dimension", "directions", "anchor", "features", "image-encoder", "image-size")
        seed = given(stored).get("projection-seed", stored["seed"])
        return {key: stored[key] for key in keys} | {"projection-seed": seed}

    @property
    def output_count(self) -> int:
        """The rows of the global array: room for the clusters that a run starts with."""
        is_widened = self.options.num_clusters != "adaptive" and not self.settings.init_model
        return min(
            (self.options.start_factor if is_widened else 1) * self.options.cluster_count, MAX_CLUSTERS
        )

    def init(self) -> State:
        seed = self.settings.seed
        return {name: np.zeros(spec.shape, np.int8) for name, spec in self._sent().items()} | {
            "clusters": starting_clusters(seed, self.output_count, self.options.dimension),
            "projection-digest": projection_digest(run_projection(seed, self.options, self.federation)),
        }

    @classmethod
    def keeps_classes(cls, settings: Settings, previous: StoredModel) -> bool:
        return True

    def continued(self, previous: StoredModel) -> State:
        """Begin with the earlier clusters, which keep their rows and names. Further rows start as halves."""
        if previous.features != "hypervectors":
            return super().continued(previous)
        earlier = previous.arrays["clusters"]
        if len(earlier) > self.output_count:
            raise FedsenseError(f"init-model has {len(earlier)} clusters. Raise num-clusters to that.")
        state = self.init() | {
            name: previous.arrays[name] for name in self._sent() if name in previous.arrays
        }
        return state | {
            "clusters": np.pad(earlier, ((0, self.output_count - len(earlier)), (0, 0))),
            KEPT: np.frombuffer(json.dumps(previous.names).encode(), np.uint8),
            "kept-count": np.array([len(earlier)]),
        }

    def _sent(self) -> Spec:
        spec = {
            "clusters": ArraySpec((self.output_count, self.options.dimension), "int", -1e12, 1e12),
            "projection-digest": ArraySpec((8,), "int"),
        }
        if count := direction_count(self.options, self.layout):
            spec["directions"] = ArraySpec((count, self.layout.scaled_count), "int", -127, 127, lasts=True)
            spec["gain"] = ArraySpec((1,), low=0)
        return spec

    @property
    def _short_projection(self) -> Array | None:
        """The projection, if it has only a few rows. Their span holds most of any sum of hypervectors."""
        if not 0 < direction_count(self.options, self.layout) < self.options.dimension - 1:
            return None
        return run_projection(self.settings.seed, self.options, self.federation)

    def _returned(self, count: int) -> Spec:
        bits = self.options.wire_bits
        basis = self._short_projection if bits else None
        shape = (self.output_count, self.options.dimension)
        return {
            "sums": ArraySpec(
                shape,
                "int",
                -count,
                count,
                is_model=True,
                weighted_by="sizes",
                may_end_early=True,
                ends_with="clusters",
                basis=basis,
                levels=SUM_LEVELS * 2**bits if bits and basis is None else 0,
            ),
            "sizes": CountSpec((self.output_count,), high=count),
        }

    def _strategy(self) -> FedUhd:
        options, settings = self.options, self.settings
        price = options.cluster_price if options.num_clusters == "adaptive" else None
        first_merge = min(SETTLING_ROUNDS, settings.num_rounds)
        moves = (options.wire_bits, options.revive, price, first_merge, self._short_projection)
        return FedUhd(options.cluster_count, *moves, seed=settings.seed)

    def steps(self, server_round: int) -> list[Step]:
        client, bits = partial(FedUhdClient, self.options), self.options.wire_bits
        training: Step = Training(self._strategy, client, self._sent(), self._returned, ("similarity",))
        if self.options.num_clusters == "adaptive":
            # Each trial costs a row both ways. A prior keeps emptying clusters, so it needs more.
            trials = 2 if self.options.device_prior else 1
            training = TrialSplits(training, trials, generator(self.settings.seed, "trials", server_round))
        count = direction_count(self.options, self.layout) * (server_round == 1)
        # Balanced scaling gives no feature a variance over 1 / channels.
        variance = (self.settings.scaling in (None, "balanced")) / self.layout.shape[0]
        finding = FindDirections(count, self.layout.scaled_count, variance)
        opening: list[Step] = [Quantised(finding, directions.TABLE, directions.WIRE_BITS)] if count else []
        return [*opening, Quantised(training, "sums", bits) if bits else training]

    def finishing_steps(self, *, is_last: bool) -> list[Step]:
        return [ClusterCensus(self.options, self._sent(), len(self.layout.classes))] if is_last else []

    def scoring(self) -> Step:
        return ClusterScore(self.options, self._sent(), len(self.layout.classes))

    def _names(self, state: State) -> tuple[str | None, ...]:
        """Name the rows up to the last cluster that exists. The rest was only room to grow."""
        count = int(np.flatnonzero(state["clusters"].any(axis=1))[-1]) + 1
        voted = name_by_vote(state["votes"][:, :count], self.layout.classes)
        return keeping_names(json.loads(state[KEPT].tobytes()), voted) if KEPT in state else voted

    def output_names(self, scored: State) -> tuple[str | None, ...]:
        return self._names(scored) if "votes" in scored else ()

    def model(self, state: State) -> StoredModel:
        names = self._names(state)
        arrays = {
            "clusters": state["clusters"][: len(names)].astype(np.int64),
            "limits": state["limits"],
            "projection": run_projection(self.settings.seed, self.options, self.federation),
        } | {name: state[name] for name in ("directions", "gain") if name in state}
        return self.stored("cosines", arrays, "hypervectors", names)

    def describe(self, scored: State) -> dict[str, object]:
        names = self._names(scored)
        clusters = zip(names, scored["sizes"].tolist(), scored["holders"].tolist(), strict=False)
        return {"clusters": [{"name": name, "size": size, "devices": held} for name, size, held in clusters]}
