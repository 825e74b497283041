"""FedUHD's server: size-weighted aggregation of the devices' clusters (step 6)."""

from collections.abc import Sequence

import numpy as np

from common.arrays import Array, Arrays
from common.kmeans import row_cosines
from common.payloads import Upload
from strategies.base import BroadcastStrategy


def aggregate_clusters(uploads: Sequence[Upload], previous: Array) -> tuple[Array, Array]:
    """Return the global clusters, each as S_j * g_j, and the sizes S_j.

    g_j = sum_i (S_ij / S_j) * l_ij, and devices send the integers S_ij * l_ij, so adding is enough
    and is exact. An unreported cluster keeps its vector.
    """
    sums, sizes = np.zeros(previous.shape), np.zeros(len(previous), dtype=np.int64)
    for upload in uploads:
        held = np.flatnonzero(upload.arrays["sizes"])
        sums[held] += upload.arrays["sums"][held]
        sizes += upload.arrays["sizes"]
    whole = np.rint(sums).astype(np.int64)  # only a noisy link leaves fractions
    return np.where(whole.any(axis=1, keepdims=True), whole, previous), sizes


class FedUhd(BroadcastStrategy):
    """Adds up the devices' cluster sums, and measures how still the clusters have become."""

    def aggregate(self, server_round: int, current: Arrays, uploads: Sequence[Upload]) -> Arrays:
        clusters, sizes = aggregate_clusters(uploads, current["clusters"])
        steadiness = row_cosines(clusters, current["clusters"])
        self._measures = {
            "stability": float(steadiness @ sizes / max(sizes.sum(), 1)),
            "live_clusters": int(np.count_nonzero(sizes)),
        }
        return current | {"clusters": clusters}

    def measure(self, uploads: Sequence[Upload]) -> dict[str, float]:
        return super().measure(uploads) | self._measures
