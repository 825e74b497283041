"""Clustering a trained encoder's output: standardise it, cluster on each device, then cluster those."""

from dataclasses import dataclass

import numpy as np

from common.arrays import Array, Arrays, unit_rows
from common.device_data import Samples
from common.min_count import withhold_small
from common.models.clusters import member_sums, spherical_kmeans
from common.nn.flat_model import FlatModel, choose_accelerator, to_array, with_linear_head
from common.nn.networks import parameter_count
from common.randomness import generator
from common.scoring import CONFUSION, Score
from common.specs import ArraySpec, Spec
from common.steps import State, Step, Task, Total, Upload
from fedsense.methods.networks.method import NetworkMethod

LOCAL_CLUSTERS_PER_GLOBAL = 2
SERVER_STARTS = 10
SHRINKAGE = 0.1  # of the mean variance, so that a nearly dead feature does not become loud


class Embedder:
    """The encoder, and a linear head that standardises its output."""

    def __init__(self, method: NetworkMethod) -> None:
        self.method, self.size = method, method.feature_size
        self.encoder_count = parameter_count(method.encoder()[0])
        self.sent = {
            "encoder": ArraySpec((self.encoder_count,)),
            "mean": ArraySpec((self.size,)),
            "gain": ArraySpec((self.size,)),
        }

    def weights(self, arrays: Arrays) -> Array:
        """Return the weights of the whole, as a model file has them."""
        gain = arrays["gain"]
        return np.concatenate([arrays["encoder"], np.diag(gain).ravel(), -gain * arrays["mean"]])

    def __call__(self, arrays: Arrays, samples: Samples) -> Array:
        method, weights = self.method, self.weights(arrays)
        network = with_linear_head(method.encoder(), method.federation, weights)
        return to_array(FlatModel(network, weights, choose_accelerator(method.settings)).logits(samples))


@dataclass
class Standardising(Step):
    """Leaves the embedder's arrays in the state."""

    sends = "The average and the spread of the network's view of its samples"
    embedder: Embedder

    def down(self) -> Spec:
        return {"encoder": self.embedder.sent["encoder"]}

    def broadcast(self, state: State) -> Arrays:
        return {"encoder": state["weights"][: self.embedder.encoder_count]}

    def up(self, count: int) -> Spec:
        return {"moments": ArraySpec((3, self.embedder.size), "float64", -1e24, 1e24)}

    def local(self, arrays: Arrays, task: Task) -> Upload:
        ones = np.ones(self.embedder.size, np.float32)
        features = self.embedder(arrays | {"mean": 0 * ones, "gain": ones}, task.data.train.x)
        moments = np.stack([(features**power).sum(axis=0, dtype=np.float64) for power in range(3)])
        return Upload({"moments": moments * (len(features) >= task.settings.min_count)}, len(features))

    def update(self, state: State, total: Total) -> State:
        counts, sums, squares = total.arrays["moments"]
        mean = sums / counts.clip(1)
        variances = (squares / counts.clip(1) - mean**2).clip(0)
        gain = (variances + SHRINKAGE * variances.mean() + 1e-12) ** -0.5
        return state | self.broadcast(state) | {"mean": mean.astype("f"), "gain": gain.astype("f")}


@dataclass
class Clustering(Step):
    """Leaves `centres` in the state."""

    sends = "For each group of like samples, their number and the total of the network's view of them"
    embedder: Embedder
    sees_devices = True

    def down(self) -> Spec:
        return self.embedder.sent

    def up(self, count: int) -> Spec:
        shape = (LOCAL_CLUSTERS_PER_GLOBAL * self.embedder.method.output_count, self.embedder.size)
        return {"sums": ArraySpec(shape, low=-count - 1, high=count + 1)}

    def local(self, arrays: Arrays, task: Task) -> Upload:
        points, count = unit_rows(self.embedder(arrays, task.data.train.x)), self.up(1)["sums"].shape[0]
        sums, sizes = member_sums(points, spherical_kmeans(points, count, task.rng("clusters")), count)
        sums[withhold_small(sizes, task.settings.min_count) == 0] = 0
        return Upload({"sums": sums}, len(points))

    def update(self, state: State, total: Total) -> State:
        local, method = np.concatenate([each.arrays["sums"] for each in total.each]), self.embedder.method
        count, rng = method.output_count, generator(method.settings.seed, "centres")
        ids = spherical_kmeans(local, count, rng, SERVER_STARTS)
        return state | {"centres": unit_rows(member_sums(local, ids, count)[0]).astype(np.float32)}


class EmbeddingScore(Score):
    def __init__(self, embedder: Embedder) -> None:
        self._embedder, count = embedder, embedder.method.output_count
        model = embedder.sent | {"centres": ArraySpec((count, embedder.size))}
        super().__init__(model, len(embedder.method.layout.classes), count)

    def answer(self, arrays: Arrays, task: Task) -> tuple[dict[str, Array], float]:
        cosines = unit_rows(self._embedder(arrays, task.data.test.x)) @ arrays["centres"].T
        return {CONFUSION: cosines.argmax(axis=1)}, float(1 - cosines.max(axis=1).mean())
