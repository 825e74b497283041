"""Merging, splitting and reviving clusters on the server, from the sum of all devices' uploads alone.

A cluster is the sum of its members, so its length is the total cosine of those members with it,
up to a constant. Joining two sums loses |a| + |b| - |a + b| of that fit; a split gains as much.
"""

import numpy as np

from common.arrays import Array
from common.models.clusters import row_norms

NUDGED = 0.1  # the share of a vector's values that a split moves
MIN_PRICE = 0.001  # of the whole fit
LEAST_SCATTER = 0.01  # of a cluster's energy
LEAST_IN_SPAN = 0.55  # of a sound sum's energy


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


def loosest_first(sums: Array, sizes: Array) -> Array:
    """Order the clusters that can be split by how far their total cosine falls short of their size."""
    shortfalls = sizes * np.sqrt(sums.shape[1]) - row_norms(sums)
    order = np.argsort(-shortfalls, kind="stable")
    return np.asarray(order[(sizes[order] > 1) & (shortfalls[order] > 0)])


def split_in_two(cluster: Array, rng: np.random.Generator) -> Array:
    """Return two vectors a little to either side of a cluster, along a random direction.

    Members spread most along a few directions, and a cut by a random one tends to follow those.
    """
    wide = cluster.astype(np.int64)
    nudge = max(round(float(np.abs(wide).max()) / 3), 1) * rng.choice(
        [-1, 0, 1], len(wide), p=[NUDGED / 2, 1 - NUDGED, NUDGED / 2]
    )
    return np.asarray(np.stack([wide + nudge, wide - nudge]).clip(wide.min(), wide.max()))


def cleaned(sums: Array, projection: Array) -> Array:
    """Return sums of hypervectors as they are or, if damaged, only their part in the projection's span.

    Signs of a projection keep 2/pi of their energy in its span, and sums of like ones more. Noise lies in
    all D directions, and so lengthens a cluster of few devices until it wins no sample.
    """
    basis = np.linalg.qr(projection.T.astype(np.float64))[0]
    inside = sums @ basis
    is_damaged = row_norms(inside) ** 2 < LEAST_IN_SPAN * row_norms(sums) ** 2
    return np.rint(inside @ basis.T).astype(np.int64) if is_damaged.any() else sums


def restored(products: Array, sizes: Array, projection: Array) -> Array:
    """Estimate sums of hypervectors from their products with the projection's rows.

    Those give each mean's part z in the span. If the members lie round their mean direction as a Gaussian
    does, a share s = (pi / 2) mean(z^2) of their energy is along it, and the signs' mean is
    erf(z sqrt(pi / (4 (1 - s)))).
    """
    from scipy.special import erf

    inside = products @ np.linalg.pinv(projection.T) / sizes.clip(1)[:, None]
    scatter = (1 - np.pi / 2 * np.square(inside).mean(axis=1, keepdims=True)).clip(LEAST_SCATTER)
    means: Array = erf(inside * np.sqrt(np.pi / 4 / scatter))
    return np.asarray(np.rint(sizes[:, None] * means), np.int64)


def coarsen(vectors: Array, bits: int) -> tuple[Array, Array]:
    """Return small integers, and a step for each row, whose product is close to `vectors`.

    A row that fits in `bits` already has step 1 and is exact. With 0 bits, every row is.
    """
    if not bits:
        return vectors, np.ones(len(vectors), dtype=np.int64)
    peaks = np.maximum(vectors.max(axis=1), -vectors.min(axis=1)).astype(np.int64)
    steps = np.maximum(-(-peaks // (2 ** (bits - 1) - 1)), 1)
    levels = vectors.astype(np.float32)
    levels /= steps[:, None].astype(np.float32)
    return np.rint(levels, out=levels).astype(np.int8), steps
