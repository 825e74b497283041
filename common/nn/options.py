"""The keys of the methods with a network. This file needs no PyTorch, so any install knows them."""

from typing import Literal

from common.models.options import ClusterOptions, PooledOptions
from common.options import Count, Options, Positive, Share, Weight, option

NetworkName = Literal[
    "sensor-cnn",
    "sensor-views",
    "mlp",
    "simple-cnn",
    "resnet18",
    "unit-sensor-cnn",
    "unit-mlp",
    "unit-simple-cnn",
]


class NetworkOptions(Options):
    """Every method with a network"""

    network: NetworkName | None = option(
        None,
        "`sensor-cnn`, `sensor-views`, `mlp`, `simple-cnn` or `resnet18`. `unit-sensor-cnn`, `unit-mlp` and "
        "`unit-simple-cnn` give features of one length",
        shown="by the data and the preset",
    )
    local_epochs: Count = option(1, "Passes over a device's samples in a round")
    batch_size: Count = option(32, "Samples in a step")
    optimiser: Literal["sgd", "adam"] = option(
        "sgd",
        "Or `adam`. Each rival has [its own defaults](methods.md#rivals) for it",
    )
    learning_rate: Positive = option(0.01, "The optimiser's step size")
    momentum: Share = option(0.9, "Of SGD, or Adam's first beta. It starts afresh each round")
    weight_decay: Weight = option(0.0, "Added to the gradient")
    clip_norm: Weight = option(10.0, "The longest gradient; 0 is no limit")
    augment: Weight = option(
        0.0, "The spread of random gains and offsets of a window's channels. Above 0, images are flipped"
    )


class SupervisedOptions(NetworkOptions, PooledOptions):
    """Every classifier with a network"""

    pooled_head: bool = option(
        False, "Score and save the model with a head solved from summed features", shown="in `best`"
    )
    fixed_features: bool = option(
        False,
        "Give that head the features of `pooled` beside the network's, and solve it as `pooled` does. Not "
        "for images",
        shown="in `best`",
    )
    head_shrinkage: float = option(
        0.05, "Of the head's covariance, without `fixed-features`", shown="0.05; 0.003 in `best`", gt=0, le=1
    )
    logit_adjustment: bool = option(False, "Add the logarithm of each class's count to its logit in training")


class PrototypeOptions(SupervisedOptions):
    """Every method with prototypes"""

    prototype_samples: Count = option(
        64, "The most samples of a class from which a device computes its prototype"
    )


class SelfSupervisedOptions(ClusterOptions, NetworkOptions):
    """Every method that learns from views"""

    view_strength: float = option(
        1.0,
        "How far a view of a window or an image departs from it. Above 1, a window's posture varies no more",
        ge=0,
        le=3,
    )
    corruption: Share = option(0.5, "The share of values swapped in a view of a feature vector")


class TargetOptions(SelfSupervisedOptions):
    """`byol`, `orchestra`"""

    target_decay: Share = option(0.996, "The share of its weights that the target keeps at a step")
