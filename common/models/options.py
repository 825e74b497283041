"""The keys of every method that clusters, and of every one with a pooled head."""

from typing import Annotated, Literal

from pydantic import Field

from common import limits
from common.options import Options, option


class ClusterOptions(Options):
    """Every method that clusters"""

    num_clusters: Annotated[int, Field(ge=1, le=limits.MAX_CLUSTERS)] | Literal["adaptive"] = option(
        12,
        "J, or `adaptive`",
        shown="24; 12 in `paper`, except on `recordings`. The paper's own are 12 for `uci-har`, 64 for "
        "`cifar10` and 128 for `cifar100`",
    )

    @property
    def cluster_count(self) -> int:
        """The number of clusters, or the most that there may be if it adapts."""
        return limits.MAX_ADAPTIVE_CLUSTERS if self.num_clusters == "adaptive" else self.num_clusters


class PooledOptions(Options):
    """A head on fixed features"""

    self_labelling: int = option(
        2,
        "Passes in which devices [label their own windows](models.md#few-labels), if labels are scarce",
        ge=0,
        le=10,
    )
