"""FedAvg's server (McMahan et al., 2017), on which the other methods with a network build."""

import numpy as np

from common.arrays import Array
from common.steps import State, Total
from strategies.base import SumStrategy


def moved(weights: Array, change: Array) -> Array:
    """Return the weights after a change."""
    return np.asarray(weights + change, np.float32)


class FedAvg(SumStrategy):
    """w += sum_k n_k (w_k - w) / n."""

    def update(self, state: State, total: Total) -> State:
        return state | {"weights": moved(state["weights"], total.arrays["change"] / total.count)}
