"""One mean and scale for the whole federation, from sums. No device is ever scaled by itself."""

import numpy as np

from common.arrays import Array
from common.data import signal_features
from common.data.device_data import Samples, in_blocks
from common.errors import FedsenseError
from common.federation import Layout
from common.settings import Settings

# A spread this small beside the mean is rounding, and dividing by it would amplify noise.
CONSTANT_BELOW = 1e-12


def scaling_sums(samples: Samples, layout: Layout) -> tuple[Array, Array]:
    """Return the sums over samples of each feature's, channel's or colour's mean and mean square."""
    within = {2: (), 3: (2,), 4: (1, 2)}[len(samples.shape)]
    sums, squares = np.zeros(layout.scaled_count), np.zeros(layout.scaled_count)
    for block in in_blocks(samples):
        values = block.astype(np.float64)
        sums += values.mean(axis=within).sum(axis=0)
        squares += np.square(values).mean(axis=within).sum(axis=0)
    return sums, squares


def federation_scaling(
    mean: Array, mean_square: Array, layout: Layout, settings: Settings
) -> tuple[Array, Array]:
    """Return what to subtract from samples, and what to divide them by."""
    has_blocks = layout.extractor == signal_features.NAME
    rule = settings.scaling or (
        "balanced" if has_blocks else "centre" if layout.shares_unit else "standardise"
    )
    variances = mean_square - mean**2
    variances = np.where(variances > CONSTANT_BELOW * mean_square, variances, 0)
    if rule == "balanced":
        if not has_blocks:
            raise FedsenseError("scaling=balanced applies only to the features that we compute from windows.")
        variances = signal_features.balanced_variances(variances, *layout.shape)
    elif rule != "standardise":
        variances = np.ones_like(mean)
    scale = np.sqrt(variances).astype(np.float32)
    return (mean * (rule != "none")).astype(np.float32), np.where(scale > 0, scale, np.float32(1))
