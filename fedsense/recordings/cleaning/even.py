"""A recording's sources as one even signal of the wanted channels."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

import numpy as np

from common.errors import FedsenseError
from common.names import fold, listing
from common.settings import Settings
from fedsense.recordings.axes import Meaning
from fedsense.recordings.cleaning.channels import ChannelPart, Sensor, leader, locate
from fedsense.recordings.cleaning.joining import Follower, Joiner, Spool
from fedsense.recordings.cleaning.resampling import MAX_UPSAMPLING, Piece, Resampler, Segmenter
from fedsense.recordings.cleaning.sources import SensorSource
from fedsense.recordings.cleaning.track import SURVEY_ROWS, Track
from fedsense.recordings.clock import Clock
from fedsense.recordings.notes import Log
from fedsense.recordings.rows import Rows

SPOOL_MEMORY = 2**24
LIVE_WAIT = 4e6  # microseconds for which a stream's leading sensor waits for a silent one
LOST_SHARE = 0.05  # of a sensor's time; to lose more in the join is worth a warning
MAX_ROW_DIFFERENCE = 0.01  # between files that are joined on row


@dataclass
class Member:
    """A sensor of the recording, which may go on in a later file."""

    sensor: Sensor
    track: Track
    segmenter: Segmenter
    spool: Spool | None = None
    waiting: list[Piece] = field(default_factory=list)

    def follower(self, rows: Rows) -> Follower:
        assert self.track.pace is not None
        return Follower(rows, self.track.pace.step, self.track.max_gap)


class EvenSignal:
    """Gives `settings.channels` at `rate` Hz, or at the leading sensor's own without one.

    `clock` and `rate` are known from the first piece on, and `warnings` after the last.
    """

    def __init__(
        self, name: str, settings: Settings, rate: float | None, known: Mapping[Meaning, str] | None = None
    ) -> None:
        self._name, self._settings, self._known = name, settings, known or {}
        self.changes: dict[str, str] = {}  # how each channel was converted, if it was
        self.rate, self.clock = rate or 0.0, Clock()
        self.rows_a_step = 1.0  # of the table, for each row of the signal
        self._warnings: list[str] = []
        self._members: list[Member] = []
        self._columns: list[str] = []

    @property
    def warnings(self) -> list[str]:
        log = Log(self._name)
        text = "it lies too far in time from the rows around it to be a signal, and is part of a gap."
        log.note("lone", self._resampler.lone_rows, text)
        return [*log.warnings(), *self._warnings]

    @property
    def gaps(self) -> int:
        """The number of gaps so far. Rows that are too far apart make one even before the signal begins."""
        return max(self._joiner.segments - 1, int(bool(self._resampler.lone_rows)))

    @property
    def empty_cells(self) -> dict[str, int]:
        """The number of each channel's empty cells, where it has any."""
        counts = [self._members[own[0].sensor].track.empty_cells[own[0].column] for own in self._parts]
        return {
            name: int(count) for name, count in zip(self._settings.channels, counts, strict=True) if count
        }

    @property
    def filled_seconds(self) -> float:
        """How much of the signal stands for lost rows or empty cells, in the sensor that has most."""
        return max(m.segmenter.missing / 1e6 + m.track.filled_rows / m.sensor.rate for m in self._members)

    @property
    def counts_rows(self) -> bool:
        return not self._members[0].track.timing.column

    @property
    def slowest_rate(self) -> float:
        return min(member.sensor.rate for member in self._members)

    def from_files(self, sources: Iterable[SensorSource], count: int) -> Iterator[Piece]:
        """Yield the signal of a recording's `count` files."""
        if count > 1:
            return self._from_many(sources)
        return (piece for source in sources for piece in self.from_one(source))

    def from_one(self, source: SensorSource) -> Iterator[Piece]:
        """Yield a table's signal; as its rows come, unless it is a file of several sensors."""
        is_spooled = source.is_interleaved and not source.table.is_live
        return self._from_many([source]) if is_spooled else self._as_it_comes(source)

    def _as_it_comes(self, source: SensorSource) -> Iterator[Piece]:
        self._columns = source.columns.names
        early: list[tuple[Track, Rows]] = []
        is_known = False
        for ready in source.blocks():
            if not is_known:
                early += ready
                sensors = [source.sensor_of(track) for track in source.tracks]
                with suppress(FedsenseError):  # a sensor that has not begun yet may have the rest
                    is_known = bool(self._locate(sensors))
                if (
                    not is_known
                    and sum(len(rows) for _, rows in early) < SURVEY_ROWS * source.is_interleaved + 1
                ):
                    continue
                self._choose([self._member(source, track) for track in source.tracks])
                ready, early, is_known = early, [], True
            yield from self._joined_so_far(ready, is_last=False)
        if not is_known:
            self._choose([self._member(source, track) for track in source.tracks])
        yield from self._joined_so_far(early, is_last=True)

    def _from_many(self, sources: Iterable[SensorSource]) -> Iterator[Piece]:
        """Yield the signal of files that are read to their ends first, as their rows may be in any order."""
        with ExitStack() as stack:
            scratch = stack.enter_context(tempfile.SpooledTemporaryFile(SPOOL_MEMORY))
            members: dict[str, Member] = {}
            for source in sources:
                self._columns += source.columns.names
                for track, rows in (each for ready in source.blocks() for each in ready if each[0].channels):
                    if (member := members.get(fold(track.sensor or ""))) is None:
                        member = members[fold(track.sensor or "")] = self._member(source, track)
                        member.spool = Spool(scratch, len(track.channels))
                    assert member.spool is not None
                    if list(map(fold, track.channels)) != list(map(fold, member.track.channels)):
                        raise FedsenseError(
                            f"{source.table.name} has other channels than its sensor's earlier file."
                        )
                    shift = track.timing.clock.position - member.track.timing.clock.position
                    for piece in member.segmenter.push(rows.at(rows.times + shift)):
                        member.spool.add(piece)
            self._choose(list(members.values()))
            yield from self._joined_spools()

    def _member(self, source: SensorSource, track: Track) -> Member:
        assert track.pace is not None
        self.rate = self.rate or 1e6 / track.pace.step
        return Member(source.sensor_of(track), track, Segmenter(track.pace.step, track.max_gap, self.rate))

    def _locate(self, sensors: list[Sensor]) -> list[list[ChannelPart]]:
        settings = self._settings
        return locate(settings.channels, sensors, settings.units, self._known, self._name, self._columns)

    def _choose(self, members: list[Member]) -> None:
        """Keep the sensors that have wanted channels, the leading one first."""
        parts = self._locate([member.sensor for member in members])
        used = sorted({part.sensor for own in parts for part in own})
        used.insert(0, used.pop(leader([members[number].sensor for number in used])))
        self._members = [members[number] for number in used]
        self._parts = [[part._replace(sensor=used.index(part.sensor)) for part in own] for own in parts]
        pairs = zip(self._settings.channels, parts, strict=True)
        self.changes = {name: own[0].change for name, own in pairs if own[0].change}
        self._joiner = Joiner(self._parts)
        self._resampler = Resampler(self._name, self.rate)
        lead = self._members[0].track
        assert lead.pace is not None
        self.clock, self.rows_a_step = lead.timing.clock, sum(m.sensor.rate for m in members) / self.rate
        if self.rate > MAX_UPSAMPLING * 1e6 / lead.pace.step:
            raise FedsenseError(
                f"{self._name} has {1e6 / lead.pace.step:.3g} rows a second, too few to give {self.rate:g} "
                "Hz. Check time-unit and sample-rate."
            )

    def _joined_so_far(self, ready: list[tuple[Track, Rows]], *, is_last: bool) -> Iterator[Piece]:
        lead, *others = self._members
        for member in self._members:
            for rows in (rows for track, rows in ready if track is member.track):
                pieces = member.segmenter.push(rows)
                member.waiting += map(self._resampler.push, pieces) if member is lead else pieces
        while lead.waiting:
            piece, count = lead.waiting.pop(0), None
            if not len(piece.rows):
                continue
            times = piece.rows.times
            nearby = [_first_stretch(other, times[0]) for other in others]
            if others and not (is_last or any(each.follows_gap for each in lead.waiting)):
                latest = max(each.rows.times.max(initial=-np.inf) for each in [piece, *lead.waiting])
                known = min(rows.times.max(initial=-np.inf) for rows in nearby)
                count = int(np.searchsorted(times, max(known, latest - LIVE_WAIT), side="right"))
            followers = [other.follower(rows) for other, rows in zip(others, nearby, strict=True)]
            yield from self._joiner.push(Piece(piece.rows[:count], piece.follows_gap), followers)
            if count is not None and count < len(times):
                lead.waiting.insert(0, Piece(piece.rows[count:], piece.follows_gap and not count))
                return

    def _joined_spools(self) -> Iterator[Piece]:
        others = self._members[1:]
        laps = [member.spool.laps() for member in self._members if member.spool]
        seconds = [sum(lap.seconds for lap in own) for own in laps]
        shifts = [other.track.timing.clock.position - self.clock.position for other in others]
        self._check_clocks(seconds)
        for lead_lap, *other_laps in zip(*laps, strict=False):
            for piece in map(self._resampler.push, lead_lap):
                if not len(piece.rows):
                    continue
                followers = []
                for other, lap, shift in zip(others, other_laps, shifts, strict=True):
                    start, end = piece.rows.times[[0, -1]] - shift + other.track.max_gap * np.array([-1, 1])
                    rows = lap.around(start, end)
                    followers.append(other.follower(rows.at(rows.times + shift)))
                yield from self._joiner.push(piece, followers)
        names, joined = (
            listing(member.sensor.name for member in self._members),
            self._joiner.joined_rows / self.rate,
        )
        if others and not joined:
            raise FedsenseError(
                f"{self._name}: the sensors {names} share no time. If their clocks differ but their rows "
                "match, set time-column=none and sample-rate."
            )
        if others and max(seconds) - joined > max(LOST_SHARE * max(seconds), 1):
            self._warnings.append(
                f"{self._name}: the sensors {names} share {joined:.1f} s of {max(seconds):.1f} s. The rest "
                "is left out."
            )

    def _check_clocks(self, seconds: list[float]) -> None:
        untimed = [
            m.sensor.name
            for m in self._members
            if not (m.track.timing.column or m.track.timing.clock.position)
        ]
        if untimed and len(untimed) < len(self._members):
            raise FedsenseError(
                f"{self._name}: {listing(untimed)} has no times, and the other sensors have. To join them on "
                "row, set time-column=none and sample-rate."
            )
        if untimed and np.ptp(seconds) > max(MAX_ROW_DIFFERENCE * max(seconds), 5 / self.rate):
            counts = listing(
                f"{m.sensor.name} {round(s * m.sensor.rate) + 1:,}"
                for m, s in zip(self._members, seconds, strict=True)
            )
            raise FedsenseError(
                f"{self._name}: the sensors have no times, and too different numbers of rows to be joined on "
                f"row: {counts}. Add a time column, or cut them to one length."
            )


def _first_stretch(member: Member, time: float) -> Rows:
    """Return a live follower's rows from about `time` on, as far as they are in order. Forget the earlier."""
    rows = Rows.joined([Rows.none(len(member.track.channels)), *(piece.rows for piece in member.waiting)])
    stretches = rows.split(np.flatnonzero(np.diff(rows.times) < 0) + 1)
    reach = member.track.max_gap
    while (
        len(stretches) > 1 and not stretches[0].times[0] - LIVE_WAIT <= time <= stretches[0].times[-1] + reach
    ):
        del stretches[0]
    stretches[0] = stretches[0][max(int(np.searchsorted(stretches[0].times, time - reach)) - 1, 0) :]
    member.waiting = [Piece(stretch, True) for stretch in stretches]
    return stretches[0]
