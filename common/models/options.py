"""The key of every method that clusters."""

from typing import Annotated, Literal

from pydantic import Field

from common import limits
from common.options import Options, option


class ClusterOptions(Options):
    """Every method that clusters"""

    num_clusters: Annotated[int, Field(ge=1, le=limits.MAX_CLUSTERS)] | Literal["adaptive"] = option(
        12, "J, or `adaptive`", shown="12; 24 for `recordings`, 64 for `cifar10`, 128 for `cifar100`"
    )

    @property
    def cluster_count(self) -> int:
        """The number of clusters, or the most that there may be if it adapts."""
        return limits.MAX_ADAPTIVE_CLUSTERS if self.num_clusters == "adaptive" else self.num_clusters
