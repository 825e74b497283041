"""The scaling under differential privacy, where nothing is known of the units to begin with.

A histogram finds each sensor's order of magnitude. That bounds a sample's part of the means, and then of the
spreads. Coordinates in one `pool` share a spread, since each by itself would drown in noise.
"""

from collections.abc import Iterator

import numpy as np

from common.agreement import Layout
from common.arrays import Array, Arrays, at_most
from common.device_data import in_blocks
from common.models import signal_features
from common.models.triads import loose_channels
from common.settings import Settings
from common.specs import ArraySpec, Spec
from common.steps import State, Step, Task, Total, Upload
from fedsense.data.features import windows_of
from fedsense.methods.scaling import federation_scaling

SIZES = 4.0 ** np.arange(-12, 26)  # the bins' middles
REACH, LEAST_SHARE = 4, 0.03  # a bin counts if it is within this of the fullest, and holds this much
CLIP = 1.5  # times the expected length


class SensorPools:
    """The sensors, which are the triads and each other channel; or all coordinates as one."""

    def __init__(self, layout: Layout, settings: Settings, triads: Array) -> None:
        self.layout, self.settings = layout, settings
        self.sensor_of = np.zeros(
            layout.shape[0] if layout.kind == "windows" else layout.scaled_count, np.int64
        )
        if layout.kind == "windows":
            loose = ([channel] for channel in loose_channels(triads, layout.shape[0]))
            for sensor, channels in enumerate([*triads[:, :3].tolist(), *loose]):
                self.sensor_of[channels] = sensor
        self.sensors = int(self.sensor_of.max()) + 1
        self.pool_of = self.expected(np.ones(self.sensors))[1]
        self.pools = int(self.pool_of.max()) + 1

    def expected(self, units: Array) -> tuple[Array, Array]:
        """Return each coordinate's likely size, given the sensors', and its pool."""
        if self.layout.extractor == signal_features.NAME:
            return signal_features.likely_sizes(units[self.sensor_of], self.sensor_of, self.layout.shape[1])
        return units[self.sensor_of], self.sensor_of

    def rows(self, task: Task, units: Array) -> Iterator[tuple[Array, Array]]:
        """Yield each sample's coordinates over their likely sizes: their means and variances within it."""
        sizes = self.expected(units)[0]
        for block in in_blocks(task.data.train.x):
            values, within = block.astype(np.float64), _within(block)
            yield values.mean(axis=within) / sizes, values.var(axis=within) / sizes**2


def _within(block: Array) -> tuple[int, ...]:
    return {2: (), 3: (2,), 4: (1, 2)}[block.ndim]


def _pooled(values: Array, pool_of: Array) -> Array:
    members = pool_of[:, None] == np.arange(pool_of.max() + 1)
    return np.asarray(values @ (members / members.sum(axis=0)))


class _Scaling(Step):
    sends = "The average size and spread of each sensor's readings"
    bounds_each_window = True

    def __init__(self, pooling: SensorPools) -> None:
        self.pooling = pooling


class Magnitudes(_Scaling):
    def up(self, count: int) -> Spec:
        sensors = self.pooling.sensors
        return {"sizes": ArraySpec((sensors, len(SIZES)), low=-count, high=count, norm=sensors**0.5)}

    def local(self, arrays: Arrays, task: Task) -> Upload:
        counts = np.zeros((self.pooling.sensors, len(SIZES)))
        for block in in_blocks(windows_of(task.data.train)):
            squares = _pooled(
                np.square(block, dtype=np.float64).mean(axis=_within(block)), self.pooling.sensor_of
            )
            np.add.at(counts, (np.arange(len(counts)), np.searchsorted(2 * SIZES[:-1], np.sqrt(squares))), 1)
        return Upload({"sizes": counts}, len(task.data.train))

    def update(self, state: State, total: Total) -> State:
        noise, units = total.noise["sizes"], []
        for counts in total.arrays["sizes"]:
            fullest = int(np.convolve(counts, [0.5, 1, 0.5], "same").argmax())
            is_near = np.abs(np.arange(len(SIZES)) - fullest) <= REACH
            weights = counts * is_near * (counts > max(3 * noise, LEAST_SHARE * total.count))
            units.append(np.sqrt(weights @ SIZES**2 / weights.sum()) if weights.any() else np.nan)
        if np.isnan(units).any():
            total.remarks.append(
                "Warning: there is too little data for this dp-epsilon even to tell a sensor's unit, so it "
                "is taken to be about 1. Expect a poor model."
            )
        return state | {"units": np.nan_to_num(units, nan=1)}


class Means(_Scaling):
    def down(self) -> Spec:
        return {"units": ArraySpec((self.pooling.sensors,), "float64", SIZES[0] / 2, SIZES[-1] * 2)}

    def up(self, count: int) -> Spec:
        size = len(self.pooling.pool_of)
        return {"sums": ArraySpec((size,), "float64", -1e12, 1e12, norm=size**0.5)}

    def local(self, arrays: Arrays, task: Task) -> Upload:
        norm = self.up(1)["sums"].norm
        sums = sum(at_most(means, norm).sum(axis=0) for means, _ in self.pooling.rows(task, arrays["units"]))
        return Upload({"sums": np.asarray(sums)}, len(task.data.train))

    def update(self, state: State, total: Total) -> State:
        means, noise = total.arrays["sums"] / total.count, total.noise["sums"] / total.count
        # James and Stein's shrinkage, for when the noise is as large as the means.
        return state | {"centre": means * max(1 - noise**2 / max(np.square(means).mean(), 1e-30), 0)}


class Spreads(Means):
    def down(self) -> Spec:
        return super().down() | {"centre": ArraySpec(self.pooling.pool_of.shape, "float64")}

    def up(self, count: int) -> Spec:
        return {
            "squares": ArraySpec(
                (self.pooling.pools,), "float64", -1e12, 1e12, norm=CLIP * self.pooling.pools**0.5
            )
        }

    def local(self, arrays: Arrays, task: Task) -> Upload:
        norm, rows = self.up(1)["squares"].norm, self.pooling.rows(task, arrays["units"])
        squares = (
            _pooled(np.square(means - arrays["centre"]) + own, self.pooling.pool_of) for means, own in rows
        )
        sums = sum(at_most(block, norm).sum(axis=0) for block in squares)
        return Upload({"squares": np.asarray(sums)}, len(task.data.train))

    def update(self, state: State, total: Total) -> State:
        pooling = self.pooling
        sizes, least = pooling.expected(state["units"])[0], min(2 * total.noise["squares"] / total.count, 1)
        variances = (total.arrays["squares"] / total.count).clip(least, CLIP * pooling.pools**0.5)[
            pooling.pool_of
        ]
        mean = sizes * state["centre"]
        mean, scale = federation_scaling(
            mean, mean**2 + sizes**2 * variances, pooling.layout, pooling.settings
        )
        return state | {"mean": mean, "scale": scale}


def noisy_scaling(layout: Layout, settings: Settings, triads: Array) -> list[Step]:
    """Return the steps that leave `mean` and `scale` in the state."""
    pooling = SensorPools(layout, settings, triads)
    return [Magnitudes(pooling), Means(pooling), Spreads(pooling)]
