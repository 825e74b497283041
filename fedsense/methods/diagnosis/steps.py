"""Two exchanges: devices sum a few traits of their windows, then each holds its own against all the others'.

A device takes its own part out of the sums, so the classifier that judges its labels has not learnt them.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from common.arrays import Array, Arrays
from common.device_data import count_classes
from common.method import Method
from common.min_count import withhold_small
from common.models.clusters import member_sums
from common.models.linear import class_sums
from common.models.triads import NO_GRAVITY, loose_channels
from common.sensors import sensors
from common.specs import ArraySpec, CountSpec, Spec
from common.steps import State, Step, Task, Total, Upload
from fedsense.data.features import windows_of
from fedsense.methods.diagnosis.labels import LEAST_WINDOWS, judge_labels
from fedsense.methods.diagnosis.traits import MOST_CHANNELS, Traits
from fedsense.methods.scaling import channel_mean_squares

MOST_WINDOWS, MOST_VALUES = 600, 2**21
VIGOUR_EDGES = 2.0 ** np.arange(-6, 0)  # of an accelerometer's motion over its size


class Inspection:
    """What both ends know of the channels."""

    def __init__(self, method: Method) -> None:
        layout, triads = method.layout, method.triads[: MOST_CHANNELS // 3]
        loose = loose_channels(method.triads, layout.shape[0])[: MOST_CHANNELS - 3 * len(triads)]
        self.channels, self.classes, self.triads = layout.channels, len(layout.classes), len(triads)
        self.order = [*triads[:, :3].ravel().tolist(), *loose]
        self.sensors = [*triads[:, :3].tolist(), *([channel] for channel in loose)]
        has_gravity = len(triads) and triads[0, 3] != NO_GRAVITY
        self.accelerometer = method.triads[triads[0, 3], :3] if has_gravity else None
        self.levels = len(VIGOUR_EDGES) + 1 if has_gravity else self.classes
        squares = channel_mean_squares(method.federation, method.settings)
        sizes = [0 if squares is None else np.sqrt(squares[sensor].mean()) for sensor in self.sensors]
        self.units = np.repeat([size or 1 for size in sizes], [len(sensor) for sensor in self.sensors])
        self.size = Traits.of(np.zeros((1, len(self.order), 8)), self.triads).rows().shape[1]

    def sensor_name(self, sensor: int) -> str:
        names = [self.channels[channel] for channel in self.sensors[sensor]]
        groups = sensors(names)
        return next(iter(groups)) if len(groups) == 1 and len(names) > 1 else ", ".join(names)

    def sums_spec(self, count: float) -> Spec:
        def sums(*shape: int) -> ArraySpec:
            return ArraySpec(shape, "float64", -1e30, 1e30)

        return {
            "counts": CountSpec((self.classes,), high=count),
            "holders": ArraySpec((self.classes,), "int", 0, count),
            "sums": sums(self.classes, self.size),
            "moments": sums(self.size * (self.size + 1) // 2),
            "level-counts": CountSpec((self.levels,), high=count),
            "level-sizes": sums(self.levels, 2 * len(self.sensors)),
        }


class Sample:
    """An even sample of a device's windows, the held-out ones included."""

    def __init__(self, inspection: Inspection, task: Task) -> None:
        data, self._inspection, self._least = task.data, inspection, task.settings.min_count
        sides = [side for side in (data.train, data.test) if len(side) >= self._least]
        self.count = sum(map(len, sides))
        most = max(min(MOST_WINDOWS, MOST_VALUES // int(np.prod(data.layout.shape))), 1)
        every = -(-self.count // most)
        self.windows = np.concatenate([windows_of(side)[::every] for side in sides]).astype(np.float64)
        labels = np.concatenate([side.y[::every] for side in sides])
        is_shared = np.append(
            withhold_small(count_classes(labels, inspection.classes), self._least) > 0, False
        )
        self.labels = np.where(is_shared[labels], labels, -1)

    @cached_property
    def _powers(self) -> tuple[Array, Array]:
        return np.square(self.windows).mean(axis=2), self.windows.var(axis=2)

    @cached_property
    def sizes(self) -> Array:
        """The logarithm of each sensor's size in each window, and then of its motion."""
        powers = [
            power[:, sensor].sum(axis=1) for power in self._powers for sensor in self._inspection.sensors
        ]
        return np.asarray(np.log(np.stack(powers, axis=1) + 1e-12) / 2)

    @cached_property
    def levels(self) -> Array:
        """What sizes are compared within: a level of vigour, which no unit changes, or else a class."""
        if (axes := self._inspection.accelerometer) is None:
            return self.labels
        size, motion = (power[:, axes].sum(axis=1) for power in self._powers)
        return np.asarray(np.searchsorted(VIGOUR_EDGES, np.sqrt(motion / (size + 1e-30))))

    @cached_property
    def traits(self) -> Traits:
        """Those of the labelled windows."""
        inspection = self._inspection
        return Traits.of(
            self.windows[self.labels >= 0][:, inspection.order] / inspection.units[:, None], inspection.triads
        )

    def sums(self) -> Arrays:
        inspection = self._inspection
        labelled = [(self.traits.rows(), self.labels[self.labels >= 0])]
        sizes, counts = member_sums(self.sizes, self.levels, inspection.levels)
        counts = withhold_small(counts, self._least)
        by_level = {"level-counts": counts, "level-sizes": sizes * (counts > 0)[:, None]}
        by_class = class_sums(labelled, inspection.classes, inspection.size, with_moments=True)
        return by_class | by_level | {"holders": (by_class["counts"] >= LEAST_WINDOWS).astype(np.int64)}


@dataclass
class Survey(Step):
    """Leaves the sums of all devices' traits in the state."""

    sends = "For each activity, totals of a few traits of the movement, such as its level and vigour"
    is_optional = True
    inspection: Inspection

    def up(self, count: int) -> Spec:
        return self.inspection.sums_spec(count)

    def local(self, arrays: Arrays, task: Task) -> Upload:
        sample = Sample(self.inspection, task)
        return Upload(sample.sums(), sample.count)

    def update(self, state: State, total: Total) -> State:
        return state | total.arrays


def measures_of(inspection: Inspection, sums: Arrays, task: Task) -> Upload:
    """Return how a participant's windows differ from the others', given everybody's sums."""
    sample = Sample(inspection, task)
    others = {name: sums[name] - own for name, own in sample.sums().items()}
    is_shared = np.append(others["level-counts"] >= LEAST_WINDOWS, False)[sample.levels]
    # From everybody's sums, so that each measures against the same sizes.
    usual = sums["level-sizes"] / np.maximum(sums["level-counts"], 1)[:, None]
    gaps = sample.sizes[is_shared] - usual[sample.levels[is_shared]]
    of_labels = judge_labels(sample.traits, sample.labels[sample.labels >= 0], others, inspection.triads)
    found = {
        "flat": (np.ptp(sample.windows, axis=2) == 0).mean(axis=0),
        "sizes": np.median(gaps, axis=0) if len(gaps) >= LEAST_WINDOWS else np.zeros(gaps.shape[1]),
        "of-labels": np.array(of_labels, np.float32),
    }
    return Upload(found, sample.count)
