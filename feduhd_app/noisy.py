"""FedUHD under differential privacy. Devices send only their clusters' sums, and at the end their votes.

Noise is as large in a small cluster as in a large one. So a run begins with a few clusters and halves those
that stand clear of it. Cosines divide by a cluster's length less its noise, or small ones would starve.
"""

from dataclasses import dataclass, replace

import numpy as np

from common.agreement import Agreement
from common.arrays import Array, Arrays, cross_count
from common.errors import FedsenseError
from common.models.clusters import row_norms
from common.randomness import generator
from common.settings import Settings
from common.specs import ArraySpec, Spec
from common.steps import State, Step, Task, Total, Upload
from common.store.model_file import StoredModel
from feduhd_app import novelty
from feduhd_app.client import FedUhdClient
from feduhd_app.encoded import LENGTHS, EncodedSplit
from feduhd_app.encoder import run_projection
from feduhd_app.method import FedUhdMethod

FIRST_CLUSTERS, SETTLING_ROUNDS = 4, 3
MEMORY = 0.6  # of the earlier rounds' sums, which averages their noise
# In deviations of the noise's squared length: the least that a cluster's is taken to be, and enough to halve.
LEAST_SIGNAL, CLEAR_SIGNAL = 3, 12
NUDGE = 0.1
DEVICE_CLIP = 0.35  # of a hypervector's length, since a device's windows lie in several clusters
LEVELS = 31


@dataclass
class NoisyRound(Step):
    """The state keeps the sums within the span of the projection, which has most signal and little noise."""

    sends = "For each group of like movement, the number of its windows and their coded total"
    method: "NoisyFedUhd"
    sent: Spec
    bounds_each_window = True  # `required_with_noise` sees to that

    def down(self) -> Spec:
        return self.sent

    def up(self, count: int) -> Spec:
        shape = self.sent["clusters"].shape
        return {
            "sums": ArraySpec(
                shape,
                "int",
                -count,
                count,
                may_end_early=True,
                ends_with="clusters",
                norm=self.method.device_clip * shape[1] ** 0.5,
            )
        }

    def local(self, arrays: Arrays, task: Task) -> Upload:
        upload = FedUhdClient(self.method.options, task).train(arrays)
        return Upload({"sums": upload.arrays["sums"]}, upload.count)

    def update(self, state: State, total: Total) -> State:
        method, exists = self.method, np.asarray(state["clusters"].any(axis=1))
        basis = np.linalg.qr(run_projection(method.settings.seed, method.options, method.federation).T * 1.0)[
            0
        ]
        sums = (MEMORY * state.get("remembered", 0) + total.arrays["sums"] @ basis) * exists[:, None]
        variances = MEMORY**2 * state.get("variances", np.zeros(len(sums))) + total.noise["sums"] ** 2
        deviations = np.sqrt(2 * basis.shape[1]) * variances
        signals = np.maximum(row_norms(sums) ** 2 - basis.shape[1] * variances, LEAST_SIGNAL * deviations)
        centres = sums / np.sqrt(signals)[:, None]
        if total.server_round <= method.settings.num_rounds - SETTLING_ROUNDS:
            rng = generator(method.settings.seed, "split", total.server_round)
            clear = [row for row in np.argsort(-signals) if signals[row] > CLEAR_SIGNAL * deviations[row]]
            for pair in map(list, zip(clear, np.flatnonzero(~exists), strict=False)):
                nudge = (
                    rng.normal(size=basis.shape[1])
                    * NUDGE
                    * row_norms(centres)[pair[0]]
                    / basis.shape[1] ** 0.5
                )
                centres[pair] = centres[pair[0]] + [nudge, -nudge]
                sums[pair], variances[pair] = sums[pair[0]] / 2, variances[pair[0]] / 4
        return state | {"remembered": sums, "variances": variances} | _in_few_bits(centres @ basis.T)


def _in_few_bits(centres: Array) -> Arrays:
    gains = LEVELS / np.abs(centres).max(axis=1).clip(1e-30)
    return {
        "clusters": np.rint(centres * gains[:, None]).astype(np.int8),
        LENGTHS: gains * centres.any(axis=1),
    }


@dataclass
class Votes(Step):
    """Counts the training samples by cluster and class. The last row is those without a label."""

    sends = "How many of its windows, of each label, fall in each group of like movement"
    method: "NoisyFedUhd"
    sent: Spec
    title = "Naming the clusters"
    bounds_each_window = True

    def down(self) -> Spec:
        return self.sent

    def up(self, count: int) -> Spec:
        shape = (len(self.method.layout.classes) + 1, self.method.output_count)
        return {"votes": ArraySpec(shape, low=-count, high=count, norm=self.method.device_clip)}

    def local(self, arrays: Arrays, task: Task) -> Upload:
        train, shape = task.data.train, self.up(1)["votes"].shape
        ids = EncodedSplit(self.method.options, task, train, arrays).nearest()[0]
        return Upload({"votes": cross_count(train.y % shape[0], ids, (shape[0], shape[1]))}, len(train))

    def update(self, state: State, total: Total) -> State:
        noisy = total.arrays["votes"]
        # Noise alone must not name a cluster.
        votes = np.rint(noisy * (noisy > 2.5 * total.noise["votes"])).astype(np.int64)
        return state | {"votes": votes[:-1], "sizes": votes.sum(axis=0), "limits": novelty.NO_LIMITS}


class NoisyFedUhd(FedUhdMethod):
    def __init__(self, settings: Settings, federation: Agreement) -> None:
        super().__init__(settings, federation)
        if self.options.num_clusters == "adaptive":
            raise FedsenseError("num-clusters=adaptive cannot have dp-epsilon. Give a number.")

    @property
    def device_clip(self) -> float:
        return 1 if self.settings.dp_unit == "window" else DEVICE_CLIP

    def _sent(self) -> Spec:
        return super()._sent() | {LENGTHS: ArraySpec((self.output_count,), "float64", 0, 1e30)}

    def init(self) -> State:
        state = super().init()
        state["clusters"][FIRST_CLUSTERS:] = 0
        return state | {LENGTHS: row_norms(state["clusters"])}

    def continued(self, previous: StoredModel) -> State:
        state = super().continued(previous)
        lengths = previous.arrays.get(LENGTHS, row_norms(previous.arrays["clusters"]))
        return state | {LENGTHS: np.pad(lengths, (0, self.output_count - len(lengths)))}

    def steps(self, server_round: int) -> list[Step]:
        return [NoisyRound(self, self._sent())]

    def model(self, state: State) -> StoredModel:
        model = super().model(state)
        return replace(model, arrays=model.arrays | {LENGTHS: state[LENGTHS][: len(model.names)]})

    def finishing_steps(self, *, is_last: bool) -> list[Step]:
        return [Votes(self, self._sent())] if is_last else []

    def describe(self, scored: State) -> dict[str, object]:
        sizes = zip(self._names(scored), scored["sizes"].tolist(), strict=False)
        return {"clusters": [{"name": name, "size": size, "devices": None} for name, size in sizes]}
