"""FedAvg's server (McMahan et al., 2017), on which the other methods with a network build."""

import numpy as np

from common.arrays import Array
from common.steps import State, Total
from strategies.sum_strategy import SumStrategy


def moved(weights: Array, change: Array) -> Array:
    """Return the weights after a change."""
    return np.asarray(weights + change, np.float32)


class FedAvg(SumStrategy):
    """w += sum_k n_k (w_k - w) / n, and the same for any target network."""

    def update(self, state: State, total: Total) -> State:
        changes = {"weights": "change", "target": "target-change"}
        return state | {
            name: moved(state[name], total.arrays[change] / total.count)
            for name, change in changes.items()
            if change in total.arrays
        }
