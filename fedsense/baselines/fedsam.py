"""FedSAM (Qu et al., 2022): each local step is sharpness-aware."""

from common.nn.sharpness import shifted
from common.nn.supervised_client import SupervisedClient
from common.nn.training import Batch, Loss
from fedsense.baselines.fedavg import FedAvgMethod


class FedSamClient(SupervisedClient):
    """Takes the gradient at w + rho * g / |g|."""

    def compute_gradient(self, batch: Batch) -> Loss:
        loss = super().compute_gradient(batch)
        with shifted(self.model.weights, self.model.gradient, self.settings.sam_rho):
            super().compute_gradient(batch)
        return loss


class FedSamMethod(FedAvgMethod):
    client_class = FedSamClient
