"""FedDyn (Acar et al., 2021): a dynamic regulariser aligns the local optima with the global one.

Devices are weighted by their samples, as in the other methods; with equal sizes this is the paper's rule.
"""

from collections.abc import Sequence

import numpy as np
from flwr.common import NDArrays
from torch import Tensor

from common.arrays import Array, Arrays
from common.nn.flat_model import to_array
from common.nn.supervised_client import SupervisedClient
from common.nn.supervised_method import SupervisedMethod
from common.nn.training import Batch, Loss
from common.payloads import Upload
from strategies.base import BroadcastStrategy, weighted_mean


class FedDynClient(SupervisedClient):
    """Adds -<g_k, w> + alpha / 2 * |w - w_global|^2 to the loss, then sets g_k -= alpha * (w - w_global)."""

    def begin(self, *extras: Array) -> None:
        zeros = np.zeros(len(self.global_weights), dtype=np.float32)
        self.linear_term = self.model.tensor(self.task.state.load().get("linear-term", zeros))

    def _regulariser_gradient(self) -> Tensor:
        return self.settings.dyn_alpha * (self.model.weights - self.global_weights) - self.linear_term

    def compute_gradient(self, batch: Batch) -> Loss:
        loss = super().compute_gradient(batch)
        self.model.gradient += self._regulariser_gradient()
        return loss

    def upload(self) -> NDArrays:
        self.task.state.save(self.task.server_round, {"linear-term": to_array(-self._regulariser_gradient())})
        return super().upload()


class FedDyn(BroadcastStrategy):
    """h -= alpha * sum_k (n_k / n) (w_k - w), then w = mean w_k - h / alpha."""

    def aggregate(self, server_round: int, current: Arrays, uploads: Sequence[Upload]) -> Arrays:
        alpha, mean = self.settings.dyn_alpha, weighted_mean(uploads, "weights")
        change = alpha * self.share_of_samples(uploads) * (mean - current["weights"])
        self.state = {"h": self.state.get("h", 0) - change}
        return {"weights": mean - self.state["h"] / alpha}


class FedDynMethod(SupervisedMethod):
    client_class = FedDynClient

    def strategy(self) -> FedDyn:
        return FedDyn(self.settings)
