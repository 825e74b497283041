"""Each rival's own keys. They lie apart from its file, so that an install without PyTorch knows them too."""

from common.models.options import ClusterOptions
from common.nn.options import NetworkOptions, PrototypeOptions, SupervisedOptions
from common.options import Count, Positive, Share, Weight, option


class FedProxOptions(SupervisedOptions):
    """`fedprox`"""

    proximal_mu: Weight = option(0.01, "The pull towards the global weights")


class FedAdamOptions(SupervisedOptions):
    """`fedadam`"""

    server_learning_rate: Positive = option(0.01, "Of Adam on the server")


class FedDynOptions(SupervisedOptions):
    """`feddyn`"""

    dyn_alpha: Positive = option(0.01, "The regulariser's weight")


class MoonOptions(SupervisedOptions):
    """`moon`"""

    moon_mu: Weight = option(1.0, "The model contrast's weight")


class FedProtoOptions(PrototypeOptions):
    """`fedproto`, `fedtgp`"""

    prototype_weight: Weight = option(1.0, "The pull towards the prototypes")


class FedSamOptions(SupervisedOptions):
    """`fedsam`"""

    sam_rho: Weight = option(0.05, "The length of the shift")


class FedLcOptions(SupervisedOptions):
    """`fedlc`"""

    calibration_tau: Weight = option(1.0, "The margins' scale")


class FedGpsOptions(SupervisedOptions):
    """`fedgps-core`"""

    gps_rho: Weight = option(0.5, "The length of the shift")


class KrumOptions(SupervisedOptions):
    """`krum`"""

    num_malicious: int = option(0, "The uploads that may be hostile", ge=0)


class KMeansOptions(ClusterOptions):
    """`kmeans`"""

    local_steps: Count = option(10, "Steps on a device in a round", shown="10; 1 in `best`")


class SimClrOptions(ClusterOptions, NetworkOptions):
    """`simclr`"""

    contrast_temperature: Positive = option(0.2, "Of the loss")
    corruption: Share = option(0.5, "The share of features swapped in a view")
