"""SCAFFOLD (Karimireddy et al., 2020): control variates cancel each device's drift.

Devices are weighted by their samples, as in the other methods; with equal sizes this is the paper's rule.
"""

from collections.abc import Sequence

import numpy as np
import torch
from flwr.common import NDArrays

from common.arrays import Array, Arrays
from common.nn.flat_model import to_array
from common.nn.supervised_client import SupervisedClient
from common.nn.supervised_method import SupervisedMethod
from common.nn.training import Batch, Loss
from common.payloads import Upload
from common.specs import Spec
from strategies.base import BroadcastStrategy, weighted_mean


class ScaffoldClient(SupervisedClient):
    """Steps along g - c_k + c."""

    def begin(self, *extras: Array) -> None:
        (control,) = extras
        self.own_control = self.task.state.load().get("control", np.zeros_like(control))
        self.correction = self.model.tensor(control - self.own_control)
        self.gradient_sum = torch.zeros_like(self.correction)

    def compute_gradient(self, batch: Batch) -> Loss:
        loss = super().compute_gradient(batch)
        self.gradient_sum += self.model.gradient
        self.model.gradient += self.correction
        return loss

    def upload(self) -> NDArrays:
        # For plain SGD this is the paper's option II, c_k - c + (x - y) / (K lr). Unlike that
        # form, it stays a mean gradient under momentum.
        control = to_array(self.gradient_sum / self.steps)
        self.task.state.save(self.task.server_round, {"control": control})
        return [self.model.export(), control - self.own_control]


class Scaffold(BroadcastStrategy):
    """c grows by the devices' changes of control, in proportion to their share of all samples."""

    def aggregate(self, server_round: int, current: Arrays, uploads: Sequence[Upload]) -> Arrays:
        change = self.share_of_samples(uploads) * weighted_mean(uploads, "control-change")
        return {"weights": weighted_mean(uploads, "weights"), "control": current["control"] + change}


class ScaffoldMethod(SupervisedMethod):
    client_class = ScaffoldClient

    def download_spec(self) -> Spec:
        return {"weights": self.weights_spec, "control": self.weights_spec}

    def upload_spec(self, count: int) -> Spec:
        return {"weights": self.weights_spec, "control-change": self.weights_spec}

    def strategy(self) -> Scaffold:
        return Scaffold(self.settings)
