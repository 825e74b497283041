"""Giving every sample its one true time.

Dates without a zone are those on the wearer's wall when the clock was set. At a change of the clocks a phone
jumps with the wall, and a logger runs on.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

import numpy as np

from common.arrays import Array
from fedsense.recordings.files import RecordingFile
from fedsense.recordings.index import OFFSET, RecordingFacts, SignalIndex

SLACK = 300  # seconds
LONGEST_PAUSE = 86_400  # between the files of one clock that nobody has set in between


def offset_at(moment: float, zone: tzinfo) -> float:
    """Return the seconds by which a zone is ahead of UTC."""
    return (datetime.fromtimestamp(moment, zone).utcoffset() or timedelta()).total_seconds()


def wall_offsets(wall: float, zone: tzinfo) -> list[float]:
    """Return a zone's offsets at a time on the wall, which differ if that time comes twice."""
    moment = datetime.fromtimestamp(wall, UTC).replace(tzinfo=zone)
    return [(moment.replace(fold=fold).utcoffset() or timedelta()).total_seconds() for fold in (0, 1)]


def zone_of(facts: RecordingFacts, name: str | None) -> tzinfo:
    """Return the wearer's zone: the one that is named, or else the one that a recording's clock is in."""
    if name:
        return ZoneInfo(name)
    own = facts.clock.own_offset
    return timezone(timedelta(seconds=(facts.header.offset or 0) if own is None else own))


def _next_offset(wall: float, end: float, offset: float, zone: tzinfo, *, may_jump: bool) -> float:
    """Return a clock's offset after a pause, which began at the moment `end`."""
    was_on_the_wall = offset_at(end - SLACK, zone) == offset
    goes_on = abs(wall - offset - end) <= SLACK
    if goes_on or not (may_jump and was_on_the_wall):
        return offset
    fitting = (own for own in wall_offsets(wall, zone) if wall - own >= end - SLACK)
    return next(fitting, wall_offsets(wall, zone)[0] if wall - offset < end - 3600 - SLACK else offset)


def with_true_times(index: SignalIndex, files: Sequence[RecordingFile], name: str | None) -> SignalIndex:
    """Note each stretch's offset from UTC. `files` has each recording's first."""
    recordings = index.findings.recordings
    starts = index.starts / 1e6
    lengths = index.durations / 1e6
    offsets = np.zeros(len(starts))
    dated = np.flatnonzero(index.is_dated)
    firsts = np.full(len(recordings), np.inf)
    np.minimum.at(firsts, index.recordings[dated], starts[dated])
    last: dict[object, int] = {}
    for at in dated[np.argsort(firsts[index.recordings[dated]], kind="stable")].tolist():
        number = index.recordings[at]
        facts = recordings[number]
        if facts.clock.own_offset is not None:
            continue
        zone = zone_of(facts, name if facts.header.offset is None else None)
        offsets[at] = wall_offsets(starts[at], zone)[0]
        before = last.get(files[number].person)
        if before is not None and facts.header.offset is None:
            end = starts[before] - offsets[before] + lengths[before]
            pause = starts[at] - offsets[before] - end
            is_set_once = facts.header.is_set_once
            if index.recordings[before] == number or pause < (SLACK if is_set_once else LONGEST_PAUSE):
                offsets[at] = _next_offset(starts[at], end, offsets[before], zone, may_jump=not is_set_once)
        last[files[number].person] = at
    stretches = index.stretches.copy()
    stretches[:, OFFSET] = np.rint(1e6 * offsets)
    index = replace(index, stretches=stretches)
    is_unset = ~index.is_dated & np.isin(index.recordings, index.recordings[dated])
    index.warn_of(is_unset, "has a clock that is not set", "which belong to no day.")
    return index


def laps_of(moments: Array, durations: Array) -> Array:
    """Number some ranges by the times that their clock has gone back before them."""
    return np.cumsum(np.append(False, moments[1:] < (moments + durations)[:-1] - 1e6))
