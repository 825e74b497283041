"""Who trains in a round, and how many of them must answer."""

import math
from collections.abc import Sequence

from common.randomness import generator
from common.settings import Settings


def sample_size(device_count: int, settings: Settings) -> int:
    """Return how many of the devices train in a round: `fraction-train`, but at least `min-clients`."""
    wanted = math.ceil(settings.fraction_train * device_count - 1e-9)
    return min(max(wanted, settings.min_clients or 1), device_count)


def quorum(device_count: int, settings: Settings) -> int:
    """Return how many sound replies a round needs: `min-clients`, or half of the sample."""
    return settings.min_clients or max(math.ceil(sample_size(device_count, settings) / 2), 1)


def sample_devices(
    groups: Sequence[tuple[str, ...]], size: int, seed: int, server_round: int
) -> list[tuple[str, ...]]:
    """Return whole groups with at least `size` devices, by the seed and the round alone."""
    chosen = []
    for index in generator(seed, "sample", server_round).permutation(len(groups)):
        if size > 0:
            chosen.append(groups[index])
            size -= len(groups[index])
    return chosen
