"""FedLC (Zhang et al., 2022): logits are calibrated by how rare each class is on the device."""

from functools import cached_property

import numpy as np
from torch import Tensor

from common.nn.supervised_client import SupervisedClient
from fedsense.baselines.options import (
    FedLcOptions,
)
from strategies.networks.supervised import SupervisedMethod

MISSING_COUNT = 1e-8  # keeps the margin of a class with no samples finite


class FedLcClient(SupervisedClient):
    """Trains on the logits less tau * n_c^(-1/4)."""

    options: FedLcOptions

    @cached_property
    def logit_offsets(self) -> Tensor:
        margins = self.options.calibration_tau * np.maximum(self.class_counts, MISSING_COUNT) ** -0.25
        return self.model.tensor(-margins.astype(np.float32))


class FedLcMethod(SupervisedMethod):
    Options = FedLcOptions
    client_class = FedLcClient
