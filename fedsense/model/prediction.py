"""What a model says of a stretch of a recording."""

from typing import NamedTuple


class _Answer(NamedTuple):
    start: float | str
    end: float | str
    label: str
    confidence: float


class Prediction(_Answer):
    """A time range of a recording, in its own times or else in seconds, and what it shows.

    `recording` names it if the source holds several. It is not one of the tuple's four items.
    """

    recording: str | None = None


UNKNOWN_LABEL = "unknown"
