"""What a ridge head learns from time without labels: more of the taught activities, and the rest of the day.

The rest is found as in learning from positive and unlabelled data (Elkan and Noto, 2008). Each class is
fitted against all other time, and unlabelled time that no class claims is none of them. Nor is time that is
more like what was marked "none of these" than like any class.
"""

from dataclasses import replace

import numpy as np

from common.arrays import Array, Arrays
from common.bouts import LONGEST_SECONDS
from common.device_data import UNLABELLED, Split, labelled_blocks
from common.models.heads import HEADS
from common.models.linear import upper_half
from common.models.time_model import likeliest_path
from common.specs import ArraySpec, Spec
from common.steps import State, Step, Task, Total, Upload
from fedsense.methods.heads import ridge
from fedsense.methods.heads.earlier import LABELLED
from fedsense.methods.heads.ridge import HEAD
from fedsense.methods.heads.ridge_head import FixedFeatures, HeadSums, solved_head

# With more labelled windows a class, wearers who have no labels add little.
SCARCE_BELOW = 200
# Less unlabelled time beside the labels is only the pauses between them.
LEAST_SHARE, LEAST_UNLABELLED = 0.1, 50
LABELLED_WEIGHT = 0.25  # of the self-labelled windows', at least
# A smoother head labels other wearers better, and cannot tell labelled time from its like.
TEACHER_STRENGTH, CLAIM_STRENGTH = 1.0, 10.0
CLAIMED_FROM, CLAIM_SHARPNESS, MOST_EVIDENCE = 0.8, 8, 2
CLAIM, LEAD = "claim-", "lead-"  # the second is that of "none of these" over each class
# A new wearer's way of doing a taught activity leans towards "none of these" too, so that must lead clearly.
LEAST_LEAD = 3


def _is_scarce(state: State) -> bool:
    counts = state[f"{LABELLED}counts"]
    return bool(counts.sum() < min(state["unlabelled"][0], SCARCE_BELOW * np.count_nonzero(counts)))


def _may_hold_a_rest(state: State) -> bool:
    return bool(state["other"][0]) or bool(
        state["beside-labels"][0] >= max(LEAST_SHARE * state[f"{LABELLED}counts"].sum(), LEAST_UNLABELLED)
    )


class OpenSums(HeadSums):
    """Sums of unlabelled time, with a last row for the rest."""

    is_optional = True

    @property
    def rows(self) -> int:
        return self.features.classes + 1

    def down(self) -> Spec:
        return super().down() | {"is-scarce": ArraySpec((1,), "int", 0, 1)}

    def broadcast(self, state: State) -> Arrays:
        return super().broadcast(state | {"is-scarce": np.array([_is_scarce(state)])})

    def _open(self, arrays: Arrays, task: Task) -> Array:
        """The same windows in every step, so that no difference of two sums shows a device."""
        is_used = bool(arrays["is-scarce"][0] or task.data.is_beside_labels)
        return np.asarray((task.data.train.y < 0) & is_used)


class UnlabelledSums(OpenSums):
    """Devices sum their unlabelled time, and the server fits each class against all other time."""

    sends = (
        "The same totals for its unlabelled time as a whole, and for the time that is none of the activities"
    )
    title = "Summing the unlabelled time"

    def is_needed(self, state: State) -> bool:
        return _may_hold_a_rest(state)

    def up(self, count: int) -> Spec:
        return super().up(count) | {"other-sums": ArraySpec((self.features.size,), low=-1e15, high=1e15)}

    def local(self, arrays: Arrays, task: Task) -> Upload:
        upload = super().local(arrays, task)
        train = task.data.train
        blocks = self.features.blocks(arrays, task, train) if upload.arrays["other"][0] else ()
        parts = (
            x[is_other].sum(axis=0, dtype=np.float64)
            for x, is_other in labelled_blocks(blocks, train.is_other)
        )
        return replace(
            upload, arrays=upload.arrays | {"other-sums": sum(parts, np.zeros(self.features.size))}
        )

    def labels(self, arrays: Arrays, task: Task) -> Array:
        return np.where(self._open(arrays, task), self.features.classes, UNLABELLED)

    def update(self, state: State, total: Total) -> State:
        labelled, own = ridge.sums_in(state, LABELLED), total.arrays
        if not own["counts"].any():
            return state
        head = ridge.Ridge.of(ridge.added(own, labelled), CLAIM_STRENGTH).head()
        weights, biases = (head[HEAD + name][:-1].astype(np.float64) for name in ("weights", "biases"))
        means = labelled["sums"][:-1] / labelled["counts"][:-1, None].clip(1e-9)
        on_labels = ((weights * means).sum(axis=1) + biases).clip(1e-3)
        # A class's output is lower on its unlabelled time. That being nearly all that lifts the output there,
        # the mean square over the mean gives its height.
        terms = ridge.Ridge.of(own, 0)
        mean = weights @ terms.mean + biases
        square = ((weights @ terms.covariance) * weights).sum(axis=1) + mean**2
        heights = (square / mean.clip(1e-9)).clip(on_labels / 2, on_labels)
        return (
            state
            | _lead(labelled, own, terms.covariance)
            | {
                f"{CLAIM}weights": weights / heights[:, None],
                f"{CLAIM}biases": (biases / heights).clip(-1e6),
            }
        )


