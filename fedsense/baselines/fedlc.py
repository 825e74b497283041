"""FedLC (Zhang et al., 2022): logits are calibrated by how rare each class is on the device."""

from functools import cached_property

import numpy as np
from torch import Tensor

from common.nn.supervised_client import SupervisedClient
from fedsense.baselines.options import PLAIN_SGD, FedLcOptions
from strategies.networks.supervised import SupervisedMethod

MISSING_COUNT = 1  # near 0, absent classes would be masked, and a device with one class would learn nothing


class FedLcClient(SupervisedClient):
    """Trains on the logits less tau * n_c^(-1/4)."""

    options: FedLcOptions

    @cached_property
    def logit_offsets(self) -> Tensor:
        margins = self.options.calibration_tau * np.maximum(self.class_counts, MISSING_COUNT) ** -0.25
        return self.model.tensor(-margins.astype(np.float32))


class FedLcMethod(SupervisedMethod):
    Options = FedLcOptions
    defaults = PLAIN_SGD
    client_class = FedLcClient
