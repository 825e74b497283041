"""Random streams that depend on the seed and a purpose, never on global state or timing."""

import numpy as np

from common.arrays import digest


def bit_stream(seed: int, *purpose: str | int) -> np.random.PCG64:
    """Return the bit generator for `purpose`. NumPy keeps its raw output stable across versions."""
    return np.random.PCG64(int(digest(seed, *purpose), 16))


def generator(seed: int, *purpose: str | int) -> np.random.Generator:
    """Return the generator for `purpose`, such as `("train", round, device)`."""
    return np.random.Generator(bit_stream(seed, *purpose))
