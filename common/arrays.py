"""Names for array types, and small array helpers."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]

FLOAT32_EXACT = 2**24  # float32 holds every integer up to here


def exact_float(largest: float) -> type[np.floating]:
    """Return the fastest type in which sums of integers up to `largest` have no rounding."""
    return np.float32 if largest <= FLOAT32_EXACT else np.float64


def peak(integers: Array) -> int:
    """Return the largest absolute value; 0 if there is none."""
    return max(int(integers.max(initial=0)), -int(integers.min(initial=0)))


def unit_rows(vectors: Array) -> Array:
    """Scale each row to length 1. A zero row stays zero."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.where(lengths > 0, lengths, 1))


def at_most(rows: Array, length: float) -> Array:
    """Shorten each row that is longer than `length`."""
    return np.asarray(rows * (length / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), length)))


def blocks(total: int, size: int) -> Iterator[slice]:
    """Cover `range(total)` with slices of at most `size`."""
    size = max(size, 1)
    return (slice(start, min(start + size, total)) for start in range(0, total, size))


def cross_count(rows: Array, columns: Array, shape: tuple[int, int]) -> Array:
    """Count each (row, column) pair. Pairs with a negative row, the unlabelled, are skipped."""
    keep = rows >= 0
    flat = rows[keep].astype(np.int64) * shape[1] + columns[keep]
    return np.bincount(flat, minlength=shape[0] * shape[1]).reshape(shape)


def with_prefix(arrays: Arrays, prefix: str) -> Arrays:
    """Return the arrays whose names begin with a prefix, under the rest of their names."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def digest(*parts: object) -> str:
    """Return a short SHA-256 of arrays and JSON values."""
    sha = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            sha.update(f"{part.dtype.str}{part.shape}".encode())
            sha.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            sha.update(json.dumps(part, sort_keys=True, default=str).encode())
    return sha.hexdigest()[:32]
