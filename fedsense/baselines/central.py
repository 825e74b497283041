"""The upper control: all training data on one client. A round is `local-epochs` passes over it."""

from typing import ClassVar

from common.settings import Overrides
from fedsense.baselines.fedavg import FedAvgMethod


class CentralMethod(FedAvgMethod):
    fixed: ClassVar[Overrides] = {"num-clients": 1, "min-clients": 1, "partition": "iid"}
