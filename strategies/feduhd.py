"""FedUHD's server: size-weighted aggregation of the devices' clusters (step 6)."""

from collections.abc import Sequence

import numpy as np

from common.arrays import Array, Arrays, exact_float
from common.kmeans import row_cosines
from common.payloads import Upload
from common.quantisation import coarsen
from common.randomness import generator
from strategies.base import BroadcastStrategy
from strategies.cluster_moves import cluster_price, merge_cheapest, split_into

# A split must gain this many times what a merge may lose, so that the two do not undo each other.
SPLIT_MARGIN = 1.5
SETTLING_ROUNDS = 2  # before the first merge, and before devices apply their priors


def local_sum(upload: Upload, row: int) -> Array:
    """Return one of a device's cluster sums."""
    levels, steps = upload.arrays["sums"], upload.arrays["steps"]
    if row >= len(levels):
        return np.zeros(levels.shape[1], np.float32)
    return np.asarray(levels[row].astype(np.float32) * np.float32(steps[row]))


def aggregate_clusters(uploads: Sequence[Upload], previous: Array) -> tuple[Array, Array]:
    """Return the global clusters, each as S_j * g_j, and the sizes S_j.

    g_j = sum_i (S_ij / S_j) * l_ij, and devices send the integers S_ij * l_ij, so adding is enough
    and is exact. An unreported cluster keeps its vector.
    """
    sizes = np.stack([upload.arrays["sizes"] for upload in uploads]).sum(axis=0, dtype=np.int64)
    sums = np.zeros(previous.shape, exact_float(2 * sizes.sum()))  # coarsening may round a sum up
    for upload in uploads:
        for row in np.flatnonzero(upload.arrays["sizes"]).tolist():
            sums[row] += local_sum(upload, row)
    return np.where(sums.any(axis=1, keepdims=True), sums, previous), sizes


class FedUhd(BroadcastStrategy):
    """Adds up the devices' cluster sums. A row of zeros is a cluster that does not exist."""

    def aggregate(self, server_round: int, current: Arrays, uploads: Sequence[Upload]) -> Arrays:
        previous = current["clusters"]
        clusters, sizes = aggregate_clusters(uploads, previous)
        stability = row_cosines(self._for_the_wire(clusters), previous) @ sizes / max(sizes.sum(), 1)
        if server_round >= min(SETTLING_ROUNDS, self.settings.num_rounds):
            clusters = self._rearranged(clusters, sizes, uploads, server_round)
        clusters = self._for_the_wire(clusters)
        self._measures = {"stability": float(stability), "cluster_count": int(clusters.any(axis=1).sum())}
        return current | {"clusters": clusters}

    def _for_the_wire(self, clusters: Array) -> Array:
        whole = np.rint(clusters).astype(np.int64)  # only a noisy link leaves fractions
        return coarsen(whole, self.settings.wire_bits)[0]

    def measure(self, uploads: Sequence[Upload]) -> dict[str, float]:
        return super().measure(uploads) | self._measures

    def _rearranged(
        self, clusters: Array, sizes: Array, uploads: Sequence[Upload], server_round: int
    ) -> Array:
        """Merge surplus clusters, and put empty ones to use as halves of others."""
        if not sizes.any():
            return clusters
        settings, most, exists = self.settings, self.settings.cluster_count, clusters.any(axis=1)
        # An empty cluster may belong to a device that was not heard this round.
        is_dead = (sizes == 0) & (self.share_of_samples(uploads) == 1)
        free = np.flatnonzero((is_dead | ~exists)[:most]).tolist()
        living = np.where(is_dead[:, None], 0, clusters)
        rng = generator(settings.seed, "split", server_round)
        if settings.num_clusters == "adaptive":
            assert settings.cluster_price is not None
            price = cluster_price(clusters[sizes > 0], settings.cluster_price)
            # Splits come first: after a merge, the rows are no longer those that devices reported on.
            return _merged(
                split_into(living, _parts(uploads, sizes), free, SPLIT_MARGIN * price, rng), most, price
            )
        if exists.sum() > most:
            return _merged(living, most)
        return (
            split_into(clusters, _parts(uploads, sizes), free, 0, rng)
            if free and settings.revive
            else clusters
        )


def _parts(uploads: Sequence[Upload], sizes: Array) -> dict[int, Array]:
    """Return the devices' parts of each cluster that has members."""
    return {
        row: np.stack([local_sum(upload, row) for upload in uploads if upload.arrays["sizes"][row]])
        for row in np.flatnonzero(sizes).tolist()
    }


def _merged(clusters: Array, most: int, min_loss: float = 0.0) -> Array:
    """Merge the clusters that exist, and move them to the first rows."""
    merged = merge_cheapest(clusters[clusters.any(axis=1)], most, min_loss)
    return np.pad(merged, ((0, len(clusters) - len(merged)), (0, 0)))
