"""Who masks with whom in a secure sum, and how many of them can undo a mask (Bell et al., CCS 2020)."""

import math
import secrets
from collections.abc import Sequence
from functools import cache

LEAST_UPLOADS = 3
# At most one in this many devices drops out during a step, or tells the server all that it knows.
DROPPING_ONE_IN, COLLUDING_ONE_IN = 3, 10
# The chances, in one step, that the graph exposes some device, and that it cannot be unmasked.
EXPOSURE, FAILURE = 2.0**-40, 2.0**-30


def least_survivors(devices: int) -> int:
    """Return the fewest uploads that are unmasked."""
    return max(devices - devices // DROPPING_ONE_IN, LEAST_UPLOADS)


def noise_makers(devices: int) -> int:
    """Return the fewest devices whose noise is in an unmasked sum, and unknown to the server."""
    return least_survivors(devices) - devices // COLLUDING_ONE_IN


def _chances(others: int, marked: int, drawn: int) -> list[float]:
    """Return the chance that 0, 1, 2... of the drawn are marked."""
    ways = math.comb(others, drawn)
    return [math.comb(marked, m) * math.comb(others - marked, drawn - m) / ways for m in range(drawn + 1)]


@cache
def degree_and_threshold(devices: int) -> tuple[int, int]:
    """Return a device's number of neighbours, and how many shares give one of its secrets.

    Too few of a device's neighbours may collude to learn its secret, enough must stay to give it, and the
    honest survivors must stay connected. In a small fleet, that takes everybody.
    """
    others = devices - 1
    for degree in range(2, others, 2):
        room = EXPOSURE / devices - (1 / DROPPING_ONE_IN + 1 / COLLUDING_ONE_IN) ** (degree / 2)
        if room <= 0:
            continue
        colluding = _chances(others, devices // COLLUDING_ONE_IN, degree)
        threshold = next(t for t in range(1, degree + 2) if sum(colluding[t:]) < room)
        if sum(_chances(others, others - devices // DROPPING_ONE_IN, degree)[:threshold]) < FAILURE / devices:
            return degree, threshold
    return others, devices - devices // DROPPING_ONE_IN


def choose_neighbours(device: str, members: Sequence[str]) -> list[str]:
    """Draw the devices that will hold shares of this one's secrets. The server has no say in it."""
    others = [name for name in members if name != device]
    return secrets.SystemRandom().sample(others, degree_and_threshold(len(members))[0])
