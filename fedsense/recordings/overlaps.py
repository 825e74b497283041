"""A participant's recordings that cover the same time, and so may be copies, or sensors of one recording."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np

from common.arrays import Array
from common.device_data import Samples
from common.errors import FedsenseError
from fedsense.recordings.files import Person, RecordingFile
from fedsense.recordings.index import SignalIndex
from fedsense.recordings.layout.wearers import merging_advice

SLACK = 1e6  # microseconds
OWN_START = 60e6  # a clock below this was started with its recording, and says nothing of when that was
SAMPLED_ROWS = 2000
UNIT_NUMBER = re.compile(r"(imu|sensor|unit|node|dot|dev|device)[\W_]*\d", re.IGNORECASE)
BY_ITSELF = "each a recording by itself, though their clocks all count from about 0"
SAME_TIME = (
    "{} covers the same time as {}, and is read after it, not beside it. If they are sensors of one "
    "recording, mark what differs with {{sensor}} in file-pattern."
)


def copied_rows(index: SignalIndex, signal: Samples, files: Sequence[RecordingFile]) -> Array:
    """Return the (first row, end) ranges that an earlier recording has too, and warn of every overlap.

    `files` has each recording's first.
    """
    recordings = index.findings.recordings
    found = [np.empty((0, 2), np.int64)]
    apart = []
    for later, earlier in sorted(_overlapping(index, files).items()):
        facts, other = recordings[later], recordings[earlier].name
        ranges = _shared_rows(index, signal, later, earlier)
        if not len(ranges):
            index.findings.warnings.append((facts.name, SAME_TIME.format(facts.name, other)))
            if files[later].is_assumed and _may_be_two_people(index, later, earlier):
                apart.append((files[later].name, files[earlier].name))
            continue
        cut, is_copy = index.split(ranges)
        cut.warn_of(is_copy, f"is a copy of {other}", "which are left out.")
        kept = 1 - np.diff(ranges).sum() / facts.rows
        facts.seconds.measured *= kept
        facts.seconds.filled *= kept
        facts.seconds.upsampled *= kept
        found.append(ranges)
    if apart:
        sensors = "If they are one person's sensors, mark what differs with {sensor}."
        cause = f"{apart[0][0]} and {apart[0][1]} were recorded at the same time."
        raise FedsenseError(f"{cause} {merging_advice(files, apart)} {sensors}")
    return np.concatenate(found)


def _may_be_two_people(index: SignalIndex, later: int, earlier: int) -> bool:
    """Not if one sensor made both, if they only touch, or in the hour that autumn's Sunday has twice."""
    pair = [index.findings.recordings[number] for number in (later, earlier)]
    serials = {facts.header.serial for facts in pair}
    if not all(facts.clock.is_dated for facts in pair) or (len(serials) == 1 and None not in serials):
        return False
    starts, ends = (
        [times[index.recordings == number] for number in (later, earlier)]
        for times in (index.moments, index.moments + index.durations)
    )
    since = max(map(np.min, starts))
    seconds = (min(map(np.max, ends)) - since) / 1e6
    moment = datetime.fromtimestamp(since / 1e6, UTC)
    is_repeated_hour = seconds < 3700 and moment.isoweekday() == 7 and moment.hour < 4
    return not is_repeated_hour and seconds > min(60, min(facts.rows for facts in pair) / index.rate / 2)


def _overlapping(index: SignalIndex, files: Sequence[RecordingFile]) -> dict[int, int]:
    """Return, for a recording, an earlier one that covers its time."""
    starts = index.moments
    ends = starts + index.durations
    firsts = np.full(len(files), np.inf)
    lasts = np.full(len(files), -np.inf)
    np.minimum.at(firsts, index.recordings, starts)
    np.maximum.at(lasts, index.recordings, ends)
    pairs: dict[int, int] = {}
    furthest: dict[Person, tuple[float, int]] = {}
    for at in np.argsort(starts, kind="stable").tolist():
        number = int(index.recordings[at])
        if firsts[number] >= OWN_START:
            reach, other = furthest.get(files[number].person, (-np.inf, number))
            if other != number and min(reach, ends[at]) - starts[at] > SLACK:
                pairs.setdefault(max(number, other), min(number, other))
            furthest[files[number].person] = max((reach, other), (ends[at], number))

    # Those that count from their own start are suspects if they are as long, and labelled and filed alike.
    labels: dict[int, set[int]] = {}
    for number, label in np.unique(np.c_[index.recordings, index.labels], axis=0).tolist():
        labels.setdefault(number, set()).add(label)
    own_start = np.flatnonzero(firsts < OWN_START).tolist()
    previous: dict[object, int] = {}
    for number in sorted(own_start, key=lambda number: lasts[number]):
        key = (files[number].person, files[number].folder, frozenset(labels[number]))
        other = previous.get(key, number)
        if other != number and lasts[number] - lasts[other] <= min(SLACK, 0.02 * lasts[number]):
            names = [files[each].stem for each in (number, other)]
            if UNIT_NUMBER.search(names[0]) or len({re.sub(r"\d+", "", name) for name in names}) > 1:
                pairs.setdefault(max(number, other), min(number, other))
        previous[key] = number
    if own_start[1:]:
        index.findings.forms += [(index.findings.recordings[number].name, BY_ITSELF) for number in own_start]
    return pairs


def _shared_rows(index: SignalIndex, signal: Samples, later: int, earlier: int) -> Array:
    """Return the ranges of a recording's rows that another has too: at the same times, with like values."""
    step = 1e6 / index.rate
    starts = index.moments
    ends = starts + index.durations
    is_earlier = index.recordings == earlier
    found = []
    difference = spread = 0.0
    for own in np.flatnonzero(index.recordings == later):
        for other in np.flatnonzero(is_earlier & (starts < ends[own]) & (ends > starts[own])):
            since = max(starts[own], starts[other])
            count = int((min(ends[own], ends[other]) - since) / step + 1e-3)
            first, their_first = (
                index.first_rows[at] + round((since - starts[at]) / step) for at in (own, other)
            )
            if count > 8:
                rows = np.linspace(0, count - 2, min(count - 1, SAMPLED_ROWS)).astype(int)
                values = signal[first + rows]
                difference += abs(values - signal[their_first + rows]).sum()
                spread += abs(values - values.mean(axis=0)).sum()
                found.append((first, first + count))
    return np.array(found if difference < 0.05 * spread else [], np.int64).reshape(-1, 2)
