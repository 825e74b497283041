"""From a recording's own clock to moments, and from moments to the wearer's days."""

from datetime import UTC, date, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from common.errors import FedsenseError
from fedsense.recordings.clock import Clock

CLOCK_CHANGE_SLACK = 300  # seconds


def zone_named(name: str) -> tzinfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise FedsenseError(f"timezone '{name}' is not known. Write it like Europe/London or UTC.") from None


def midnight(day: date, zone: tzinfo) -> float:
    """Return the moment at which a day begins, in seconds since 1970."""
    return datetime.combine(day, time(), zone).timestamp()


class LocalTime:
    """Gives a dated recording's times in seconds since 1970. `zone` is the wearer's, as far as it is known.

    Dates without a zone are the wearer's own. A logger's clock then runs on through a change of the clocks,
    while a phone's jumps by the hour.
    """

    def __init__(self, clock: Clock, zone: tzinfo | None) -> None:
        stated = datetime.fromisoformat(clock.origin).tzinfo if isinstance(clock.origin, str) else UTC
        self.zone, self._origin = zone or stated or UTC, clock.position / 1e6
        self.is_assumed = zone is None and stated == UTC
        self._is_wall_clock, self._latest = stated is None, -float("inf")
        self._offset = self._offsets(self._origin)[0] if self._is_wall_clock else 0.0

    def _offsets(self, wall: float) -> list[float]:
        """Return the zone's offsets at a time on the wall, which differ if that time comes twice."""
        moment = datetime.fromtimestamp(wall, UTC).replace(tzinfo=self.zone)
        return [(moment.replace(fold=fold).utcoffset() or timedelta()).total_seconds() for fold in (0, 1)]

    def moments(self, start: float, end: float) -> tuple[float, float]:
        """Take the next range, in microseconds since the first row."""
        first, last = self._origin + start / 1e6, self._origin + end / 1e6
        if self._is_wall_clock and abs(first - self._offset - self._latest) > CLOCK_CHANGE_SLACK:
            fitting = (o for o in self._offsets(first) if abs(first - o - self._latest) <= CLOCK_CHANGE_SLACK)
            self._offset = next(fitting, self._offset)
        self._latest = last - self._offset
        return first - self._offset, self._latest
