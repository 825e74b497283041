"""FedGPS (arXiv 2510.20250) without its surrogate data, as we read it.

Each gradient is taken a short way along the other devices' weighted mean update of the last round.
"""

from typing import ClassVar

import numpy as np

from common.arrays import Arrays
from common.nn.sharpness import shifted
from common.nn.supervised_client import SupervisedClient
from common.nn.training import Batch, Loss
from common.specs import Spec
from common.steps import State, Total
from fedsense.methods.networks.supervised import SupervisedMethod
from fedsense.research.rivals.options import FedGpsOptions
from strategies.fedavg import FedAvg


class FedGpsClient(SupervisedClient):
    options: FedGpsOptions

    def begin(self, arrays: Arrays) -> None:
        update_sum = arrays["update-sum"]
        own = self.task.state.load()
        took_part = own and own["round"] == self.task.server_round - 1
        # Only the direction is used, so the others' sum serves as well as their mean.
        self.others = self.model.tensor(update_sum - own["update"] if took_part else update_sum)
        # The public code divides by the sum of the tensors' norms, and not by the norm of them all.
        parts = self.others.split([tensor.numel() for tensor in self.model.network.parameters()])
        norms = sum(float(part.norm()) for part in parts)
        self.length = self.options.gps_rho * float(self.others.norm()) / max(norms, 1e-30)

    def compute_gradient(self, batch: Batch) -> Loss:
        with shifted(self.model.weights, self.others, self.length):
            return super().compute_gradient(batch)

    def upload(self) -> Arrays:
        upload, server_round = super().upload(), self.task.server_round
        self.task.state.save(server_round, {"update": upload["change"], "round": np.array([server_round])})
        return upload


class FedGps(FedAvg):
    """FedAvg that also sends the sum of the round's updates, from which a device takes its own."""

    def update(self, state: State, total: Total) -> State:
        return super().update(state, total) | {"update-sum": total.arrays["change"].astype(np.float32)}


class FedGpsMethod(SupervisedMethod):
    Options = FedGpsOptions
    client_class = FedGpsClient
    defaults: ClassVar = {"weight-decay": 1e-5}

    def sent(self) -> Spec:
        return {"weights": self.weights_spec, "update-sum": self.weights_spec}

    def strategy(self) -> FedGps:
        return FedGps()
