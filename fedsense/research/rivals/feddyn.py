"""FedDyn (Acar et al., 2021): a dynamic regulariser aligns the local optima with the global one.

Devices are weighted by their samples, as in the other methods; with equal sizes this is the paper's rule.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from torch import Tensor

from common.arrays import Arrays
from common.nn.flat_model import to_array
from common.nn.supervised_client import SupervisedClient
from common.nn.training import Batch, Loss
from common.steps import State, Total
from fedsense.methods.networks.supervised import SupervisedMethod
from fedsense.research.rivals.options import FedDynOptions
from strategies.fedavg import moved
from strategies.sum_strategy import SumStrategy


class FedDynClient(SupervisedClient):
    """Adds -<g_k, w> + alpha / 2 * |w - w_global|^2 to the loss, then sets g_k -= alpha * (w - w_global)."""

    options: FedDynOptions

    def begin(self, arrays: Arrays) -> None:
        zeros = np.zeros(len(self.global_weights), dtype=np.float32)
        self.linear_term = self.model.tensor(self.task.state.load().get("linear-term", zeros))

    def _regulariser_gradient(self) -> Tensor:
        return self.options.dyn_alpha * (self.model.weights - self.global_weights) - self.linear_term

    def compute_gradient(self, batch: Batch) -> Loss:
        loss = super().compute_gradient(batch)
        self.model.gradient += self._regulariser_gradient()
        return loss

    def upload(self) -> Arrays:
        self.task.state.save(self.task.server_round, {"linear-term": to_array(-self._regulariser_gradient())})
        return super().upload()


@dataclass
class FedDyn(SumStrategy):
    """h -= alpha * sum_k (n_k / n) (w_k - w), then w = mean w_k - h / alpha."""

    alpha: float

    def update(self, state: State, total: Total) -> State:
        change = total.arrays["change"] / total.count
        h = state.get("h", 0) - self.alpha * total.share * change
        return {"weights": moved(state["weights"], change - h / self.alpha), "h": h}


class FedDynMethod(SupervisedMethod):
    Options = FedDynOptions
    options: FedDynOptions
    client_class = FedDynClient
    defaults: ClassVar = {"momentum": 0, "learning-rate": 0.1, "weight-decay": 1e-3}

    def strategy(self) -> FedDyn:
        return FedDyn(self.options.dyn_alpha)
