"""Flower's own robust aggregators, unchanged."""

from flwr.serverapp.strategy import FedMedian, Krum

from common.nn.supervised_method import SupervisedMethod
from strategies.base import TAKE_ALL


class FedMedianMethod(SupervisedMethod):
    """The median of each weight (Yin et al., 2018)."""

    def strategy(self) -> FedMedian:
        return FedMedian(**TAKE_ALL)


class KrumMethod(SupervisedMethod):
    """The one upload that lies closest to its neighbours (Blanchard et al., 2017)."""

    def strategy(self) -> Krum:
        return Krum(num_malicious_nodes=self.settings.num_malicious, **TAKE_ALL)
