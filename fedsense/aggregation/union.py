"""The union of the names that participants hold, from a sum that shows neither who has one nor how many do.

A name goes into three slots of a table as a random multiple of (1, its bytes, a checksum), modulo 2^32. Equal
names keep that ratio. So a slot with one name shows it, and it can then be taken out of its other slots.
"""

import hashlib
import secrets
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from common.arrays import Array
from common.specs import ArraySpec

MODULUS, COPIES, CHECK_BYTES = 2**32, 3, 4
TOO_LONG = b"\xff"  # which is no text, and stands for any name that does not fit


class NameTable(NamedTuple):
    slots: int
    width: int  # in bytes

    @property
    def spec(self) -> ArraySpec:
        return ArraySpec(
            (self.slots * (1 + self.width + CHECK_BYTES),), "int", -MODULUS / 2, MODULUS / 2, wraps=True
        )

    def _entry(self, name: bytes) -> tuple[list[int], Array]:
        """Return a name's slots, and what is multiplied."""
        hashed = hashlib.sha256(name).digest()
        part = self.slots // COPIES
        places = [copy * part + int.from_bytes(hashed[4 * copy :][:4]) % part for copy in range(COPIES)]
        content = b"\1" + name.ljust(self.width, b"\0") + hashed[-CHECK_BYTES:]
        return places, np.frombuffer(content, np.uint8).astype(np.int64)

    def of(self, names: Iterable[str]) -> Array:
        """Return one participant's part of the sum."""
        table = np.zeros((self.slots, 1 + self.width + CHECK_BYTES), np.int64)
        for name in {name.replace("\0", "").encode() for name in names}:
            places, entry = self._entry(name if len(name) <= self.width else TOO_LONG)
            table[places] += secrets.randbits(32) * entry
        return (table.ravel() + MODULUS // 2) % MODULUS - MODULUS // 2

    def names_in(self, total: Array) -> list[str] | None:
        """Return the names in a sum, or None if they are too many or too long for this table."""
        table = total.reshape(self.slots, -1).astype(np.int64) % MODULUS
        found: list[bytes] = []
        waiting = list(range(self.slots))
        while waiting and len(found) <= self.slots:
            row = table[waiting.pop()]
            factor = int(row[0])
            multiples = {factor * byte % MODULUS: byte for byte in range(256)}
            if len(multiples) < 256 or not all(value in multiples for value in row.tolist()):
                continue
            name = bytes(multiples[value] for value in row[1:-CHECK_BYTES].tolist()).rstrip(b"\0")
            places, entry = self._entry(name)
            if (factor * entry % MODULUS == row).all():
                table[places] = (table[places] - factor * entry) % MODULUS
                found.append(name)
                waiting += places
        if table.any() or TOO_LONG in found:
            return None
        return sorted(name.decode(errors="replace") for name in found)


# Most studies' names fit the first, which is small.
TABLES = (NameTable(60, 32), NameTable(1200, 4 * 200))
