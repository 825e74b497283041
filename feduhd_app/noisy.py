"""FedUHD under differential privacy. Devices send only their clusters' sums, and at the end their votes."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from common.arrays import Array, Arrays, cross_count
from common.specs import ArraySpec, Spec
from common.steps import State, Step, Task, Total, Upload
from feduhd_app import novelty
from feduhd_app.client import FedUhdClient
from feduhd_app.encoded import EncodedSplit
from feduhd_app.encoder import run_projection
from feduhd_app.method import FedUhdMethod
from strategies.base import SumStrategy
from strategies.training import Training

MEMORY = 0.6  # of the earlier rounds' sums, which averages their noise
DEVICE_CLIP = 0.35  # of a hypervector's length, since a device's windows lie in several clusters
LEVELS = 31


@dataclass
class NoisyClusters(SumStrategy):
    """Most of a hypervector lies in the span of the projection's rows, and most of the noise does not."""

    projection: Array

    def update(self, state: State, total: Total) -> State:
        basis = np.linalg.qr(self.projection.T.astype(np.float64))[0]
        sums = MEMORY * state.get("remembered", 0) + total.arrays["sums"] @ basis @ basis.T
        clusters = np.rint(LEVELS * sums / np.abs(sums).max(axis=1, keepdims=True).clip(1e-30))
        return state | {"remembered": sums, "clusters": clusters.astype(np.int8)}


@dataclass
class Votes(Step):
    """Counts the training samples by cluster and class. The last row is those without a label."""

    method: "NoisyFedUhd"
    sent: Spec
    bounds_each_window = True

    def down(self) -> Spec:
        return self.sent

    def up(self, count: int) -> Spec:
        shape = (len(self.method.layout.classes) + 1, self.method.output_count)
        return {"votes": ArraySpec(shape, low=-count, high=count, norm=self.method.device_clip)}

    def local(self, arrays: Arrays, task: Task) -> Upload:
        train, shape = task.data.train, self.up(1)["votes"].shape
        ids = EncodedSplit(self.method.options, task, train, arrays).samples.nearest(arrays["clusters"])[0]
        return Upload({"votes": cross_count(train.y % shape[0], ids, (shape[0], shape[1]))}, len(train))

    def update(self, state: State, total: Total) -> State:
        noisy = total.arrays["votes"]
        # Noise alone must not name a cluster.
        votes = np.rint(noisy * (noisy > 2.5 * total.noise["votes"])).astype(np.int64)
        return state | {"votes": votes[:-1], "sizes": votes.sum(axis=0), "limits": novelty.NO_LIMITS}


class NoisyFedUhd(FedUhdMethod):
    @property
    def device_clip(self) -> float:
        return DEVICE_CLIP if self.settings.dp_unit == "device" else 1

    def _returned(self, count: int) -> Spec:
        norm = self.options.dimension**0.5 * self.device_clip
        return {"sums": replace(super()._returned(count)["sums"], norm=norm)}

    def steps(self, server_round: int) -> list[Step]:
        def strategy() -> NoisyClusters:
            return NoisyClusters(run_projection(self.settings.seed, self.options, self.federation))

        step = Training(
            strategy, partial(FedUhdClient, self.options), self._sent(), self._returned, ("similarity",)
        )
        step.bounds_each_window = True  # `required_with_noise` sees to that
        return [step]

    def finishing_steps(self, *, is_last: bool) -> list[Step]:
        return [Votes(self, self._sent())] if is_last else []

    def describe(self, scored: State) -> dict[str, object]:
        sizes = zip(self._names(scored), scored["sizes"].tolist(), strict=False)
        return {"clusters": [{"name": name, "size": size, "devices": None} for name, size in sizes]}
