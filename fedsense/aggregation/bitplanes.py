"""Lossless packing of a table of integers: each row takes only the bits that its range needs.

The bytes are each row's lowest value, each row's width in bits, and then the bit planes from the
least significant up, each for just the rows that are wide enough. A constant row has no planes.
"""

import numpy as np

from common.arrays import Array

MAX_WIDTH = 48
HEADER_BYTES_PER_ROW = 9


def pack(table: Array) -> bytes:
    """Pack a two-dimensional integer array."""
    lows = table.min(axis=1).astype("<i8")
    spans = table.max(axis=1) - lows
    widths = np.array([int(span).bit_length() for span in spans], dtype=np.uint8)
    rows, kind = np.flatnonzero(widths), np.min_scalar_type(int(spans.max()))
    # The subtraction may wrap in a narrow type, and wraps back when read as unsigned.
    offsets = (table[rows] - lows[rows, None].astype(table.dtype)).astype(kind)
    planes = [
        np.packbits(offsets & (1 << bit) != 0, axis=1)[widths[rows] > bit] for bit in range(widths.max())
    ]
    return b"".join(part.tobytes() for part in (lows, widths, *planes))


def unpack(data: bytes, shape: tuple[int, int]) -> Array:
    """Undo `pack`, in the narrowest signed type. Raises ValueError if the bytes do not fit `shape`."""
    count, length = shape
    lows, widths = np.frombuffer(data, "<i8", count), np.frombuffer(data, np.uint8, count, 8 * count)
    largest = max(
        -int(lows.min()),
        *(int(low) + 2 ** int(width) for low, width in zip(lows, widths, strict=True)),
        2 ** int(widths.max()),
    )
    if largest > 2**MAX_WIDTH:
        raise ValueError("the values are too wide")
    planes = np.frombuffer(data, np.uint8, offset=HEADER_BYTES_PER_ROW * count).reshape(
        int(widths.sum()), -(-length // 8)
    )
    kind, rows = np.min_scalar_type(-largest - 1), np.flatnonzero(widths | (lows != 0))
    values = np.zeros((len(rows), length), kind)
    for bit in reversed(range(widths.max())):
        plane, is_wide = np.zeros((len(rows), planes.shape[1]), np.uint8), widths[rows] > bit
        planes, plane[is_wide] = np.split(planes, [-is_wide.sum()])
        values += values
        values += np.unpackbits(plane, axis=1, count=length).view(np.int8)
    values += lows[rows, None].astype(kind)
    table = np.zeros(shape, kind)
    table[rows] = values
    return table
