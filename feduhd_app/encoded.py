"""A device's hypervectors, computed once and kept on disk."""

from collections.abc import Iterator

import numpy as np

from common.arrays import Array, Arrays, blocks, digest
from common.device_data import Split, in_blocks
from common.errors import FedsenseError
from common.models.clusters import best_matches, row_norms
from common.steps import Task
from feduhd_app.encoder import Encoder, projection_digest, run_projection
from feduhd_app.hypervectors import Hypervectors
from feduhd_app.options import FedUhdOptions

ENCODING_BLOCK_BITS = 2**22
LENGTHS = "lengths"  # if they are sent or stored, cosines divide by these in place of the clusters' own


class EncodedSplit:
    """The training or held-out samples of a task, under the projection that the server expects."""

    def __init__(self, options: FedUhdOptions, task: Task, split: Split, sent: Arrays) -> None:
        self._task, self._split, self._sent = task, split, sent
        self._options, federation, dimension = options, task.federation, options.dimension
        is_training = split is task.data.train
        self._key = digest(
            task.data.cache_key,
            is_training,
            federation.mean,
            federation.scale,
            *(sent[name] for name in ("projection-digest", "directions", "gain") if name in sent),
            options.anchor,
        )
        shape = (len(split), -(-dimension // 8))
        packed = task.cache.fetch_rows("hypervectors", self._key, shape, "uint8", self._encode)
        self.samples = Hypervectors(packed, dimension)

    def _encode(self) -> Iterator[Array]:
        options, federation = self._options, self._task.federation
        projection = run_projection(self._task.settings.seed, options, federation)
        own = projection_digest(projection)
        if not np.array_equal(own, self._sent.get("projection-digest", own)):
            raise FedsenseError(
                "its random projection differs from the server's. Install the same NumPy on both."
            )
        encoder = Encoder(projection, federation, options.anchor, self._sent)
        for features in in_blocks(self._split.x):
            for block in blocks(len(features), ENCODING_BLOCK_BITS // options.dimension):
                yield encoder.encode(features[block])

    def products(self) -> tuple[Array, Array]:
        """Return the samples' dot products with the clusters that were sent, and those clusters' lengths."""
        dots, norms = self.samples.products(self._sent["clusters"])
        return dots, self._sent.get(LENGTHS, norms)

    def nearest(self) -> tuple[Array, Array]:
        """Return each sample's nearest cluster, and its cosine with it."""
        ids, projections = best_matches(*self.products())
        return ids, projections / np.sqrt(self.samples.dimension)

    def gram(self) -> Array:
        """Return the samples' Gram matrix."""
        shape = (len(self.samples),) * 2
        return self._task.cache.fetch_rows(
            "gram", self._key, shape, "float32", lambda: [self.samples.gram()]
        )[:]

    def radii(self) -> Array:
        """Return each sample's distance from the federation's mean."""

        def compute() -> Iterator[Array]:
            return (row_norms(self._task.federation.scaled(block)) for block in in_blocks(self._split.x))

        column = self._task.cache.fetch_rows("radii", self._key, (len(self._split), 1), "float64", compute)
        return column[:].ravel()
