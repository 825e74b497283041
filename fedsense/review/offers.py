"""Choosing the stretches that are most worth labelling.

Each stands for as many others as it can, counted by how unsure the model is of them, and is unlike those
before it: greedy facility location. The least sure alone are mostly changes of activity, and oddities.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from common.arrays import Array, unit_rows
from common.device_data import MODEL_BLOCK, OTHER, UNLABELLED, in_blocks
from common.randomness import generator
from common.store.model_file import StoredModel
from fedsense.model.assembly import stages_of
from fedsense.model.stages import walk
from fedsense.recordings.files import Person
from fedsense.recordings.signal import Signal

LEAST_SECONDS, MOST_WINDOWS = 10, 8  # of a stretch; and that are judged of it
MOST_CANDIDATES, MOST_OFFERS = 3000, 500
RANDOM_ONE_IN = 5
MIXED_COST, NEARNESS_POWER = 5, 3
JUDGED = ("features", "probabilities", "doubt")


class Candidate(NamedTuple):
    """`point` is the mean of its windows' features. `output` is the model's answer, or -1."""

    person: Person
    first: int
    end: int
    is_labelled: bool
    point: Array
    output: int
    unsureness: float


class Offer(NamedTuple):
    """A random one has no `output`, so that its label can score the model."""

    person: Person
    first: int
    end: int
    output: int | None


def candidates_in(
    person: Person, signal: Signal, stored: StoredModel, most: int, marked: Sequence[tuple[int, int]] = ()
) -> list[Candidate]:
    """Return a seeded sample of the worn stretches, and those that were `marked` on the page."""
    index = signal.index
    window = stored.federation.layout.shape[1]
    length = max(math.ceil(LEAST_SECONDS * index.rate), window)
    firsts = signal.windows(length, length, by_label=True).first_rows
    stretches = index.stretch_of(firsts)
    is_sound = (index.labels[stretches] >= UNLABELLED) & (index.truths[stretches] != OTHER)
    firsts = np.sort(generator(0, "candidates", str(person)).permutation(firsts[is_sound])[:most])
    done = np.array([first for first, end in marked if end - first >= length - 1], np.int64)
    firsts = np.union1d(firsts, done.clip(0, index.row_count - length))
    is_labelled = index.labels[index.stretch_of(firsts)] >= 0
    for first, end in marked:
        is_labelled |= (firsts < end) & (firsts + length > first)
    offsets = np.linspace(0, length - window, min(2 * length // window - 1, MOST_WINDOWS)).astype(int)
    stages = stages_of(stored)
    found = []
    for block in in_blocks(firsts, most=MODEL_BLOCK // len(offsets)):
        rows = (block[:, None] + offsets).reshape(-1, 1) + np.arange(window)
        values = walk(stages, np.ascontiguousarray(signal.rows[rows].transpose(0, 2, 1)))
        means = (values[name].reshape(len(block), len(offsets), -1).mean(axis=1) for name in JUDGED)
        tops = values["probabilities"].max(axis=1).reshape(len(block), -1).mean(axis=1)
        for point, chances, doubt, top in zip(*means, tops, strict=True):
            output = int(chances.argmax()) if doubt[0] < 0.5 else -1
            sureness = chances.max() * (1 - doubt[0]) * stored.is_classifier
            # Windows that are each sure of another answer are likely to hold a change of activity.
            weight = (1 - sureness) * np.exp(-MIXED_COST * (top - chances.max()))
            found.append((point.astype(np.float32), output, float(weight)))
    pairs = zip(firsts.tolist(), is_labelled.tolist(), found, strict=True)
    return [Candidate(person, first, first + length, is_done, *own) for first, is_done, own in pairs]


def _likeness(candidates: Sequence[Candidate]) -> Array:
    points = np.stack([each.point for each in candidates])
    points = unit_rows((points - points.mean(axis=0)) / (points.std(axis=0) + 0.02)).astype(np.float32)
    return np.asarray((points @ points.T).clip(0) ** NEARNESS_POWER)


def offers_among(candidates: Sequence[Candidate], *, has_clusters: bool, seed: int = 0) -> Iterator[Offer]:
    """Yield the best first. With clusters, each gets one before any gets a second."""
    if not candidates:
        return
    likeness = _likeness(candidates)
    is_done = np.array([each.is_labelled for each in candidates])
    weights = np.array([each.unsureness for each in candidates], np.float32) * ~is_done
    outputs = np.array([each.output for each in candidates])
    covered = likeness[is_done].max(axis=0, initial=0)
    gains = (likeness - covered).clip(0) @ weights
    unnamed = set(outputs[outputs >= 0].tolist()) if has_clusters else set()
    by_chance = iter(generator(seed, "offers").permutation(len(candidates)).tolist())
    for number in range(1, min(MOST_OFFERS, int((~is_done).sum())) + 1):
        is_random = not number % RANDOM_ONE_IN
        is_open = ~is_done & (np.isin(outputs, list(unnamed)) if unnamed else True)
        best = int(np.where(is_open if is_open.any() else ~is_done, gains, -1).argmax())
        at = next(each for each in by_chance if not is_done[each]) if is_random else best
        yield Offer(*candidates[at][:3], None if is_random else int(outputs[at]))
        is_done[at] = True
        unnamed -= set() if is_random else {outputs[at]}
        nearer = np.flatnonzero(likeness[at] > covered)
        gains -= (
            likeness[nearer].clip(covered[nearer, None], likeness[at, nearer, None]).T - covered[nearer]
        ) @ weights[nearer]
        covered[nearer] = likeness[at, nearer]
