"""FedUHD's row in the table of methods."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from common.arrays import Array, Arrays
from common.data.features import extractor_for
from common.federation import Federation
from common.kmeans import row_norms
from common.limits import MAX_CLUSTERS
from common.method import UNKNOWN, Method, Predictor, Task
from common.settings import Overrides, Settings
from common.specs import ArraySpec, CountSpec, Spec
from feduhd_app import novelty
from feduhd_app.client import FedUhdClient
from feduhd_app.encoder import Encoder, projection_digest, run_projection, starting_clusters
from feduhd_app.hypervectors import Hypervectors
from feduhd_app.naming import name_by_vote, named_accuracy
from strategies.feduhd import FedUhd

SKEWED_UP_TO_ALPHA = 1.0
SKEWED_PRIOR = 4.0
CLUSTER_PRICE = 0.02
PRICE_UNDER_PRIOR = 0.004  # the prior empties most surplus clusters by itself


class FedUhdMethod(Method):
    """Clustering of hypervectors, for data without labels."""

    supervised = False
    needs_features = True
    train_metrics = ("similarity",)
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

    def __init__(self, settings: Settings, federation: Federation) -> None:
        if settings.device_prior is None:
            is_skewed = settings.partition.endswith("dirichlet") and settings.alpha <= SKEWED_UP_TO_ALPHA
            settings = settings.replace(device_prior=SKEWED_PRIOR if is_skewed else 0.0)
        if settings.cluster_price is None:
            settings = settings.replace(
                cluster_price=PRICE_UNDER_PRIOR if settings.device_prior else CLUSTER_PRICE
            )
        super().__init__(settings, federation)

    @property
    def output_count(self) -> int:
        """The rows of the global array: room for the clusters that a run starts with."""
        settings = self.settings
        factor = 1 if settings.num_clusters == "adaptive" else settings.start_factor
        return min(factor * settings.cluster_count, MAX_CLUSTERS)

    def initial_arrays(self) -> Arrays:
        clusters = starting_clusters(self.settings.seed, self.output_count, self.settings.dimension)
        return {
            "clusters": clusters,
            "projection-digest": projection_digest(run_projection(self.settings, self.federation)),
        }

    def download_spec(self) -> Spec:
        return {
            "clusters": ArraySpec((self.output_count, self.settings.dimension), "int", -1e12, 1e12),
            "projection-digest": ArraySpec((8,), "int"),
        }

    def upload_spec(self, count: int) -> Spec:
        shape = (self.output_count, self.settings.dimension)
        return {
            "sums": ArraySpec(shape, "int", -count, count, is_model=True, may_end_early=True),
            "steps": ArraySpec((self.output_count,), "int", 1, count),
            "sizes": CountSpec((self.output_count,), high=count),
        }

    def evaluation_spec(self) -> Spec:
        return self.download_spec() | {"limits": ArraySpec((2,), "float64", -1, 1e30)}

    def score_spec(self, count: int) -> Spec:
        confusion = super().score_spec(count)["confusion"]
        return {"confusion": confusion, "familiar": confusion}

    def calibration_spec(self, count: int, *, is_last: bool) -> Spec:
        shapes = {
            "sizes": (self.output_count,),
            "votes": (len(self.layout.classes), self.output_count),
            "similarities": (novelty.SIMILARITY_BINS,),
            "radii": (novelty.RADIUS_BINS,),
        }
        return {name: CountSpec(shape, high=count) for name, shape in shapes.items()} if is_last else {}

    def strategy(self) -> FedUhd:
        return FedUhd(self.settings)

    def client(self, task: Task) -> FedUhdClient:
        return FedUhdClient(task)

    def release(self, arrays: Arrays, calibration: Sequence[Arrays]) -> Arrays:
        if not calibration:
            return arrays | {"limits": novelty.NO_LIMITS}
        total = {name: np.sum([device[name] for device in calibration], axis=0) for name in calibration[0]}
        return arrays | {
            "limits": novelty.learn_limits(
                total["similarities"], total["radii"], self.settings.unknown_quantile
            ),
            "sizes": total["sizes"],
            "votes": total["votes"],
            "holders": np.sum([device["sizes"] > 0 for device in calibration], axis=0),
        }

    def _in_use(self, released: Arrays) -> slice:
        """Return the rows up to the last cluster that exists. The rest was only room to grow."""
        return slice(int(np.flatnonzero(released["clusters"].any(axis=1))[-1]) + 1)

    def finish(self, released: Arrays) -> tuple[Arrays, tuple[str | None, ...]]:
        rows = self._in_use(released)
        arrays = {
            "clusters": released["clusters"][rows].astype(np.int64),
            "limits": released["limits"],
            "projection": run_projection(self.settings, self.federation),
        }
        return arrays, name_by_vote(released["votes"][:, rows], self.layout.classes)

    def describe(self, released: Arrays, held_out: Arrays) -> dict[str, object]:
        rows, classes = self._in_use(released), self.layout.classes
        names = name_by_vote(released["votes"][:, rows], classes)
        clusters = zip(
            names, released["sizes"][rows].tolist(), released["holders"][rows].tolist(), strict=True
        )
        described: dict[str, object] = {
            "cluster_count": len(names),
            "clusters": [
                {"name": name, "size": size, "devices": devices} for name, size, devices in clusters
            ],
        }
        if held_out:
            described["confusion"] = held_out["confusion"][:, rows].tolist()
        if held_out and any(names):
            total = int(held_out["confusion"].sum())
            described["named_accuracy"] = named_accuracy(held_out["familiar"][:, rows], total, names, classes)
        return described

    def predictor(self, model: Arrays) -> Predictor:
        extract = extractor_for(self.layout, self.settings)
        encoder = Encoder(model["projection"], self.federation, self.settings.anchor)

        def predict(samples: Array) -> tuple[Array, Array]:
            features = extract(samples)
            samples_as_bits = Hypervectors(encoder.encode(features), self.settings.dimension)
            ids, best = samples_as_bits.nearest(model["clusters"])
            unknown = novelty.is_unknown(best, row_norms(self.federation.scaled(features)), model["limits"])
            return np.where(unknown, UNKNOWN, ids), best.clip(0, 1)

        return predict
