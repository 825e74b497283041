"""Choosing, without labels, the directions in which the features tell activities apart.

Windows that are close in time mostly show one activity, so their differences N are spread that does not
matter. So is the spread W between the devices' means, unless the devices differ by activity. The directions
are the leading generalised eigenvectors of the total covariance against N + w W. All of these are sums.
"""

from dataclasses import dataclass

import numpy as np

from common.arrays import Array, Arrays
from common.device_data import in_blocks
from common.specs import ArraySpec, Spec
from common.steps import State, Step, Task, Total, Upload

WEARER_WEIGHT = 2.0
SHRINKAGE, SHRINKAGE_WITHOUT_WEARERS = 0.6, 2.0
MAIN_AXES = 4
ALIKE_BELOW, UNLIKE_FROM = 0.10, 0.15
IN_ORDER_BELOW, OUT_OF_ORDER_FROM = 0.15, 0.35
MATRICES = ("within", "between", "changes")
LEVELS = 31  # a direction travels as integers up to this
LENGTH = 1.5  # of a typical sample afterwards, which is about what it is before
# The matrices travel as one table of whole multiples of UNIT, in WIRE_BITS a value, clipped to MOST a sample.
TABLE, UNIT, WIRE_BITS, MOST = "spreads", 2**-16, 6, 128
MASKED_LEVELS = 8000  # with a tenth of that, the rounding shows in the directions, and costs a point


def wearer_weight(within: Array, between: Array) -> float:
    """Return w, which is 0 if the devices seem to differ by activity.

    The main spread within a device is that between its activities. If the devices' means differ along those
    same axes, their mixes of activities differ, and W holds what the clusters should find.
    """
    spreads, axes = (each[..., -MAIN_AXES:] for each in np.linalg.eigh(within))
    apart = (axes * (between @ axes)).sum(axis=0)
    share = (apart / (apart + spreads).clip(1e-12)).mean()
    return float(np.interp(share, [ALIKE_BELOW, UNLIKE_FROM], [WEARER_WEIGHT, 0]))


def trusted_changes(total: Array, changes: Array) -> Array:
    """Return N, evened out over all directions as far as neighbouring windows differ in their activities.

    They do if the windows were shuffled or thinned, or if activities are brief. N then holds much of the main
    spread, which it would otherwise remove.
    """
    spreads, axes = (each[..., -MAIN_AXES:] for each in np.linalg.eigh(total))
    share = (axes * (changes @ axes)).sum() / max(spreads.sum(), 1e-12)
    doubt = np.interp(share, [IN_ORDER_BELOW, OUT_OF_ORDER_FROM], [0, 1])
    return np.asarray((1 - doubt) * changes + doubt * np.eye(len(total)) * changes.diagonal().mean())


def leading_directions(within: Array, between: Array, changes: Array, count: int) -> Arrays:
    """Return `directions`, (count, features) integers, and the `gain` that gives samples their LENGTH."""
    weight = wearer_weight(within, between)
    total, size = within + between, len(within)
    nuisance = trusted_changes(total, changes) + weight * between
    shrinkage = np.interp(weight, [0, WEARER_WEIGHT], [SHRINKAGE_WITHOUT_WEARERS, SHRINKAGE])
    floor = (shrinkage * np.trace(nuisance) + 1e-3 * np.trace(total)) / size + 1e-12
    spreads, axes = np.linalg.eigh(nuisance)
    whitening = axes / np.sqrt(spreads.clip(0) + floor)
    leading = (whitening @ np.linalg.eigh(whitening.T @ total @ whitening)[1][:, -count:]).T
    directions = np.rint(leading * (LEVELS / np.abs(leading).max())).astype(np.int8)
    spread = max(float(np.trace(directions @ total @ directions.T)), 1e-12)
    return {"directions": directions, "gain": np.array([LENGTH / np.sqrt(spread)], np.float32)}


def _diagonals(size: int) -> tuple[Array, Array]:
    """Index all that a symmetric matrix holds, in rows that each have values of like size: its diagonals."""
    columns = np.arange(size)
    return (columns + np.arange(size // 2 + 1)[:, None]) % size, columns


@dataclass
class FindDirections(Step):
    """The step before the first round's training."""

    sends = "How its windows' features vary together, and from one moment to the next"
    count: int
    size: int
    most_variance: float = 0  # of a feature, if that is known

    def is_needed(self, state: State) -> bool:
        return not state["directions"].any()

    def up(self, count: int) -> Spec:
        shape, limit = (len(MATRICES) * (self.size // 2 + 1), self.size), count * MOST / UNIT
        most = self.most_variance / UNIT
        return {TABLE: ArraySpec(shape, "int", -limit, limit, most=most, levels=MASKED_LEVELS * bool(most))}

    def local(self, arrays: Arrays, task: Task) -> Upload:
        train, apart = task.data.train, -(-task.settings.window // task.settings.hop)
        total, changes = np.zeros((2, self.size, self.size))
        sums, pairs = np.zeros(self.size), 0
        for block in map(task.federation.scaled, in_blocks(train.x)):
            steps = block[apart:] - block[:-apart]
            total, sums = total + block.T @ block, sums + block.sum(axis=0)
            changes, pairs = changes + steps.T @ steps, pairs + len(steps)
        between = np.outer(sums, sums) / len(train)
        found = (total - between, between, changes * len(train) / max(2 * pairs, 1))
        table = np.concatenate([matrix[_diagonals(self.size)] for matrix in found])
        limit = MOST * len(train)
        return Upload({TABLE: np.rint(table.clip(-limit, limit) / UNIT).astype(np.int64)}, len(train))

    def update(self, state: State, total: Total) -> State:
        matrices, (rows, columns) = np.zeros((len(MATRICES), self.size, self.size)), _diagonals(self.size)
        parts = np.stack(np.split(total.arrays[TABLE] * (UNIT / total.count), len(MATRICES)))
        matrices[:, rows, columns] = parts
        matrices[:, columns, rows] = parts
        return state | leading_directions(**dict(zip(MATRICES, matrices, strict=True)), count=self.count)
