"""Sleep from a wrist, without a model.

The arm is at rest while its angle changes by no more than 5 degrees for 5 minutes (van Hees et al., 2015).
Such rest is sleep within the night, which is the longest chain of it from one noon to the next. A night
begins and ends with half an hour that is mostly rest, so that a quiet evening is no part of it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from common.arrays import Array

SLEEP = "sleep"
MOST_DEGREES, LEAST_REST = 5, 300
LONGEST_WAKE = 3600  # seconds within a night
SETTLING = 1800  # seconds at either end of it
LEAST_NIGHT = 7200  # seconds from its start to its end


class Night(NamedTuple):
    """`sleep` has a (start, end) for each time asleep. The `date` is that of the evening before."""

    date: str
    sleep: Array

    @property
    def minutes(self) -> float:
        return float(np.diff(self.sleep).sum() / 60)


def rests_in(epochs: Array) -> Array:
    """Return the (start, end) of each time in which the arm is at rest."""
    ends = epochs["start"] + epochs["seconds"]
    is_break = (abs(np.diff(epochs["angle"])) > MOST_DEGREES) | (epochs["start"][1:] - ends[:-1] > 60)
    firsts = np.flatnonzero(np.append(True, is_break))[: len(epochs)]
    runs = np.c_[epochs["start"][firsts], ends[np.append(firsts[1:], len(epochs))[: len(firsts)] - 1]]
    return np.asarray(runs[np.diff(runs)[:, 0] >= LEAST_REST])


def _settled(chain: Array) -> Array:
    """Return a chain of rests without the scattered ones at its ends."""
    edges = chain.ravel()
    rested = np.repeat(np.append(0, np.cumsum(np.diff(chain))), 2)[1:-1]  # until each edge
    after = np.interp(chain[:, 0] + SETTLING, edges, rested) - rested[::2]
    before = rested[1::2] - np.interp(chain[:, 1] - SETTLING, edges, rested)
    has_begun = np.maximum.accumulate(after >= SETTLING / 2)
    goes_on = np.maximum.accumulate(before[::-1] >= SETTLING / 2)[::-1]
    return np.asarray(chain[has_begun & goes_on])


def nights_in(epochs: Array, evening_of: Callable[[float], str]) -> list[Night]:
    """Take one track's epochs. `evening_of` names the day that began at the noon before a time."""
    rests = rests_in(epochs)
    nights: dict[str, Night] = {}
    chains = np.split(rests, np.flatnonzero(rests[1:, 0] - rests[:-1, 1] >= LONGEST_WAKE) + 1)
    for chain in map(_settled, filter(len, chains)):
        if len(chain) and np.ptp(chain) >= LEAST_NIGHT:
            night = Night(evening_of(chain.mean()), chain)
            nights[night.date] = max(nights.get(night.date, night), night, key=lambda each: each.minutes)
    return list(nights.values())
