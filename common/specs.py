"""Declaring the arrays of a message, and checking what arrives against the declaration."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from common.arrays import Array, Arrays, peak
from common.errors import FedsenseError
from common.names import listing

COUNT = "count"


class BadPayloadError(FedsenseError):
    """A message is not what its receiver declared."""


@dataclass(frozen=True)
class ArraySpec:
    """An array's shape, type and range. An integer array may arrive in any signed width.

    Floats are added as whole multiples of `step`, a power of two. With `may_end_early`, the sender may
    leave off last rows that hold only zeros. `is_model` marks what the simulated noisy link damages. Such an
    array may be a change `since` an array that was sent, and `weighted_by` the count or by another array.

    The rest is for private runs. With `most`, a secure sum clips a value to that much for each sample, and
    needs only 32 or 40 bits. With noise, `norm` bounds the length of a window's part, or of a device's for
    each of its samples; or of the device's whole part, unless the array `is_per_sample`. Masked rows cannot
    be left off, except those after the last that is in use in the sent array that it `ends_with`. With a
    `basis`, which is a few rows of integers, a secure sum without noise holds only each row's products with
    those. An array that `wraps` is added modulo 2^32. One with `levels` is rounded at random under masks. The
    error in its total is about 1/levels of its size: that of a mean count, or of `most` for each sample.

    An array that is sent and `lasts` goes to a device again only if it has changed.
    """

    shape: tuple[int, ...]
    dtype: str = "float32"
    low: float = -1e9
    high: float = 1e9
    step: float = 2**-32
    may_end_early: bool = False
    is_model: bool = False
    since: str | None = None
    weighted_by: str | None = None
    most: float = 0
    norm: float = 0
    is_per_sample: bool = True
    ends_with: str | None = None
    basis: Array | None = field(default=None, compare=False)
    wraps: bool = False
    levels: int = 0
    lasts: bool = False

    def weight_in(self, arrays: Arrays, count: int) -> Array:
        """Return what an upload's array has been multiplied by: one number, or one for each row."""
        weight = np.asarray({**arrays, COUNT: count}[self.weighted_by] if self.weighted_by else 1, np.float64)
        return weight.reshape(weight.shape + (1,) * (len(self.shape) - weight.ndim))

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


def summed(specs: Spec, uploads: int) -> Spec:
    """Return what the sum of some uploads can be, given each one's spec for all their samples."""
    return {
        name: spec
        if isinstance(spec, CountSpec)
        else replace(
            spec,
            dtype="int" if spec.dtype == "int" else "float64",
            low=min(spec.low, 0) * 2 * uploads,
            high=max(spec.high, 0) * 2 * uploads,
        )
        for name, spec in specs.items()
    }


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


def as_declared(arrays: Arrays, spec: Spec) -> Arrays:
    """Return arrays to send, each in its declared type, and integers at their narrowest."""
    check_names(arrays, spec)
    return {name: _as_type(np.asarray(arrays[name]), each.dtype) for name, each in spec.items()}


def _as_type(array: Array, dtype: str) -> Array:
    if dtype != "int":
        with np.errstate(over="ignore"):  # infinity is refused where it arrives
            return array.astype(dtype, copy=False)
    if array.dtype.kind not in "biu" or array.dtype == np.int8:
        return array
    return array.astype(np.min_scalar_type(-peak(array) - 1), copy=False)
