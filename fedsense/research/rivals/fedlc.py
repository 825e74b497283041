"""FedLC (Zhang et al., 2022): logits are calibrated by how rare each class is on the device."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from torch import Tensor

from common.agreement import Layout
from common.nn.supervised_client import SupervisedClient
from common.settings import Settings
from fedsense.methods.networks.supervised import SupervisedMethod
from fedsense.research.rivals.options import PLAIN_SGD, FedLcOptions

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

    @classmethod
    def idle_keys(cls, settings: Settings, layout: Layout) -> Iterator[tuple[str, tuple[str, ...]]]:
        yield from super().idle_keys(settings, layout)
        yield "strategy=fedlc", ("logit-adjustment",)
