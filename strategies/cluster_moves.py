"""Merging, splitting and reviving clusters on the server, from the devices' sums alone.

A cluster is the sum of its members, so its length is the total cosine of those members with it,
up to a constant. Joining two sums loses |a| + |b| - |a + b| of that fit; a split gains as much.
"""

import numpy as np

from common.arrays import Array
from common.kmeans import member_sums, row_norms, spherical_kmeans

SPLIT_STARTS = 2
MIN_PRICE = 0.001  # of the whole fit


def merge_cheapest(sums: Array, most: int, min_loss: float = 0.0) -> Array:
    """Join the pair that loses least until at most `most` are left, and every join would lose `min_loss`."""
    sums = sums.astype(np.float64)
    gram, is_live = sums @ sums.T, np.ones(len(sums), bool)

    def losses_with(index: int) -> Array:
        squares = gram.diagonal()
        joined = np.sqrt((squares[index] + squares + 2 * gram[index]).clip(0))
        is_other = is_live & (np.arange(len(sums)) != index)
        return np.where(is_other, np.sqrt(squares[index]) + np.sqrt(squares) - joined, np.inf)

    losses = np.stack([losses_with(index) for index in range(len(sums))])
    while is_live.sum() > 1:
        kept, gone = divmod(int(losses.argmin()), len(sums))
        if is_live.sum() <= most and losses[kept, gone] >= min_loss:
            break
        sums[kept] += sums[gone]
        gram[kept] += gram[gone]
        gram[:, kept] += gram[:, gone]
        is_live[gone] = False
        losses[gone] = losses[:, gone] = np.inf
        losses[kept] = losses[:, kept] = losses_with(kept)
    return np.asarray(sums[is_live])


def cluster_price(sums: Array, share: float) -> float:
    """Return the fit that a cluster must add to be kept: a share of what all add beyond the first two.

    The first division, often between rest and motion, dwarfs all others and would set the price too high.
    """
    fit = float(row_norms(sums).sum())
    return max(share * (fit - float(row_norms(merge_cheapest(sums, 2)).sum())), MIN_PRICE * fit)


def best_split(parts: Array, rng: np.random.Generator) -> tuple[float, Array]:
    """Return the gain of splitting a cluster between the devices' parts of it, and the two halves."""
    parts = parts.astype(np.float64)
    halves = member_sums(parts, spherical_kmeans(parts, 2, rng, SPLIT_STARTS), 2)[0]
    return float(row_norms(halves).sum() - row_norms(halves.sum(axis=0, keepdims=True))[0]), halves


def split_into(
    clusters: Array, parts: dict[int, Array], free: list[int], min_gain: float, rng: np.random.Generator
) -> Array:
    """Fill `free` rows with halves of the clusters that gain most, and more than `min_gain`, by a split."""
    splits = [(*best_split(own, rng), cluster) for cluster, own in parts.items() if len(own) > 1]
    clusters = clusters.copy()
    for row, (gain, halves, cluster) in zip(free, sorted(splits, key=lambda split: -split[0]), strict=False):
        if gain > min_gain:
            clusters[[cluster, row]] = halves
    return clusters