def _lead(labelled: Arrays, own: Arrays, covariance: Array) -> Arrays:
    """Few people may have marked such time, so it is taken to be as scattered as all unlabelled time."""
    count = own["other"][0]
    if not count:
        return {}
    is_rest = np.arange(len(own["counts"])) == len(own["counts"]) - 1
    moments = count * covariance + np.outer(own["other-sums"], own["other-sums"]) / count
    other = {
        "counts": count * is_rest,
        "sums": np.outer(is_rest, own["other-sums"]),
        "moments": moments[upper_half(len(moments))],
    }
    head = ridge.Ridge.of(ridge.added(labelled, other)).head()
    return {LEAD + name: head[HEAD + name][-1] - head[HEAD + name][:-1] for name in ("weights", "biases")}


class SelfLabelling(OpenSums):
    """Devices label their other samples with the head so far, and it is solved again with those."""

    sends = "The same totals for its unlabelled time, under the activities that the model guessed"
    title = "Self-labelling"

    def __init__(self, features: FixedFeatures, *, is_first: bool) -> None:
        super().__init__(features)
        self._is_first = is_first

    def is_needed(self, state: State) -> bool:
        return _is_scarce(state) or (self._is_first and f"{CLAIM}weights" in state)

    def down(self) -> Spec:
        classes, size = self.features.classes, self.features.size
        shapes = {"weights": (classes, size), "biases": (classes,)}
        heads = {
            prefix + name: ArraySpec(shape)
            for prefix in (HEAD, CLAIM, LEAD)
            for name, shape in shapes.items()
        }
        return super().down() | heads | {"shares": ArraySpec((classes,), low=0, high=1)}

    def broadcast(self, state: State) -> Arrays:
        counts, classes = state[f"{LABELLED}counts"], self.features.classes
        teacher = ridge.Ridge.of(ridge.sums_in(state), TEACHER_STRENGTH).head()
        all_claimed = {
            f"{CLAIM}weights": np.zeros((classes, self.features.size)),
            f"{CLAIM}biases": np.full(classes, 2),
            f"{LEAD}weights": np.zeros((classes, self.features.size)),
            f"{LEAD}biases": np.full(classes, -MOST_EVIDENCE),
        }
        own = {name: array[:classes] for name, array in teacher.items()} | {"shares": counts / counts.sum()}
        return super().broadcast(all_claimed | state | own)

    def labels(self, arrays: Arrays, task: Task) -> Array:
        train, is_open = task.data.train, self._open(arrays, task)
        labels = np.full(len(train), UNLABELLED)
        if not is_open.any():
            return labels
        outputs = [
            (HEADS["ridge"](arrays, x), _evidence(arrays, x))
            for x in self.features.blocks(arrays, task, train)
        ]
        logits, evidence = map(np.concatenate, zip(*outputs, strict=True))
        if _seeks_a_rest(train):
            labels[_unclaimed(evidence, is_open, task)] = self.features.classes
        labels[is_open & train.is_other] = self.features.classes
        if (is_taught := is_open & (labels < 0)).any():
            labels[is_taught] = ridge.own_labels(logits[is_taught], arrays["shares"])
        return labels

    def update(self, state: State, total: Total) -> State:
        labelled = ridge.sums_in(state, LABELLED)
        weight = max(LABELLED_WEIGHT * total.arrays["counts"].sum() / labelled["counts"].sum(), 1)
        sizes = np.append(labelled["counts"][:-1], total.arrays["counts"][-1])
        return state | solved_head(ridge.added(total.arrays, labelled, weight), sizes)


def _seeks_a_rest(train: Split) -> bool:
    """Without labels, what no class claims may only be a new wearer's way of moving.

    So too for one who has only answered a few stretches that were offered, and never with "none of these".
    """
    labelled = (train.y >= 0).sum()
    scored = labelled if train.truths is None else (train.truths >= 0).sum()
    is_only_offered = 2 * scored <= labelled < len(train) / 2
    return bool(train.is_other.any() or (labelled and not is_only_offered))


def _evidence(arrays: Arrays, features: Array) -> Array:
    """Return the log-odds that each window is of no class."""
    claims, leads = (
        features @ arrays[f"{name}weights"].T + arrays[f"{name}biases"] for name in (CLAIM, LEAD)
    )
    unclaimed = CLAIM_SHARPNESS * (CLAIMED_FROM - claims.max(axis=1))
    return np.asarray(
        np.maximum(unclaimed, leads.min(axis=1) - LEAST_LEAD).clip(-MOST_EVIDENCE, MOST_EVIDENCE)
    )


def _unclaimed(evidence: Array, is_open: Array, task: Task) -> Array:
    """Return the unlabelled windows that no class claims, judged with their neighbours in time."""
    index, times, rate = np.flatnonzero(is_open), task.data.train.times, task.federation.layout.sample_rate
    evidence = evidence[index]
    if not (times and rate):
        return np.asarray(index[evidence > 0])
    hop = task.settings.hop / rate
    runs = np.split(np.c_[0 * evidence, evidence], np.flatnonzero(~times.take(index).follows(1e6 * hop))[1:])
    paths = [likeliest_path(run, np.full(2, LONGEST_SECONDS / 2 / hop)) for run in runs]
    return np.asarray(index[np.concatenate(paths) == 1])


def head_steps(features: FixedFeatures, passes: int) -> list[Step]:
    """Return the steps that leave the head in a state."""
    later = [SelfLabelling(features, is_first=not number) for number in range(passes)]
    return [HeadSums(features), *[UnlabelledSums(features)] * bool(passes), *later]
