"""Features to hypervectors: a shared random projection, then the sign (steps 2 and 3)."""

from functools import lru_cache

import numpy as np

from common.agreement import Agreement, Layout
from common.arrays import FLOAT32_EXACT, Array, Arrays, digest
from common.models import signal_features
from common.models.hypervectors import random_bytes
from common.models.xp import like, namespace, wide
from feduhd_app.options import FedUhdOptions

PROJECTION_LIMIT = 32


@lru_cache(maxsize=1)
def make_projection(seed: int, feature_count: int, dimension: int) -> Array:
    """Return a (features, dimension) matrix of small integers, close to Gaussian.

    It comes from the raw bit stream, which NumPy keeps stable where its distributions may change.
    """
    draws = random_bytes(seed, "projection", 4 * feature_count * dimension).reshape(4, -1)
    centred = draws.sum(axis=0, dtype=np.int16) - 510
    return np.asarray(np.rint(centred / np.float32(16)), dtype=np.int8).reshape(feature_count, dimension)


def projection_digest(projection: Array) -> Array:
    """Return a fingerprint as an array, so that it can travel with the clusters."""
    return np.frombuffer(bytes.fromhex(digest(projection))[:8], dtype=np.int8)


def direction_count(options: FedUhdOptions, layout: Layout) -> int:
    """Return how many directions are encoded in place of the features; 0 if the features themselves are."""
    return min(options.directions, layout.scaled_count) if layout.extractor == signal_features.NAME else 0


def run_projection(seed: int, options: FedUhdOptions, federation: Agreement) -> Array:
    """Return a run's projection: a row for each feature or direction, and one for any anchor."""
    rows = (direction_count(options, federation.layout) or federation.layout.scaled_count) + bool(
        options.anchor
    )
    own = options.projection_seed
    return make_projection(seed if own is None else own, rows, options.dimension)


class Encoder:
    """Encodes feature vectors, identically on every processor and for any batch size.

    Signs show only a sample's direction from the mean, so a gentle and a violent form of one
    movement look alike. The `anchor`, a constant extra feature, turns that distance into an angle.
    """

    def __init__(
        self,
        projection: Array,
        federation: Agreement,
        anchor: float | None = 0.0,
        sent: Arrays | None = None,
    ) -> None:
        self._projection = projection.astype(np.float32)
        self._federation, self._anchor = federation, anchor
        self._directions = (sent["directions"] * sent["gain"]).T if sent and "directions" in sent else None

    def points(self, features: Array) -> Array:
        """Return what is projected of (n, features) rows. Hypervectors keep the angles between these."""
        xp, rows = namespace(features), self._federation.scaled(features)
        if self._directions is not None:
            rows = rows @ like(rows, self._directions)
        if self._anchor:
            rows = xp.concat([rows, rows[:, :1] * 0 + self._anchor], axis=1)
        return rows

    def bits(self, features: Array) -> Array:
        """Return the (n, dimension) signs of (n, features) rows, as booleans."""
        xp, rows = namespace(features), self.points(features)
        # The sign ignores a row's scale. As small enough integers, the product has no rounding.
        totals = xp.sum(xp.abs(rows), axis=1, keepdims=True)
        stretched = rows * (FLOAT32_EXACT / PROJECTION_LIMIT / (totals + wide(totals <= 0)))
        whole = xp.astype(xp.astype(stretched, xp.int32), xp.float32)
        signs: Array = whole @ like(whole, self._projection) >= 0
        return signs

    def encode(self, features: Array) -> Array:
        """Return the packed sign bits, of shape (n, ceil(dimension / 8))."""
        return np.packbits(self.bits(features), axis=1)
