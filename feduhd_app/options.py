"""FedUHD's keys."""

from typing import Annotated, Literal

from pydantic import AfterValidator

from common import limits
from common.models.options import ClusterOptions
from common.options import Count, Share, Weight, option


def _wire_bits(bits: int) -> int:
    if bits and not 2 <= bits <= 8:
        raise ValueError("it must be from 2 to 8, or 0 for exact sums")
    return bits


class FedUhdOptions(ClusterOptions):
    """FedUHD"""

    dimension: int = option(
        1000, "Values in a hypervector", shown="1,000; 10,000 for CIFAR", ge=8, le=limits.MAX_DIMENSION
    )
    projection_seed: int | None = option(
        None, "Decides the random projection", shown="`seed`, or that of `init-model`", ge=0, lt=2**63
    )
    directions: int = option(
        0,
        "Encode only this many [directions](methods.md#presets) of the features; 0 encodes all",
        shown="0; 24 in `best`",
        ge=0,
        le=256,
    )
    anchor: Weight | None = option(
        None,
        "A constant extra feature, which lets the encoding see how far a sample is from the mean",
        shown="0; 0.75 for windows in `best`",
    )
    device_prior: Weight = option(
        0.0,
        "How far a device leans towards its own large clusters. Set 4 only if each sees [a few of the "
        "classes](results.md#the-device-prior)",
    )
    local_steps: Count = option(10, "Steps of k-means on a device in a round", shown="10; 1 in `best`")
    removal: Literal["off", "last-assignment", "nearest-global"] = option(
        "last-assignment",
        "How a device drops clusters that it lacks. Also `nearest-global`",
        shown="`last-assignment`; `off` in `best`",
    )
    neighbours: Count = option(16, "The samples nearest a cluster that decide its removal")
    neighbours_growth: Weight = option(0.0, "How many more of them each round takes")
    min_neighbours: Count = option(1, "A cluster with fewer of its own among them is dropped")
    start: Literal["shared", "local"] = option(
        "shared",
        "Round 1 begins from `shared` seeded vectors, or from each device's own samples",
        shown="`shared`; `local` in `paper`",
    )
    start_factor: int = option(
        4,
        "Start with this many times the clusters, and merge down after round 2",
        shown="4; 1 in `paper`",
        ge=1,
        le=16,
    )
    revive: bool = option(False, "Reuse an empty cluster as half of another", shown="in `best`")
    wire_bits: Annotated[int, AfterValidator(_wire_bits)] = option(
        0, "Bits for each value on the wire; 0 sends exact sums", shown="0; 3 in `best`"
    )
    cluster_price: float = option(
        0.004,
        "With `adaptive`: the share of the fit that a cluster must add. Lower gives more clusters",
        gt=0,
        lt=1,
    )
    unknown_quantile: Share = option(
        0.001, "The share of training samples that may be called `unknown`; 0 turns that off"
    )
