"""Finding which way round a recording's sensor was worn, and turning its signal back.

The other wrist is a mirror image, and a band upside down is a half turn. The way under which the signal is
likeliest, by how the sensor lay in training, is taken if it is clearly likelier than the recording as it is.
"""

import re
from dataclasses import dataclass, replace

import numpy as np

from common.arrays import Array
from common.device_data import in_blocks
from common.store.model_file import StoredModel
from common.store.row_file import RowFile
from fedsense.methods.heads.postures import POSTURE, TRAITS, gravity_axes, traits_of
from fedsense.model.assembly import stages_of
from fedsense.model.stages import answers_of
from fedsense.recordings.index import UNWORN
from fedsense.recordings.signal import Signal
from fedsense.recordings.windows import Windows

WAYS = np.array([(1, 1, 1), (-1, 1, 1), (1, -1, 1), (-1, -1, 1)])
NAMES = ("", "its x is", "its y is", "its x and y are")
MOST_WINDOWS, LEAST_WINDOWS = 1500, 40
LEAST_VARIANCES = np.repeat([0.1, 0.2, 0.1], 3) ** 2
UNTAUGHT = -8.0  # the log-likelihood of a window that is of no class, whichever way it is turned
DOUBT_WEIGHT, MOST_JUDGED = 15, 250
CLEAR_GAIN = 0.5  # in the mean log-likelihood
OWN_SECONDS = 300  # a shorter recording may hold one activity, and goes by its wearer's others
ROTATION = re.compile(r"gyr|rot|ang|^[wg]_?[xyz]|/s\b|dps", re.IGNORECASE)


def likelihoods(axes: Array, stored: StoredModel) -> Array:
    """Return a column of logarithms for each of WAYS, for (windows, 3, steps) accelerations."""
    means = stored.arrays[f"{POSTURE}means"].astype(np.float64)
    covariances = stored.arrays[f"{POSTURE}covariances"] + np.diag(LEAST_VARIANCES)
    whitening = np.linalg.cholesky(np.linalg.inv(covariances))
    heights = np.log(np.diagonal(whitening, axis1=1, axis2=2)).sum(axis=1) - np.log(len(means))
    traits = traits_of(axes)
    found = []
    for signs in WAYS:
        turned = traits * np.concatenate([signs, np.ones(3), signs * np.roll(signs, -1)])
        gaps = np.square((turned[None] - means[:, None]) @ whitening).sum(axis=2)
        found.append(
            np.logaddexp.reduce(heights[:, None] - gaps / 2, axis=0) - TRAITS / 2 * np.log(2 * np.pi)
        )
    return np.asarray(np.logaddexp(np.transpose(found), UNTAUGHT))


def likeliest(windows: Windows, evidence: Array, usual: int, stored: StoredModel) -> int:
    """Return the way of some windows. The model's own doubt has a say before `usual` is given up."""
    if len(evidence) < LEAST_WINDOWS:
        return usual
    scores = evidence.mean(axis=0)
    if scores.max() - scores[usual] <= CLEAR_GAIN:
        return usual
    some = windows[np.arange(0, len(windows), -(-len(windows) // MOST_JUDGED))]
    stages = stages_of(stored)
    doubts = [
        answers_of(stages, some * np.c_[signs_of(way, stored)]).doubt.mean() for way in range(len(WAYS))
    ]
    scores -= DOUBT_WEIGHT * np.array(doubts)
    return int(scores.argmax()) if scores.max() - scores[usual] > CLEAR_GAIN else usual


def signs_of(way: int, stored: StoredModel) -> Array:
    """Return each channel's sign. In a mirror, a gyroscope's other two axes change theirs."""
    signs = np.ones(stored.federation.layout.shape[0], np.float32)
    for *axes, _ in stored.triads.tolist():
        is_rotation = any(ROTATION.search(stored.federation.layout.channels[at]) for at in axes)
        signs[axes] = WAYS[way] * (WAYS[way].prod() if is_rotation else 1)
    return signs


@dataclass(frozen=True)
class TurnedRows(RowFile):
    """From each of `first_rows` on, the channels have those `signs`."""

    first_rows: Array
    signs: Array

    def __getitem__(self, index: Array | slice) -> Array:
        rows = np.arange(*index.indices(len(self))) if isinstance(index, slice) else index
        return np.asarray(
            super().__getitem__(index) * self.signs[np.searchsorted(self.first_rows, rows, "right") - 1]
        )


def turned_back(signal: Signal, stored: StoredModel) -> Signal:
    """Return the signal as the model's wearers would have given it, with a warning for each turn."""
    index = signal.index
    if f"{POSTURE}means" not in stored.arrays or not index.row_count:
        return signal
    length = stored.federation.layout.shape[1]
    windows = signal.windows(length, max(length // 2, index.row_count // (8 * MOST_WINDOWS)))
    stretches = index.stretch_of(windows.first_rows)
    is_worn = index.labels[stretches] != UNWORN
    axes = gravity_axes(stored.triads)
    chosen = np.flatnonzero(is_worn)[:: -(-int(is_worn.sum()) // (4 * MOST_WINDOWS)) or 1]
    evidence = np.concatenate(
        [
            np.empty((0, len(WAYS))),
            *(likelihoods(block[:, axes], stored) for block in in_blocks(windows, chosen)),
        ]
    )
    owners = index.recordings[stretches[chosen]]
    usual = likeliest(windows.take(chosen), evidence, 0, stored)
    ways = np.full(len(index.findings.recordings), usual)
    seconds = np.bincount(index.recordings, index.lengths, len(ways)) / index.rate
    for number in np.flatnonzero(seconds >= OWN_SECONDS):
        is_own = owners == number
        ways[number] = likeliest(windows.take(chosen[is_own]), evidence[is_own], usual, stored)
    if not ways.any():
        return signal
    for facts, way in zip(index.findings.recordings, ways, strict=True):
        text = f"{facts.name} was worn another way round than in training, so {NAMES[way]} negated."
        index.findings.warnings += [(facts.name, text)] * bool(way)
    signs = np.array([signs_of(way, stored) for way in range(len(WAYS))])[ways[index.recordings]]
    return replace(signal, rows=TurnedRows(**vars(signal.rows), first_rows=index.first_rows, signs=signs))
