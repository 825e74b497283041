"""Arrays of integers modulo a power of 256, which a mask makes uniform."""

import math
from dataclasses import dataclass

import numpy as np

from common.arrays import Array

LIMB = 2**32


@dataclass(frozen=True)
class Ring:
    """Signed integers of `width` bytes.

    Up to four bytes are one uint32, which wraps by itself. More are 32-bit limbs in int64, with the carries
    left until they are packed. Summing the limbs apart would tell more than their sum does.
    """

    width: int

    @classmethod
    def holding(cls, most: float) -> "Ring":
        """Return the narrowest ring for integers from -most to most."""
        return cls(math.ceil((math.log2(most + 1) + 1.001) / 8))

    @property
    def limbs(self) -> int:
        return -(-self.width // 4)

    def zeros(self, size: int) -> Array:
        return np.zeros((size, self.limbs), np.uint32 if self.limbs == 1 else np.int64)

    def of(self, whole: Array) -> Array:
        """Return the elements for a vector of whole float64 numbers."""
        if self.limbs == 1:
            return whole.astype(np.int64).astype(np.uint32)[:, None]
        limbs = np.floor(whole[:, None] / float(LIMB) ** np.arange(self.limbs))
        return np.asarray(np.mod(limbs, LIMB), np.int64)

    def pack(self, elements: Array) -> Array:
        """Return `width` bytes for each element."""
        if self.limbs > 1:
            elements = elements.copy()
            for limb in range(self.limbs - 1):
                elements[:, limb + 1] += elements[:, limb] >> 32
        return elements.astype("<u4", copy=False).view(np.uint8)[:, : self.width].ravel()

    def unpack(self, packed: Array) -> Array:
        """Undo `pack`."""
        rows = np.pad(packed.reshape(-1, self.width), ((0, 0), (0, 4 * self.limbs - self.width)))
        return rows.view("<u4").astype(self.zeros(0).dtype, copy=False)

    def values(self, elements: Array) -> Array:
        """Undo `of`."""
        is_negative = self.pack(elements)[self.width - 1 :: self.width] >= 128
        sizes = self.unpack(self.pack(np.where(is_negative[:, None], -elements, elements)))
        return np.asarray(np.where(is_negative, -1, 1) * (sizes @ float(LIMB) ** np.arange(self.limbs)))
