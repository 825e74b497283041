"""SCAFFOLD (Karimireddy et al., 2020): control variates cancel each device's drift.

Devices are weighted by their samples, as in the other methods; with equal sizes this is the paper's rule.
"""

from typing import ClassVar

import numpy as np
import torch

from common.arrays import Arrays
from common.nn.flat_model import to_array
from common.nn.supervised_client import SupervisedClient
from common.nn.training import Batch, Loss
from common.specs import Spec
from common.steps import State, Total
from fedsense.methods.networks.supervised import SupervisedMethod
from fedsense.research.rivals.options import ScaffoldOptions
from strategies.fedavg import FedAvg, moved


class ScaffoldClient(SupervisedClient):
    """Steps along g - c_k + c."""

    options: ScaffoldOptions

    def begin(self, arrays: Arrays) -> None:
        control = arrays["control"]
        self.own_control = self.task.state.load().get("control", np.zeros_like(control))
        self.correction = self.model.tensor(control - self.own_control)
        self.gradient_sum = torch.zeros_like(self.correction)

    def compute_gradient(self, batch: Batch) -> Loss:
        loss = super().compute_gradient(batch)
        self.gradient_sum += self.model.gradient
        self.model.gradient += self.correction
        return loss

    def upload(self) -> Arrays:
        # For plain SGD this is the paper's option II, c_k - c + (x - y) / (K lr). Unlike that
        # form, it stays a mean gradient under momentum.
        step = self.options.control_step
        control = (1 - step) * self.own_control + step * to_array(self.gradient_sum / self.steps)
        self.task.state.save(self.task.server_round, {"control": control})
        return super().upload() | {"control-change": len(self.trainable) * (control - self.own_control)}


class Scaffold(FedAvg):
    """c grows by the devices' changes of control, in proportion to their share of all samples."""

    def update(self, state: State, total: Total) -> State:
        change = total.share * total.arrays["control-change"] / total.count
        return super().update(state, total) | {"control": moved(state["control"], change)}


class ScaffoldMethod(SupervisedMethod):
    Options = ScaffoldOptions
    # The paper assumes short local steps. After a whole epoch on one class, the full step overshoots.
    defaults: ClassVar = {"momentum": 0, "learning-rate": 0.1, "control-step": 0.1}
    client_class = ScaffoldClient

    def sent(self) -> Spec:
        return {"weights": self.weights_spec, "control": self.weights_spec}

    def returned(self, count: int) -> Spec:
        return super().returned(count) | {"control-change": self.change_spec(count, None)}

    def strategy(self) -> Scaffold:
        return Scaffold()
