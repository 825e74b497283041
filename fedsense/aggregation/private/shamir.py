"""Shamir's sharing of a 16-byte secret, over the integers modulo a prime.

PyCryptodome has it too, in a binary field written in pure Python, where it took most of a secure sum's time.
"""

import math
import secrets
from collections.abc import Sequence

from fedsense.aggregation.private.messages import SECRET_BYTES, SHARE_BYTES, Share

PRIME = 2**130 - 5


def split(secret: bytes, threshold: int, count: int) -> list[Share]:
    """Return shares, of which any `threshold` give the secret, and fewer nothing."""
    coefficients = [*(secrets.randbelow(PRIME) for _ in range(threshold - 1)), int.from_bytes(secret)]

    def at(x: int) -> bytes:
        value = 0
        for coefficient in coefficients:
            value = value * x + coefficient
        return (value % PRIME).to_bytes(SHARE_BYTES)

    return [(x, at(x)) for x in range(1, count + 1)]


def combine(shares: Sequence[Share]) -> bytes:
    """Return the secret of enough shares: the value at 0 of the polynomial through them."""
    places, total = [x for x, _ in shares], 0
    for x, value in shares:
        others = [other for other in places if other != x]
        weight = math.prod(others) * pow(math.prod(other - x for other in others), -1, PRIME)
        total += int.from_bytes(value) * weight
    return bytes((total % PRIME % 256**SECRET_BYTES).to_bytes(SECRET_BYTES))
