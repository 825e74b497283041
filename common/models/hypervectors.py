"""Seeded hypervectors. They come from the raw bit stream, which NumPy keeps stable between versions."""

import numpy as np

from common.arrays import Array
from common.randomness import bit_stream


def random_bytes(seed: int, purpose: str, count: int) -> Array:
    words = bit_stream(seed, purpose).random_raw(-(-count // 8))
    return np.asarray(words, dtype="<u8").view(np.uint8)[:count]


def starting_clusters(seed: int, count: int, dimension: int) -> Array:
    """Return `count` seeded vectors of +1 and -1."""
    bits = random_bytes(seed, "clusters", count * dimension) & 1
    return (2 * bits.astype(np.int8) - 1).reshape(count, dimension)
