"""Flower's own robust aggregators, unchanged."""

from flwr.serverapp.strategy import FedMedian, Krum

from fedsense.methods.networks.supervised import SupervisedMethod
from fedsense.methods.training import StockTraining
from fedsense.research.rivals.options import KrumOptions


class FedMedianMethod(SupervisedMethod):
    """The median of each weight (Yin et al., 2018)."""

    training_class = StockTraining

    def strategy(self) -> FedMedian:
        return FedMedian()


class KrumMethod(SupervisedMethod):
    """The one upload that lies closest to its neighbours (Blanchard et al., 2017)."""

    Options = KrumOptions
    options: KrumOptions
    training_class = StockTraining

    def strategy(self) -> Krum:
        return Krum(num_malicious_nodes=self.options.num_malicious)
