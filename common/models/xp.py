"""Code that takes NumPy arrays or PyTorch tensors alike, so that an export traces the code that predicts."""

from typing import Any

import numpy as np

from common.arrays import Array


def namespace(array: Array) -> Any:
    """Return the array API functions for an array's library."""
    if isinstance(array, np.ndarray):
        return np
    from array_api_compat import torch

    return torch


def like(array: Array, constant: object) -> Array:
    """Return a constant in the library and the type of `array`."""
    result: Array = namespace(array).asarray(np.array(constant), dtype=array.dtype)
    return result


def pick(array: Array, index: object, axis: int) -> Array:
    """Return the entries at a list of places along an axis."""
    xp = namespace(array)
    result: Array = xp.take(array, xp.asarray(np.array(index, np.int64)), axis=axis)
    return result


def ascending(array: Array) -> Array:
    """Sort along the last axis. The exporter knows only PyTorch's plainest way to say so."""
    tensor: Any = array
    result: Array = np.sort(array) if isinstance(array, np.ndarray) else tensor.sort().values
    return result


def wide(array: Array) -> Array:
    """Return an array as float64."""
    xp = namespace(array)
    result: Array = xp.astype(array, xp.float64)
    return result


def lengths(vectors: Array, axis: int = -1) -> Array:
    """Return the Euclidean lengths along an axis, which stays."""
    xp = namespace(vectors)
    result: Array = xp.sqrt(xp.sum(vectors * vectors, axis=axis, keepdims=True))
    return result
