"""FedGPS (arXiv 2510.20250) without its surrogate data, as we read it.

Each gradient is taken a fixed distance along the other devices' mean update of the last round.
"""

from dataclasses import replace

import numpy as np

from common.arrays import Arrays
from common.nn.sharpness import shifted
from common.nn.supervised_client import SupervisedClient
from common.nn.training import Batch, Loss
from common.specs import Spec
from common.steps import State, Total
from fedsense.baselines.options import FedGpsOptions
from strategies.fedavg import FedAvg
from strategies.networks.method import NOISY_CHANGE
from strategies.networks.supervised import SupervisedMethod


class FedGpsClient(SupervisedClient):
    options: FedGpsOptions

    def begin(self, arrays: Arrays) -> None:
        update_sum = arrays["update-sum"]
        own = self.task.state.load()
        took_part = own and own["round"] == self.task.server_round - 1
        # Only the direction is used, so the others' sum serves as well as their mean.
        self.others = self.model.tensor(update_sum - own["update"] if took_part else update_sum)

    def compute_gradient(self, batch: Batch) -> Loss:
        with shifted(self.model.weights, self.others, self.options.gps_rho):
            return super().compute_gradient(batch)

    def upload(self) -> Arrays:
        update = self.change
        self.task.state.save(
            self.task.server_round, {"update": update, "round": np.array([self.task.server_round])}
        )
        return super().upload() | {"update": update}


class FedGps(FedAvg):
    """FedAvg that also sends the sum of the round's updates, from which a device takes its own."""

    def update(self, state: State, total: Total) -> State:
        return super().update(state, total) | {"update-sum": total.arrays["update"].astype(np.float32)}


class FedGpsMethod(SupervisedMethod):
    Options = FedGpsOptions
    client_class = FedGpsClient

    def sent(self) -> Spec:
        return {"weights": self.weights_spec, "update-sum": self.weights_spec}

    def returned(self, count: int) -> Spec:
        return super().returned(count) | {
            "update": replace(self.weights_spec, norm=NOISY_CHANGE, is_per_sample=False)
        }

    def strategy(self) -> FedGps:
        return FedGps()
