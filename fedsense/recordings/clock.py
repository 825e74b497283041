"""Turning microseconds since a file's first row back into the file's own times."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}
EPOCH_SECONDS = (1e9, 4e9)  # 2001 to 2096


def epoch_unit(number: float) -> str | None:
    """Return the unit in which a number is a date of our time, if there is one."""
    seconds = {unit: number * size / 1e6 for unit, size in MICROSECONDS.items()}
    return next(
        (unit for unit, value in seconds.items() if EPOCH_SECONDS[0] < value < EPOCH_SECONDS[1]), None
    )


@dataclass(frozen=True)
class Clock:
    """`origin` is the first row's time: a number in `unit`, or an ISO date.

    A file with no time column counts seconds from 0, and its preamble may give the `start` since 1970.
    """

    origin: float | str = 0.0
    unit: str = "s"
    start: float = 0.0
    is_time_of_day: bool = False  # its date means nothing

    @property
    def position(self) -> float:
        """The origin in microseconds, since 1970 if it is a date, so that files can be compared."""
        if isinstance(self.origin, str):
            moment = datetime.fromisoformat(self.origin)
            return round(1e6 * moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
        return round(self.origin * MICROSECONDS[self.unit] + 1e6 * self.start)

    @property
    def is_dated(self) -> bool:
        return epoch_unit(self.position) == "us"

    @property
    def own_offset(self) -> float | None:
        """The seconds by which its dates say they are ahead of UTC; None if they are those on a wall."""
        if not isinstance(self.origin, str):
            return 0
        offset = datetime.fromisoformat(self.origin).utcoffset()
        return None if offset is None else offset.total_seconds()

    def at(self, microseconds: float) -> float | int | str:
        """Return the time as the file would write it. A time of day counts on past midnight: 25:10:00."""
        if self.is_time_of_day and not self.own_offset:
            minutes, rest = divmod(round(self.position + microseconds), 60_000_000)
            return f"{minutes // 60:02}:{minutes % 60:02}:{rest / 1e6:09.6f}".removesuffix("000")
        if isinstance(self.origin, str):
            moment = datetime.fromisoformat(self.origin) + timedelta(microseconds=microseconds)
            return moment.isoformat(timespec="microseconds" if moment.microsecond % 1000 else "milliseconds")
        value = round(self.origin + microseconds / MICROSECONDS[self.unit], 6 if self.unit == "s" else 3)
        return int(value) if self.unit != "s" and value == int(value) else value
