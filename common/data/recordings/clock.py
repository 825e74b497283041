"""Turning microseconds since a file's first row back into the file's own times."""

from dataclasses import dataclass
from datetime import datetime, timedelta

MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}


@dataclass(frozen=True)
class Clock:
    """`origin` is the first row's time: a number in `unit`, or an ISO date."""

    origin: float | str = 0.0
    unit: str = "s"

    def at(self, microseconds: float) -> float | int | str:
        """Return the time as the file would write it."""
        if isinstance(self.origin, str):
            moment = datetime.fromisoformat(self.origin) + timedelta(microseconds=microseconds)
            return moment.isoformat(timespec="microseconds" if moment.microsecond % 1000 else "milliseconds")
        value = round(self.origin + microseconds / MICROSECONDS[self.unit], 6 if self.unit == "s" else 3)
        return int(value) if self.unit != "s" and value == int(value) else value
