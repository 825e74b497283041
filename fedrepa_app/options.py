"""FedREPA's keys."""

from typing import Literal

from common.nn.options import PrototypeOptions
from common.options import Positive, Share, Weight, option


class FedRepaOptions(PrototypeOptions):
    """FedREPA"""

    relation_loss: bool = option(True, "Step 3")
    contrast_loss: bool = option(True, "Step 4")
    trust: bool = option(True, "Without it, every reported class has trust 1")
    trust_aggregation: bool = option(True, "Without it, weights are averaged as in FedAvg")
    sam: Literal["off", "head", "encoder"] = option("head", "The scope of step 8: `off`, `head` or `encoder`")
    sam_rho: Weight = option(0.05, "The length of its shift")
    lambda_rel: Weight = option(
        1.0,
        "The relation loss's weight. Without the pooled head, [try "
        "1,000](research/results.md#what-its-steps-add)",
    )
    lambda_proto: Weight = option(1.0, "The contrast's weight")
    relation_temperature: Positive = option(0.5, "tau_r")
    contrast_temperature: Positive = option(0.2, "tau")
    cache_momentum: Share = option(0.9, "mu")
    trust_floor: float = option(0.2, "The floor in step 4", gt=0, le=1)
    trust_support: Weight = option(10.0, "The constant in n / (n + 10)")
    trust_coverage: Weight = option(
        0.0, "Trust is multiplied by this power of the effective share of the classes that a device holds"
    )
    beta: Weight = option(1.0, "a_k is proportional to n_k exp(beta (t_k - scale dev_k))")
    deviation_scale: Weight = option(1.0, "That scale")

    @property
    def strength(self) -> float:
        """beta, or 0 without trust-weighted aggregation."""
        return self.beta if self.trust_aggregation else 0.0
