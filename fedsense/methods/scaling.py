"""One mean and scale for the whole federation, from sums. No device is ever scaled by itself."""

import numpy as np

from common.agreement import Agreement, Layout
from common.arrays import Array, Arrays
from common.device_data import Samples, in_blocks
from common.errors import FedsenseError
from common.models import signal_features
from common.settings import Settings
from common.specs import ArraySpec, Spec
from common.steps import State, Step, Task, Total, Upload
from common.store.cache import Entry

# A spread this small beside the mean is rounding, and dividing by it would amplify noise.
CONSTANT_BELOW = 1e-12
# Raw values may be in any unit, and these arrays are small, so their fixed point is very fine.
FINE_STEP = 2.0**-160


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


def channel_mean_squares(federation: Agreement, settings: Settings) -> Array | None:
    """Return each channel's mean square in the training windows, if the scaling shows it."""
    if settings.scaling in ("none", "centre"):
        return None
    layout, mean = federation.layout, federation.mean.astype(np.float64)
    # 1 is the scale of what never varied.
    variance = np.where(federation.scale == 1, 0, np.square(federation.scale, dtype=np.float64))
    if layout.extractor is None:
        return np.asarray(mean**2 + variance)
    is_balanced = settings.scaling != "standardise"
    return signal_features.channel_mean_squares(mean, variance, layout.shape[0], is_balanced=is_balanced)


class Scaling(Step):
    """The step before round 1. It leaves `mean` and `scale` in the state."""

    sends = "The average size and spread of each sensor's readings"

    def __init__(self, layout: Layout, settings: Settings) -> None:
        self._layout, self._settings = layout, settings

    def up(self, count: int) -> Spec:
        shape = (self._layout.scaled_count,)
        return {
            "sums": ArraySpec(shape, "float64", -1e40, 1e40, FINE_STEP),
            "squares": ArraySpec(shape, "float64", 0, 1e70, FINE_STEP),
        }

    def local(self, arrays: Arrays, task: Task) -> Upload:
        data = task.data

        def compute() -> Entry:
            return dict(zip(("sums", "squares"), scaling_sums(data.train.x, data.layout), strict=True)), {}

        return Upload(
            task.cache.fetch("scaling", (data.cache_key, data.layout.model_dump()), compute)[0],
            len(data.train),
        )

    def update(self, state: State, total: Total) -> State:
        mean, mean_square = (total.arrays[name] / total.count for name in ("sums", "squares"))
        mean, scale = federation_scaling(mean, mean_square, self._layout, self._settings)
        return state | {"mean": mean, "scale": scale}
