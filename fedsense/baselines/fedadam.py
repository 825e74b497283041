"""FedAdam (Reddi et al., 2021), through Flower's strategy: Adam on the server, with the mean update as
gradient.
"""

from flwr.serverapp.strategy import FedAdam

from common.arrays import Arrays
from common.nn.supervised_method import SupervisedMethod
from strategies.base import TAKE_ALL


class ResumableFedAdam(FedAdam):
    """Shows the two moments as `state`, so that the checkpoint holds them."""

    @property
    def state(self) -> Arrays:
        return {"m": self.m_t["weights"], "v": self.v_t["weights"]} if self.m_t and self.v_t else {}

    @state.setter
    def state(self, moments: Arrays) -> None:
        if moments:
            self.m_t, self.v_t = {"weights": moments["m"]}, {"weights": moments["v"]}


class FedAdamMethod(SupervisedMethod):
    def strategy(self) -> ResumableFedAdam:
        return ResumableFedAdam(eta=self.settings.server_learning_rate, **TAKE_ALL)
