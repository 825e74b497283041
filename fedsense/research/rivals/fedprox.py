"""FedProx (Li et al., 2020): local training is pulled towards the global weights."""

from common.nn.supervised_client import SupervisedClient
from common.nn.training import Batch, Loss
from fedsense.methods.networks.supervised import SupervisedMethod
from fedsense.research.rivals.options import PLAIN_SGD, FedProxOptions


class FedProxClient(SupervisedClient):
    """Adds mu / 2 * |w - w_global|^2 to the loss."""

    options: FedProxOptions

    def compute_gradient(self, batch: Batch) -> Loss:
        loss = super().compute_gradient(batch)
        self.model.gradient.add_(self.model.weights - self.global_weights, alpha=self.options.proximal_mu)
        return loss


class FedProxMethod(SupervisedMethod):
    Options = FedProxOptions
    defaults = PLAIN_SGD
    client_class = FedProxClient
