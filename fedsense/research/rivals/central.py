"""The upper control: all training data on one client. A round is `local-epochs` passes over it."""

from typing import ClassVar

from common.options import Overrides
from fedsense.methods.networks.supervised import SupervisedMethod


class CentralMethod(SupervisedMethod):
    fixed: ClassVar[Overrides] = {"num-clients": 1, "min-clients": 1, "partition": "iid"}
