"""What a sensor's own file gives, whoever made the sensor."""

import re
from typing import NamedTuple

import numpy as np

from common.arrays import Array
from common.errors import FedsenseError

PLACEMENTS = {
    "wrist": r"wrist",
    "hip": r"\bhip|waist",
    "thigh": r"thigh",
    "other": r"ankle|chest|back|arm|head|other",
}


class Header(NamedTuple):
    """What a file states of its sensor. `offset` is its clock's from UTC, in seconds.

    A clock that `is_set_once` runs on through a change of the clocks, as a phone's does not.
    """

    serial: str | None = None
    offset: int | None = None
    placement: str | None = None
    is_set_once: bool = False


class DecodedSamples(NamedTuple):
    """`values` has acceleration in g, and then any rotation in degrees a second."""

    nanoseconds: Array = np.empty(0, np.int64)
    values: Array = np.empty((0, 3), np.float32)
    rate: float | None = None
    header: Header = Header()
    others: tuple[str, ...] = ()  # what else the sensor recorded
    damage: tuple[str, ...] = ()


def placement_in(text: str | None) -> str | None:
    """Return the value of `placement` that words such as 'left wrist' stand for."""
    return next(
        (name for name, words in PLACEMENTS.items() if re.search(words, text or "", re.IGNORECASE)), None
    )


def offset_in(text: str | None) -> int | None:
    """Return the seconds in 'GMT -04:00' or '02:00:00'."""
    match = re.fullmatch(r"(?:GMT|UTC)? *([+-]?) *(\d\d?)(?::(\d\d))?(?::00)?", (text or "").strip())
    if not match or int(match[2]) > 14:
        return None
    return (-1 if match[1] == "-" else 1) * (3600 * int(match[2]) + 60 * int(match[3] or 0))


def twelve_bit_values(packed: Array) -> Array:
    """Return the signed numbers in bytes, two for every three, along the last axis."""
    first, middle, last = (packed[..., at::3].astype(np.int16) for at in range(3))
    pairs = np.stack([first << 8 | middle, middle << 12 | last << 4], axis=-1)
    return np.asarray(pairs >> 4).reshape(*packed.shape[:-1], -1)


def unreadable(name: str, cause: object) -> FedsenseError:
    """Return the error for a file that gives no samples."""
    return FedsenseError(
        f"{name} cannot be read as an Axivity, ActiGraph or GENEActiv file: {str(cause)[:200].rstrip('.')}. "
        "Convert it to CSV with its maker's software, or move it out of the folder."
    )
