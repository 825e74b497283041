"""What a plug-in with a network needs besides: docs/plugins.md. The names in `__all__` are public."""

from common.nn.options import SelfSupervisedOptions, SupervisedOptions, TargetOptions
from common.nn.self_supervised_client import SelfSupervisedClient, mlp
from common.nn.supervised_client import SupervisedClient
from common.nn.training import Batch
from strategies.fedavg import FedAvg
from strategies.networks.self_supervised import SelfSupervisedMethod
from strategies.networks.supervised import SupervisedMethod

__all__ = [
    "Batch",
    "FedAvg",
    "SelfSupervisedClient",
    "SelfSupervisedMethod",
    "SelfSupervisedOptions",
    "SupervisedClient",
    "SupervisedMethod",
    "SupervisedOptions",
    "TargetOptions",
    "mlp",
]
