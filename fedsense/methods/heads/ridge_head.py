"""The steps that solve and score a ridge head, with or without a network beside its features."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from common.arrays import Array, Arrays, digest
from common.device_data import MODEL_BLOCK, Split, count_classes, in_blocks, labelled_blocks
from common.errors import FedsenseError
from common.method import Method
from common.min_count import LEAST_WINDOWS, withhold_small
from common.models.heads import HEADS
from common.models.linear import NEVER, class_sums
from common.scoring import LogitScore
from common.specs import ArraySpec, CountSpec, Spec
from common.steps import State, Step, Task, Total, Upload
from fedsense.methods.heads import fixed_features, ridge
from fedsense.methods.heads.earlier import EARLIER, LABELLED, with_kept_classes
from fedsense.methods.heads.ridge import HEAD

MAX_VECTOR_FEATURES = 4096
MOST_MOMENT = 256  # of a product of two features, as a device's mean, in a secure sum
RARE = f"{HEAD}rare"
# The second is of the devices that have labels too, and the third of the time marked "none of these".
UNLABELLED_COUNTS = ("unlabelled", "beside-labels", "other")


def solved_head(sums: Arrays, sizes: Array) -> Arrays:
    """Solve the head.

    The weights of an output with very few windows would give those away, so it gets none.
    """
    head, is_rare = ridge.solved(sums), (sizes > 0) & (sizes < LEAST_WINDOWS)
    for prefix, marks in ((HEAD, is_rare[:-1]), (ridge.REST, is_rare[-1:])):
        head[f"{prefix}weights"][marks], head[f"{prefix}biases"][marks] = 0, NEVER
    return head | {RARE: is_rare[:-1].astype(np.int8)}


class FixedFeatures:
    """What the head sees of a device's samples. A subclass may add to it, from arrays that are sent."""

    def __init__(self, method: Method) -> None:
        self.classes, self._triads = method.output_count, method.triads
        self.size = self._fixed_size = fixed_features.feature_count(method.layout, method.triads)
        self.sent: Spec = {}
        if self.size > MAX_VECTOR_FEATURES:
            raise FedsenseError(
                f"A head on fixed features takes at most {MAX_VECTOR_FEATURES:,}, and the samples have "
                f"{self.size:,}. Use a network, with fixed-features=false."
            )

    def blocks(self, arrays: Arrays, task: Task, split: Split) -> Iterator[Array]:
        """Yield the features of the training or the held-out samples, in order."""
        federation, triads = task.federation, self._triads
        key = digest(task.data.cache_key, split is task.data.train, federation.mean, federation.scale, triads)

        def compute() -> Iterator[Array]:
            blocks = in_blocks(split.x, most=MODEL_BLOCK)
            return (fixed_features.fixed_features(block, federation, triads) for block in blocks)

        shape = (len(split), self._fixed_size)
        return in_blocks(task.cache.fetch_rows(fixed_features.NAME, key, shape, "float32", compute))


class RidgeScore(LogitScore):
    def __init__(self, features: FixedFeatures) -> None:
        head = {
            f"{HEAD}weights": ArraySpec((features.classes, features.size)),
            f"{HEAD}biases": ArraySpec((features.classes,)),
        }
        super().__init__(features.sent | head, features.classes, features.classes)
        self.features = features

    def logits(self, arrays: Arrays, task: Task, split: Split) -> Array:
        return np.concatenate([HEADS["ridge"](arrays, b) for b in self.features.blocks(arrays, task, split)])


@dataclass
class HeadSums(Step):
    """Devices sum the features of their labelled samples, and the server solves the head."""

    sends = (
        "For each activity, the number of windows and totals of their measured features, and how those "
        "features vary together"
    )
    features: FixedFeatures
    title = "Solving the head"

    @property
    def rows(self) -> int:
        return self.features.classes

    def down(self) -> Spec:
        return self.features.sent

    def up(self, count: int) -> Spec:
        classes, size = self.rows, self.features.size
        return {
            "counts": CountSpec((classes,), high=count),
            "sums": ArraySpec((classes, size), low=-1e15, high=1e15),
            "moments": ArraySpec(
                (size * (size + 1) // 2,), low=-1e24, high=1e24, step=2**-24, most=MOST_MOMENT
            ),
            **dict.fromkeys(UNLABELLED_COUNTS, CountSpec((1,), high=count)),
        }

    def labels(self, arrays: Arrays, task: Task) -> Array:
        """Return the label under which each training sample is summed, if any."""
        return task.data.train.uncounted_labels

    def local(self, arrays: Arrays, task: Task) -> Upload:
        train, features, least = task.data.train, self.features, task.settings.min_count
        labels = self.labels(arrays, task)
        is_shared = np.append(withhold_small(count_classes(labels, self.rows), least) > 0, False)
        pairs = labelled_blocks(features.blocks(arrays, task, train) if is_shared.any() else (), labels)
        shared = ((x[is_shared[y]], y[is_shared[y]]) for x, y in pairs)
        sums = class_sums(shared, self.rows, features.size, with_moments=True)
        unlabelled = withhold_small(np.array([(train.y < 0).sum()]), least)
        other = withhold_small(np.array([train.is_other.sum()]), max(least, LEAST_WINDOWS))
        counts = dict(
            zip(UNLABELLED_COUNTS, (unlabelled, unlabelled * task.data.is_beside_labels, other), strict=True)
        )
        return Upload(sums | counts, len(train))

    def update(self, state: State, total: Total) -> State:
        sums = with_kept_classes(total.arrays, state)
        if f"{EARLIER}counts" in state:
            sums = ridge.added(sums, {name: state[EARLIER + name] for name in ridge.SUMS})
        if not sums["counts"].any():
            raise FedsenseError("No labelled sample reached the head. Hold out less, or lower min-count.")
        state = state | {LABELLED + name: sums[name] for name in ridge.SUMS}
        sums = ridge.sums_in(state, LABELLED)
        if (sums["counts"] >= LEAST_WINDOWS).sum() < min(2, np.count_nonzero(sums["counts"])):
            raise FedsenseError(f"Fewer than two classes have {LEAST_WINDOWS} labelled samples. Label more.")
        return (
            state
            | solved_head(sums, sums["counts"])
            | {name: total.arrays[name] for name in UNLABELLED_COUNTS}
        )
