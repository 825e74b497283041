"""Each rival's own keys. They lie apart from its file, so that an install without PyTorch knows them too."""

from common.models.options import ClusterOptions
from common.nn.options import PrototypeOptions, SelfSupervisedOptions, SupervisedOptions, TargetOptions
from common.options import Count, Overrides, Positive, Share, Weight, option

# For the papers that use no momentum. They tune the rate for each data set, so this one is ours.
PLAIN_SGD: Overrides = {"momentum": 0, "learning-rate": 0.15}


class FedProxOptions(SupervisedOptions):
    """`fedprox`"""

    proximal_mu: Weight = option(0.01, "The pull towards the global weights")


class FedAdamOptions(SupervisedOptions):
    """`fedadam`"""

    server_learning_rate: Positive = option(0.01, "Adam's step size on the server")


class ScaffoldOptions(SupervisedOptions):
    """`scaffold`"""

    control_step: float = option(
        1.0,
        "How far a device's control moves towards the round's mean gradient; 1 is the paper's rule",
        shown="0.1",
        gt=0,
        le=1,
    )


class FedDynOptions(SupervisedOptions):
    """`feddyn`"""

    dyn_alpha: Positive = option(0.01, "The regulariser's weight")


class MoonOptions(SupervisedOptions):
    """`moon`"""

    moon_mu: Weight = option(1.0, "The model contrast's weight")
    projection_size: int = option(0, "Outputs of the projection head; 0 is none", shown="256", ge=0, le=4096)


class FedProtoOptions(PrototypeOptions):
    """`fedproto`, `fedtgp`, `feddpa`"""

    prototype_weight: Weight = option(1.0, "The pull towards the prototypes", shown="1; 0.1 for `fedtgp`")


class FedDpaOptions(FedProtoOptions):
    """`feddpa`"""

    contrast_rate: Weight = option(0.1, "The step by which the server turns the prototypes apart")


class FedAliOptions(SupervisedOptions):
    """`fedali`"""

    alignment_weight: Share = option(0.2, "The prototype's share in a token")
    bank_decay: Share = option(0.999, "The share of a local prototype that it keeps at a step")


class FedSamOptions(SupervisedOptions):
    """`fedsam`"""

    sam_rho: Weight = option(0.05, "The length of the shift")


class FedLcOptions(SupervisedOptions):
    """`fedlc`"""

    calibration_tau: Weight = option(1.0, "The margins' scale")


class FedGpsOptions(SupervisedOptions):
    """`fedgps-core`"""

    # The public code's 0.5 moves a ResNet-18 by a thousandth of its length. This does that to our networks.
    gps_rho: Weight = option(0.02, "The shift's length, summed over the tensors")


class KrumOptions(SupervisedOptions):
    """`krum`"""

    num_malicious: int = option(0, "The uploads that may be hostile", ge=0)


class KMeansOptions(ClusterOptions):
    """`kmeans`"""

    local_steps: Count = option(10, "Steps on a device in a round", shown="10; 1 in `best`")


class SimClrOptions(SelfSupervisedOptions):
    """`simclr`"""

    contrast_temperature: Positive = option(0.2, "The lower, the sharper the contrast")


class OrchestraOptions(TargetOptions):
    """`orchestra`"""

    cluster_temperature: Positive = option(0.1, "The lower, the harder the assignments to clusters")
