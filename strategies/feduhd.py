"""FedUHD's server: size-weighted aggregation of the devices' clusters (step 6), from sums alone."""

from dataclasses import dataclass

import numpy as np
from flwr.app import ArrayRecord

from common.arrays import Array
from common.models.cluster_moves import (
    cleaned,
    cluster_price,
    coarsen,
    loosest_first,
    merge_cheapest,
    restored,
    split_in_two,
)
from common.models.clusters import row_cosines
from common.models.hypervectors import starting_clusters
from common.randomness import generator
from common.steps import State, Total
from strategies.sum_strategy import SumStrategy, to_record

SETTLING_ROUNDS = 2  # before the first merge, and before devices apply their priors


@dataclass
class FedUhd(SumStrategy):
    """g_j = sum_i (S_ij / S_j) l_ij. Devices send the integers S_ij l_ij, so the sum is S_j g_j, exactly.

    An unreported cluster keeps its vector, and a row of zeros is a cluster that does not exist.

    `num_clusters` is J. `wire_bits` rounds the global clusters to so many bits; 0 keeps them exact. With
    `revive`, an empty cluster becomes half of another. If a run starts with more than J, they are merged in
    round `first_merge`; with a `cluster_price`, only those stay that add that share of the fit. With a
    `projection` of few rows, sums that a link has damaged are cleaned, and a secure sum's products
    with those rows are turned back into sums.
    """

    num_clusters: int
    wire_bits: int = 0
    revive: bool = False
    cluster_price: float | None = None
    first_merge: int = SETTLING_ROUNDS
    projection: Array | None = None

    def initial_arrays(self, dimension: int = 1000) -> ArrayRecord:
        """Return the arrays for `start`: seeded clusters, of the length D that hypervectors are to have."""
        return to_record({"clusters": starting_clusters(self.seed, self.num_clusters, dimension)})

    def update(self, state: State, total: Total) -> State:
        previous, sums, sizes = state["clusters"], total.arrays["sums"], total.arrays["sizes"]
        if len(sums) < len(previous):  # clients leave off the rows after the last that is in use
            sums = np.pad(sums, ((0, len(previous) - len(sums)), (0, 0)))
        if self.projection is not None:
            is_whole = sums.shape == previous.shape
            sums = cleaned(sums, self.projection) if is_whole else restored(sums, sizes, self.projection)
        exact = np.where((sums.any(axis=1) & (sizes > 0))[:, None], sums, previous)
        clusters = coarsen(exact, self.wire_bits)[0]
        stability = row_cosines(clusters, previous) @ sizes / max(sizes.sum(), 1)
        if total.server_round >= self.first_merge and sizes.any():
            clusters = self._rearranged(exact, clusters, total, int(state.get("kept-count", [0])[0]))
        total.measures.update(stability=float(stability), cluster_count=int(clusters.any(axis=1).sum()))
        return state | {"clusters": clusters}

    def _rearranged(self, exact: Array, coarse: Array, total: Total, kept: int) -> Array:
        """Merge surplus clusters, and put empty ones to use as halves of others.

        The first `kept` have names from an earlier model, so they stay in their rows, even when empty.
        """
        sizes, exists = total.arrays["sizes"], exact.any(axis=1)
        # An empty cluster may belong to a device that was not heard this round.
        is_dead = (sizes == 0) & (total.share == 1) & (np.arange(len(sizes)) >= kept)
        if not kept and (self.cluster_price is not None or exists.sum() > self.num_clusters):
            price = cluster_price(exact[sizes > 0], self.cluster_price) if self.cluster_price else 0.0
            merged = merge_cheapest(exact[exists & ~is_dead], self.num_clusters, price).astype(np.int64)
            return np.pad(coarsen(merged, self.wire_bits)[0], ((0, len(exact) - len(merged)), (0, 0)))
        free = np.flatnonzero((is_dead | ~exists)[: self.num_clusters] & (self.revive or kept > 0))
        rng = generator(self.seed, "split", total.server_round)
        for row, loose in zip(free, loosest_first(exact, sizes) if len(free) else (), strict=False):
            coarse[[loose, row]] = split_in_two(coarse[loose], rng)
        return coarse
