"""FedREPA's keys."""

from typing import Literal

from common.nn.options import PrototypeOptions
from common.options import Positive, Share, Weight, option


class FedRepaOptions(PrototypeOptions):
    """FedREPA"""

    relation_loss: bool = option(True, "Keep the classes as alike as the shared prototypes are")
    contrast_loss: bool = option(True, "Pull each sample towards its class's prototype")
    trust: bool = option(True, "Without it, every reported class has trust 1")
    trust_aggregation: bool = option(True, "Without it, weights are averaged as in FedAvg")
    sam: Literal["off", "head", "encoder"] = option(
        "head", "The weights that take the sharpness-aware step: `off`, `head` or `encoder`"
    )
    sam_rho: Weight = option(0.05, "The length of that step's shift")
    lambda_rel: Weight = option(
        1.0,
        "The relation loss's weight. Without the pooled head, [try 1,000](results.md#what-its-steps-add)",
    )
    lambda_proto: Weight = option(1.0, "The contrast's weight")
    relation_temperature: Positive = option(
        0.5, "The lower, the more the nearest classes count in the relations"
    )
    contrast_temperature: Positive = option(0.2, "The lower, the sharper the contrast")
    cache_momentum: Share = option(0.9, "The share of a local prototype that it keeps at each batch")
    trust_floor: float = option(0.2, "The least trust that a class has in the contrast", gt=0, le=1)
    trust_support: Weight = option(10.0, "The samples at which a device's class earns half trust")
    trust_coverage: Weight = option(
        0.0, "Trust is multiplied by this power of the effective share of the classes that a device holds"
    )
    beta: Weight = option(1.0, "How strongly trust and deviation weigh a device; 0 is FedAvg")
    deviation_scale: Weight = option(1.0, "The weight of deviation against trust")

    @property
    def strength(self) -> float:
        """beta, or 0 without trust-weighted aggregation."""
        return self.beta if self.trust_aggregation else 0.0
