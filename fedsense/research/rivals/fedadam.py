"""FedAdam (Reddi et al., 2021): Adam on the server, with the mean change as its gradient."""

from dataclasses import dataclass

import numpy as np

from common.steps import State, Total
from fedsense.methods.networks.supervised import SupervisedMethod
from fedsense.research.rivals.options import PLAIN_SGD, FedAdamOptions
from strategies.fedavg import moved
from strategies.sum_strategy import SumStrategy

BETA_1, BETA_2, TAU = 0.9, 0.99, 1e-3


@dataclass
class FedAdam(SumStrategy):
    """The rule and constants of Flower's FedAdam, from a sum, and with the two moments in the state."""

    learning_rate: float

    def update(self, state: State, total: Total) -> State:
        change, step = total.arrays["change"] / total.count, total.server_round + 1
        m = BETA_1 * state.get("m", 0) + (1 - BETA_1) * change
        v = BETA_2 * state.get("v", 0) + (1 - BETA_2) * change**2
        rate = self.learning_rate * np.sqrt(1 - BETA_2**step) / (1 - BETA_1**step)
        return {"weights": moved(state["weights"], rate * m / (np.sqrt(v) + TAU)), "m": m, "v": v}


class FedAdamMethod(SupervisedMethod):
    Options = FedAdamOptions
    defaults = PLAIN_SGD
    options: FedAdamOptions

    def strategy(self) -> FedAdam:
        return FedAdam(self.options.server_learning_rate)
