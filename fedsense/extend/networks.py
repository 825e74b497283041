"""What a plug-in with a network needs besides: docs/research/plugins.md.

The names in `__all__` are public.
"""

from common.nn.options import SelfSupervisedOptions, SupervisedOptions, TargetOptions
from common.nn.supervised_client import SupervisedClient
from common.nn.training import Batch
from fedsense.methods.networks.self_supervised import SelfSupervisedMethod
from fedsense.methods.networks.self_supervised_client import SelfSupervisedClient, mlp
from fedsense.methods.networks.supervised import SupervisedMethod
from strategies.fedavg import FedAvg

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
