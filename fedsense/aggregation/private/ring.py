"""Arrays of integers modulo a power of two, which a mask makes uniform."""

import math
from dataclasses import dataclass

import numpy as np

from common.arrays import Array

LIMB = 2**32


@dataclass(frozen=True)
class Ring:
    """Signed integers of some `bits`.

    Up to 64 are one unsigned word, which wraps by itself. More are 32-bit limbs in int64, with the carries
    left until they are packed. Summing the limbs apart would tell more than their sum does.
    """

    bits: int

    @classmethod
    def holding(cls, most: float) -> "Ring":
        """Return the narrowest ring for integers from -most to most. Wide ones are whole bytes."""
        bits = math.ceil(math.log2(most + 1) + 1.001)
        return cls(bits if bits < 24 else -(-bits // 8) * 8)

    @property
    def limbs(self) -> int:
        return 1 if self.bits <= 64 else -(-self.bits // 32)

    @property
    def word(self) -> np.dtype[np.unsignedinteger]:
        """The type of a limb without its carry."""
        return np.dtype("<u8" if 32 < self.bits <= 64 else "<u4")

    def byte_count(self, size: int) -> int:
        """Return the bytes of so many packed elements."""
        return self.bits // 8 * size + self.bits % 8 * -(-size // 8)

    def zeros(self, size: int) -> Array:
        return np.zeros((size, self.limbs), self.word if self.limbs == 1 else np.int64)

    def of(self, whole: Array) -> Array:
        """Return the elements for a vector of whole float64 numbers."""
        if self.limbs == 1:
            return whole.astype(np.int64).astype(self.word)[:, None]
        limbs = np.floor(whole[:, None] / float(LIMB) ** np.arange(self.limbs))
        return np.asarray(np.mod(limbs, LIMB), np.int64)

    def _bytes(self, elements: Array) -> Array:
        if self.limbs > 1:
            elements = elements.copy()
            for limb in range(self.limbs - 1):
                elements[:, limb + 1] += elements[:, limb] >> 32
        return elements.astype(self.word, copy=False).view(np.uint8)

    def pack(self, elements: Array) -> Array:
        """Return the elements' whole bytes, and then a plane for each further bit."""
        rows, whole = self._bytes(elements), self.bits // 8
        planes = (np.packbits(rows[:, whole] & (1 << bit)) for bit in range(self.bits % 8))
        return np.concatenate([rows[:, :whole].ravel(), *planes])

    def unpack(self, packed: Array, size: int) -> Array:
        """Undo `pack`."""
        rows = np.zeros((size, self.word.itemsize * self.limbs), np.uint8)
        whole = self.bits // 8
        rows[:, :whole] = packed[: whole * size].reshape(size, whole)
        for bit, plane in enumerate(packed[whole * size :].reshape(self.bits % 8, -(-size // 8))):
            rows[:, whole] |= np.unpackbits(plane, count=size) << bit
        return rows.view(self.word).astype(self.zeros(0).dtype, copy=False)

    def values(self, elements: Array) -> Array:
        """Undo `of`."""
        top = self.bits - 1
        is_negative = self._bytes(elements)[:, top // 8] & (1 << top % 8) > 0
        sizes = self.unpack(self.pack(np.where(is_negative[:, None], -elements, elements)), len(elements))
        return np.asarray(np.where(is_negative, -1, 1) * (sizes @ float(LIMB) ** np.arange(self.limbs)))
