"""Which data a group may add, so that no combination of its sums ever cancels all but one or two people.

A participant's windows are of several kinds, which steps add up apart. For each kind, a group adds either
exactly what it did before, or nothing, or data in which enough people have something that was never added.
In any combination, the latest such sum leaves all of those people in.

That holds for one way of splitting the windows. A correction can show by itself under another, or beside a
sum of only what is new. So after each correction, all of the group leave out other windows than before.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from common.arrays import Array, digest
from common.device_data import EARLY, UNLABELLED, DeviceData

# The kinds: all that is trained on, its two parts, what is held out, and what `init-model` has not summed.
KINDS = TRAINING, LABELLED, WITHOUT_LABELS, HELD_OUT, UNCOUNTED = range(5)
# How a participant's windows of one kind compare with those that their group last added.
NONE, SAME, FRESH, SEEN, EMPTIED = "-=+~0"
CORRECTED = "!"  # after the letters, if windows that were added have lost or changed their labels, or gone
LENT_ONE_IN = 20
Tokens = tuple[str, ...]  # for each kind, a hash of its windows, or nothing if there are none
# A participant's letter for each kind: in each mode with the data that was last added, and then with today's.
# Data that can no longer be read has no letters.
Offer = list[str]


class Mode(NamedTuple):
    """What a group does about a kind that too few of it have.

    If that is labels, they are `withheld`. If it is unlabelled time, the others have `lent` it a few windows.
    """

    labels: Literal["kept", "lent", "withheld"]
    holds_out: bool


MODES = (
    Mode("kept", True),
    Mode("lent", True),
    Mode("kept", False),
    Mode("lent", False),
    Mode("withheld", False),
)


class Admission(NamedTuple):
    """A mode, and for each participant whether today's data is added, and its letters."""

    mode: int
    moves: list[bool]
    letters: list[str]

    def holders(self, *kinds: int) -> int:
        return sum(any(own[kind] not in (NONE, EMPTIED) for kind in kinds) for own in self.letters)

    @property
    def is_correction(self) -> bool:
        return any(own.endswith(CORRECTED) for own in self.letters)

    @property
    def is_change(self) -> bool:
        return any(letter not in (NONE, SAME) for own in self.letters for letter in own)


def in_mode(data: DeviceData, mode: Mode) -> DeviceData:
    train = data.train
    test = data.test
    if mode.labels == "withheld":
        train = replace(train, y=np.full_like(train.y, UNLABELLED))
    if mode.labels == "lent" and (train.y >= 0).all():
        labels = train.y.copy()
        early = np.arange(len(train)) if train.parts is None else np.flatnonzero(train.parts == EARLY)
        labels[early[::LENT_ONE_IN]] = UNLABELLED
        train = replace(train, y=labels)
    if not mode.holds_out:
        parts = None if train.parts is None else np.full_like(train.parts, EARLY)
        truths = (
            np.full_like(train.y, UNLABELLED) if train.truths is None else train.truths.clip(max=UNLABELLED)
        )
        train = replace(train, parts=parts, truths=truths)
        test = replace(test, y=np.full_like(test.y, UNLABELLED))
    return replace(data, train=train, test=test)


def tokens_of(data: DeviceData, train: Array, test: Array) -> Tokens:
    """Take the fingerprints of the training and the held-out windows, without their labels and with them."""
    is_labelled = data.train.y >= 0
    is_late = is_labelled & (False if data.train.parts is None else data.train.parts != EARLY)
    is_scored = is_labelled & (True if data.train.truths is None else data.train.truths >= 0)
    by_kind = (
        train[:, 0],
        train[is_labelled, 1],
        np.where(data.train.is_other, ~train[:, 0], train[:, 0])[~is_labelled],
        np.concatenate([train[is_late, 1], ~train[is_scored & is_late.any(), 1], test[data.test.y >= 0, 1]]),
        train[data.train.uncounted_labels >= 0, 1],
    )
    return tuple(digest(np.sort(prints))[:16] if len(prints) else "" for prints in by_kind)


def is_corrected(earlier: Array, today: Array, classes: int) -> bool:
    """Compare two versions' fingerprints. New data moves each class's split, and a window beside it goes."""
    is_there = np.isin(earlier[:, 0], today[:, 0])
    return bool((~is_there).sum() > 2 * classes or not np.isin(earlier[is_there, 1], today[:, 1]).all())


def letters_of(tokens: Tokens, last: Tokens, seen: Collection[str]) -> str:
    def letter(token: str, earlier: str) -> str:
        if token == earlier:
            return SAME if token else NONE
        return EMPTIED if not token else SEEN if token in seen or token in last else FRESH

    return "".join(map(letter, tokens, last))


def _is_safe(letters: str, least: int) -> bool:
    """Judge a group's letters for one kind."""
    if set(letters) <= {NONE, EMPTIED}:
        return True
    return letters.count(SAME if set(letters) <= {NONE, SAME} else FRESH) >= least


def _in_one_mode(offers: Sequence[Offer], mode: int, least: int) -> Admission | None:
    """Begin with everybody's data of today, and hold back those whose change too few others share."""
    moves = [True] * len(offers)
    while True:
        letters = [offer[mode + len(MODES) * move] for offer, move in zip(offers, moves, strict=True)]
        unsafe = (kind for kind in KINDS if not _is_safe("".join(own[kind] for own in letters), least))
        kind = next(unsafe, None)
        if kind is None:
            return Admission(mode, moves, letters)
        can_wait = [
            bool(offer[mode]) and offer[mode][kind] != own[kind]
            for offer, own in zip(offers, letters, strict=True)
        ]
        if not any(can_wait):
            return None
        moves = [move and not waits for move, waits in zip(moves, can_wait, strict=True)]


def admitted(offers: Sequence[Offer], least: int) -> Admission | None:
    """Return the safe choice with the most people and labels, or None if there is none with anybody."""

    def worth(each: Admission) -> tuple[int, ...]:
        return (
            each.holders(TRAINING, HELD_OUT),
            each.holders(LABELLED),
            each.holders(HELD_OUT),
            sum(each.moves),
        )

    found = (_in_one_mode(offers, mode, least) for mode in range(len(MODES)))
    return max((each for each in found if each and each.holders(*KINDS)), key=worth, default=None)
