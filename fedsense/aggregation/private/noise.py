"""Discrete Gaussian noise, from the operating system and never from a run's seed."""

import os

import numpy as np

from common.arrays import Array


def _uniform(*shape: int) -> Array:
    """Draw from (0, 1] in steps of 2^-53."""
    words = np.frombuffer(os.urandom(8 * int(np.prod(shape))), np.uint64).reshape(shape)
    return np.asarray(((words >> np.uint64(11)) + np.uint64(1)) / 2**53)


def discrete_gaussian(sigma: float, size: int) -> Array:
    """Return whole float64 numbers x with chance in proportion to exp(-x² / 2 sigma²).

    It rejects from a discrete Laplace distribution (Canonne, Kamath and Steinke, 2020, algorithm 3).
    """
    scale, found = np.floor(sigma) + 1, np.empty(0)
    while len(found) < size:
        first, second, chance = np.log(_uniform(3, int(1.4 * (size - len(found))) + 8))
        tried = np.floor(-scale * first) - np.floor(-scale * second)
        is_kept = chance <= -np.square(np.abs(tried) - sigma**2 / scale) / (2 * sigma**2)
        found = np.append(found, tried[is_kept])
    return found[:size]
