"""The keys of every method that clusters, and of every one with a pooled head."""

from typing import Annotated, Literal

from pydantic import Field

from common import limits
from common.options import Options, option


class ClusterOptions(Options):
    """Every method that clusters"""

    num_clusters: Annotated[int, Field(ge=1, le=limits.MAX_CLUSTERS)] | Literal["adaptive"] = option(
        12,
        "The number of clusters, or `adaptive`",
        shown="24; 12 for `uci-har` and in `paper`, 64 for `cifar10`, 128 for `cifar100`",
    )

    @property
    def cluster_count(self) -> int:
        """The number of clusters, or the most that there may be if it adapts."""
        return limits.MAX_ADAPTIVE_CLUSTERS if self.num_clusters == "adaptive" else self.num_clusters


class PooledOptions(Options):
    """Every method with a pooled head"""

    self_labelling: int = option(
        2,
        "Passes of [pseudo-labelling](../models.md#few-labels), which also teach `unknown`",
        ge=0,
        le=10,
    )
