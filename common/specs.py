"""Declaring the arrays of a message, and checking what arrives against the declaration."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from common.arrays import Array, Arrays
from common.errors import FedsenseError
from common.names import listing


class BadPayloadError(FedsenseError):
    """A message is not what its receiver declared."""


@dataclass(frozen=True)
class ArraySpec:
    """An array's shape, type and range.

    An integer array may arrive in any signed width. The default range keeps sums over many
    devices far from overflow. `is_model` marks what the simulated noisy link damages.
    With `may_end_early`, the sender may leave off last rows that hold only zeros.
    """

    shape: tuple[int, ...]
    dtype: str = "float32"
    low: float = -1e9
    high: float = 1e9
    is_model: bool = False
    may_end_early: bool = False

    @property
    def max_bytes(self) -> int:
        """An upper bound on the serialised size, header included."""
        return 8 * math.prod(self.shape) + 1024

    def check_shape(self, name: str, shape: tuple[int, ...]) -> None:
        """Raise `BadPayloadError` unless `shape` fits."""
        is_shorter = self.may_end_early and (0,) < shape[:1] < self.shape[:1] and shape[1:] == self.shape[1:]
        if shape != self.shape and not is_shorter:
            raise BadPayloadError(f"'{name}' has shape {shape}, not {self.shape}")

    def check(self, name: str, array: Array) -> None:
        """Raise `BadPayloadError` unless `array` fits."""
        self.check_shape(name, array.shape)
        if not (array.dtype.kind == "i" if self.dtype == "int" else array.dtype == self.dtype):
            raise BadPayloadError(f"'{name}' has type {array.dtype}, not {self.dtype}")
        if array.size:
            low, high = float(array.min()), float(array.max())
            if not (math.isfinite(low) and math.isfinite(high)):
                raise BadPayloadError(f"'{name}' holds NaN or infinity")
            if low < self.low or high > self.high:
                raise BadPayloadError(f"'{name}' has values outside {self.low:g} to {self.high:g}")


@dataclass(frozen=True)
class CountSpec(ArraySpec):
    """Counts of a device's samples, which together cannot exceed `high`."""

    dtype: str = "int"
    low: float = 0

    def check(self, name: str, array: Array) -> None:
        super().check(name, array)
        if (total := int(array.sum(dtype=np.int64))) > self.high:
            raise BadPayloadError(f"'{name}' counts {total} samples, but the device has {self.high:.0f}")


Spec = dict[str, ArraySpec]


def check_names(names: Mapping[str, object], spec: Spec) -> None:
    """Raise `BadPayloadError` unless the arrays are exactly those declared."""
    if set(names) != set(spec):
        raise BadPayloadError(f"it holds the arrays [{listing(names)}], not [{listing(spec)}]")


def checked(arrays: Arrays, spec: Spec) -> Arrays:
    """Return `arrays` in the order of `spec`, or raise `BadPayloadError`."""
    check_names(arrays, spec)
    for name, array_spec in spec.items():
        array_spec.check(name, arrays[name])
    return {name: arrays[name] for name in spec}
