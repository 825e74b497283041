"""How the sensor lay in training: a Gaussian for each class, over nine simple traits of the acceleration.

With it, a recording that was worn another way round can be told. Unlabelled time is grouped by its vigour.
"""

from dataclasses import replace

import numpy as np

from common.arrays import Array, Arrays
from common.device_data import in_blocks, labelled_blocks
from common.method import Method
from common.min_count import withhold_small
from common.models.triads import NO_GRAVITY
from common.specs import ArraySpec, CountSpec, Spec
from common.steps import State, Step, Task, Total, Upload, Wrapper
from fedsense.data.features import windows_of

POSTURE = "posture-"  # before the names of its arrays
TRAITS = 9  # each axis's mean, the logarithm of its spread, and its correlation with the next
VIGOURS = np.log([0.03, 0.1, 0.3])  # in g, between the groups of unlabelled windows
LEAST_WINDOWS, MOST_WINDOWS = 20, 4000  # of a group; and of one participant


def traits_of(axes: Array) -> Array:
    """Take (windows, 3, steps) accelerations, in any unit."""
    axes = axes.astype(np.float64)
    axes = axes / (np.sqrt(np.square(axes).mean(axis=2).sum(axis=1))[:, None, None] + 1e-12)
    means = axes.mean(axis=2)
    motion = axes - means[:, :, None]
    spreads = np.sqrt(np.square(motion).mean(axis=2)) + 0.01
    echoes = (motion * np.roll(motion, -1, axis=1)).mean(axis=2) / (spreads * np.roll(spreads, -1, axis=1))
    return np.hstack([means, np.log(spreads), echoes])


def gravity_axes(triads: Array) -> Array:
    """Return the channels of the first accelerometer that feels gravity."""
    return np.asarray(triads[triads[0, 3], :3])


def has_postures(method: Method) -> bool:
    feels_gravity = len(method.triads) > 0 and method.triads[0, 3] != NO_GRAVITY
    return bool(feels_gravity) and method.layout.kind == "windows" and method.settings.orientation == "fixed"


class WithPostures(Wrapper):
    """Adds the Gaussians' sums to a step, so that they cost no exchange of their own."""

    def __init__(self, inner: Step, method: Method) -> None:
        super().__init__(inner)
        self.sends = f"{inner.sends}; and how its sensor usually lay"
        self.is_optional = inner.is_optional
        self._axes = gravity_axes(method.triads)
        self._classes = len(method.layout.classes)
        self._groups = self._classes + len(VIGOURS) + 1

    def up(self, count: int) -> Spec:
        limit = 25.0 * count
        return self.inner.up(count) | {
            f"{POSTURE}counts": CountSpec((self._groups,), high=count),
            f"{POSTURE}sums": ArraySpec((self._groups, TRAITS), "float64", -limit, limit, 2**-10, most=5),
            f"{POSTURE}moments": ArraySpec(
                (self._groups, TRAITS**2), "float64", -limit, limit, 2**-10, most=25
            ),
        }

    def local(self, arrays: Arrays, task: Task) -> Upload:
        upload = self.inner.local(arrays, task)
        train = task.data.train
        chosen = np.arange(0, len(train), -(-len(train) // MOST_WINDOWS) or 1)[: upload.count]
        counts = np.zeros(self._groups, np.int64)
        sums = np.zeros((self._groups, TRAITS))
        moments = np.zeros((self._groups, TRAITS**2))
        for windows, labels in labelled_blocks(in_blocks(windows_of(train), chosen), train.y[chosen]):
            traits = traits_of(windows[:, self._axes])
            unlabelled = self._classes + np.searchsorted(VIGOURS, traits[:, 3:6].mean(axis=1))
            members = np.where(labels >= 0, labels, unlabelled) == np.c_[: self._groups]
            counts += members.sum(axis=1)
            sums += members @ traits
            moments += members @ (traits[:, :, None] * traits[:, None]).reshape(len(traits), -1)
        counts = withhold_small(counts, task.settings.min_count)
        own = {"counts": counts, "sums": sums * (np.c_[counts] > 0), "moments": moments * (np.c_[counts] > 0)}
        return replace(upload, arrays=upload.arrays | {POSTURE + name: array for name, array in own.items()})

    def update(self, state: State, total: Total) -> State:
        others = {name: array for name, array in total.arrays.items() if not name.startswith(POSTURE)}
        state = self.inner.update(state, replace(total, arrays=others))
        counts, sums, moments = (total.arrays[POSTURE + name] for name in ("counts", "sums", "moments"))
        is_used = counts >= LEAST_WINDOWS
        means = sums[is_used] / counts[is_used, None]
        squares = moments[is_used].reshape(-1, TRAITS, TRAITS) / counts[is_used, None, None]
        covariances = squares - means[:, :, None] * means[:, None]
        # Rounded, since they go into the model file.
        own = {"means": np.rint(64 * means) / 64, "covariances": np.rint(1024 * covariances) / 1024}
        return state | {POSTURE + name: array.astype(np.float32) for name, array in own.items() if len(array)}
