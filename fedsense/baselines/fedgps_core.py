"""FedGPS (arXiv 2510.20250) without its surrogate data, as we read it.

Each gradient is taken a fixed distance along the other devices' mean update of the last round.
"""

from collections.abc import Sequence

import numpy as np
from flwr.common import NDArrays

from common.arrays import Array, Arrays
from common.nn.flat_model import to_array
from common.nn.sharpness import shifted
from common.nn.supervised_client import SupervisedClient
from common.nn.supervised_method import SupervisedMethod
from common.nn.training import Batch, Loss
from common.payloads import Upload
from common.specs import Spec
from strategies.base import BroadcastStrategy, weighted_mean


class FedGpsClient(SupervisedClient):
    def begin(self, *extras: Array) -> None:
        (update_sum,) = extras
        own = self.task.state.load()
        took_part = own and own["round"] == self.task.server_round - 1
        # Only the direction is used, so the others' sum serves as well as their mean.
        self.others = self.model.tensor(update_sum - own["update"] if took_part else update_sum)

    def compute_gradient(self, batch: Batch) -> Loss:
        with shifted(self.model.weights, self.others, self.settings.gps_rho):
            return super().compute_gradient(batch)

    def upload(self) -> NDArrays:
        update = to_array(self.model.weights - self.global_weights)
        self.task.state.save(
            self.task.server_round, {"update": update, "round": np.array([self.task.server_round])}
        )
        return super().upload()


class FedGps(BroadcastStrategy):
    """FedAvg that also sends the sum of the round's updates, from which a device takes its own."""

    def aggregate(self, server_round: int, current: Arrays, uploads: Sequence[Upload]) -> Arrays:
        update_sum = np.sum([upload.arrays["weights"] - current["weights"] for upload in uploads], axis=0)
        return {"weights": weighted_mean(uploads, "weights"), "update-sum": update_sum}


class FedGpsMethod(SupervisedMethod):
    client_class = FedGpsClient

    def download_spec(self) -> Spec:
        return {"weights": self.weights_spec, "update-sum": self.weights_spec}

    def strategy(self) -> FedGps:
        return FedGps(self.settings)
