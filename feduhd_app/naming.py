"""Giving clusters the names of activities."""

from collections.abc import Sequence
from itertools import zip_longest

from common.arrays import Array
from common.names import fold


def name_by_vote(votes: Array, classes: Sequence[str]) -> tuple[str | None, ...]:
    """Name each cluster after its commonest class in (classes, clusters) votes; None without any."""
    return tuple(classes[int(column.argmax())] if column.any() else None for column in votes.T)


def keeping_names(earlier: Sequence[str | None], voted: Sequence[str | None]) -> tuple[str | None, ...]:
    """Return the earlier names, except where a cluster had none or a new activity now fills it."""
    known = {fold(name): name for name in earlier if name}
    return tuple(
        (old or known[fold(new)]) if new and fold(new) in known else (new or old)
        for old, new in zip_longest(earlier, voted)
    )
