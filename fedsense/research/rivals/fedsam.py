"""FedSAM (Qu et al., 2022): each local step is sharpness-aware."""

from common.nn.sharpness import shifted
from common.nn.supervised_client import SupervisedClient
from common.nn.training import Batch, Loss
from fedsense.methods.networks.supervised import SupervisedMethod
from fedsense.research.rivals.options import PLAIN_SGD, FedSamOptions


class FedSamClient(SupervisedClient):
    """Takes the gradient at w + rho * g / |g|."""

    options: FedSamOptions

    def compute_gradient(self, batch: Batch) -> Loss:
        loss = super().compute_gradient(batch)
        with shifted(self.model.weights, self.model.gradient, self.options.sam_rho):
            super().compute_gradient(batch)
        return loss


class FedSamMethod(SupervisedMethod):
    Options = FedSamOptions
    defaults = PLAIN_SGD
    client_class = FedSamClient
