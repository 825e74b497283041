"""FedAvg (McMahan et al., 2017), through Flower's own strategy, unchanged."""

from flwr.serverapp.strategy import FedAvg, Strategy

from common.nn.supervised_method import SupervisedMethod
from strategies.base import TAKE_ALL


class FedAvgMethod(SupervisedMethod):
    """w = sum_k (n_k / n) w_k."""

    def strategy(self) -> Strategy:
        return FedAvg(**TAKE_ALL)
