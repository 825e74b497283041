"""num-clusters=adaptive: trying whether a cluster is worth dividing."""

import numpy as np

from common.arrays import Arrays
from common.models.cluster_moves import split_in_two
from common.steps import State, Step, Wrapper


class TrialSplits(Wrapper):
    """Sends `count` clusters as halves. The round's merging rejoins those that do not pay their price."""

    def __init__(self, inner: Step, count: int, rng: np.random.Generator) -> None:
        super().__init__(inner)
        self._count, self._rng = count, rng

    def broadcast(self, state: State) -> Arrays:
        clusters = state["clusters"].copy()
        exists = clusters.any(axis=1)
        tried = self._rng.permutation(np.flatnonzero(exists))[: self._count]
        for row, free in zip(tried, np.flatnonzero(~exists), strict=False):
            clusters[[row, free]] = split_in_two(clusters[row], self._rng)
        return super().broadcast(state | {"clusters": clusters})
