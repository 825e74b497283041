"""The steps that solve, improve and score a ridge head, with or without a network beside its features."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from common.arrays import Array, Arrays, digest
from common.device_data import MODEL_BLOCK, UNLABELLED, Split, count_classes, in_blocks, labelled_blocks
from common.errors import FedsenseError
from common.method import Method
from common.min_count import LEAST_WINDOWS, withhold_small
from common.models.heads import HEADS
from common.models.linear import NEVER, class_sums
from common.scoring import LogitScore
from common.specs import ArraySpec, CountSpec, Spec
from common.steps import State, Step, Task, Total, Upload
from fedsense.methods.heads import fixed_features, ridge
from fedsense.methods.heads.ridge import HEAD

MAX_VECTOR_FEATURES = 4096
MOST_MOMENT = 256  # of a product of two features, as a device's mean, in a secure sum
# Before the names of sums in a state: those of the model that the run began with, and all that had labels.
EARLIER, LABELLED = "earlier-", "labelled-"
RARE = f"{HEAD}rare"
# With more labelled windows a class, devices' own labels add little, and may take idle time for an activity.
SCARCE_BELOW = 200
LABELLED_WEIGHT = 0.25  # of the self-labelled windows', at least
TEACHER_STRENGTH = 1.0  # a smoother head labels other wearers better


def _solved(sums: Arrays, labelled: Array) -> Arrays:
    """Solve the head. The weights of a class with very few windows would give those away, so it gets none."""
    head, is_rare = ridge.solved(sums), (labelled > 0) & (labelled < LEAST_WINDOWS)
    head[f"{HEAD}weights"][is_rare], head[f"{HEAD}biases"][is_rare] = 0, NEVER
    return head | {RARE: is_rare.astype(np.int8)}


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
        self._features = features

    def logits(self, arrays: Arrays, task: Task, split: Split) -> Array:
        return np.concatenate([HEADS["ridge"](arrays, b) for b in self._features.blocks(arrays, task, split)])


@dataclass
class HeadSums(Step):
    """Devices sum the features of their labelled samples, and the server solves the head."""

    sends = (
        "For each activity, the number of windows and totals of their measured features, and how those "
        "features vary together"
    )
    features: FixedFeatures
    title = "Solving the head"

    def down(self) -> Spec:
        return self.features.sent

    def up(self, count: int) -> Spec:
        classes, size = self.features.classes, self.features.size
        return {
            "counts": CountSpec((classes,), high=count),
            "sums": ArraySpec((classes, size), low=-1e15, high=1e15),
            "moments": ArraySpec(
                (size * (size + 1) // 2,), low=-1e24, high=1e24, step=2**-24, most=MOST_MOMENT
            ),
            "unlabelled": CountSpec((1,), high=count),
        }

    def is_a_contribution(self, upload: Upload) -> bool:
        return bool(upload.arrays["counts"].any())

    def labels(self, arrays: Arrays, task: Task) -> Array:
        """Return the label under which each training sample is summed, if any."""
        return task.data.train.y

    def local(self, arrays: Arrays, task: Task) -> Upload:
        train, features, least = task.data.train, self.features, task.settings.min_count
        labels = self.labels(arrays, task)
        is_shared = np.append(withhold_small(count_classes(labels, features.classes), least) > 0, False)
        pairs = labelled_blocks(features.blocks(arrays, task, train), labels)
        shared = ((x[is_shared[y]], y[is_shared[y]]) for x, y in pairs)
        sums = class_sums(shared, features.classes, features.size, with_moments=True)
        unlabelled = withhold_small(np.array([(train.y < 0).sum()]), least)
        return Upload(sums | {"unlabelled": unlabelled}, len(train))

    def update(self, state: State, total: Total) -> State:
        sums = total.arrays
        if f"{EARLIER}counts" in state:
            sums = ridge.added(sums, ridge.sums_in(state, EARLIER))
        if not sums["counts"].any():
            raise FedsenseError("No labelled sample reached the head. Hold out less, or lower min-count.")
        labelled = {LABELLED + name: sums[name] for name in ridge.SUMS}
        if (sums["counts"] >= LEAST_WINDOWS).sum() < min(2, np.count_nonzero(sums["counts"])):
            raise FedsenseError(f"Fewer than two classes have {LEAST_WINDOWS} labelled samples. Label more.")
        return state | labelled | _solved(sums, sums["counts"]) | {"unlabelled": total.arrays["unlabelled"]}


class SelfLabelling(HeadSums):
    """Devices label their other samples with the head so far, and it is solved again with those."""

    sends = "The same totals for its unlabelled time, under the activities that the model guessed"
    is_optional = True
    title = "Self-labelling"

    def is_needed(self, state: State) -> bool:
        counts = state[f"{LABELLED}counts"]
        return bool(counts.sum() < min(state["unlabelled"][0], SCARCE_BELOW * np.count_nonzero(counts)))

    def down(self) -> Spec:
        return RidgeScore(self.features).down() | {
            "shares": ArraySpec((self.features.classes,), low=0, high=1)
        }

    def broadcast(self, state: State) -> Arrays:
        counts = state[f"{LABELLED}counts"]
        teacher = ridge.Ridge.of(ridge.sums_in(state), TEACHER_STRENGTH).head()
        return super().broadcast(state | teacher | {"shares": counts / counts.sum()})

    def labels(self, arrays: Arrays, task: Task) -> Array:
        train = task.data.train
        labels = np.full(len(train), UNLABELLED)
        if (is_open := train.y < 0).any():
            logits = RidgeScore(self.features).logits(arrays, task, train)[is_open]
            labels[is_open] = ridge.own_labels(logits, arrays["shares"])
        return labels

    def update(self, state: State, total: Total) -> State:
        labelled = ridge.sums_in(state, LABELLED)
        weight = max(LABELLED_WEIGHT * total.arrays["counts"].sum() / labelled["counts"].sum(), 1)
        return state | _solved(ridge.added(total.arrays, labelled, weight), labelled["counts"])


def head_steps(features: FixedFeatures, passes: int) -> list[Step]:
    """Return the steps that leave the head in a state."""
    return [HeadSums(features), *(SelfLabelling(features) for _ in range(passes))]
