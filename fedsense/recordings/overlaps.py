"""Noticing recordings of one device that cover the same time, and so may be its sensors, or copies."""

import re
from collections.abc import Sequence

import numpy as np

from common.arrays import Array
from fedsense.recordings.files import RecordingFile
from fedsense.recordings.index import FIRST_ROW, LABEL, RECORDING, START_TIME, RecordingFacts, Remark

SLACK = 1e6  # microseconds
OWN_START = 60e6  # a clock below this was started with its recording, and says nothing of when that was
UNIT_NUMBER = re.compile(r"(imu|sensor|unit|node|dot|dev|device)[\W_]*\d", re.IGNORECASE)


def overlaps(
    facts: Sequence[RecordingFacts],
    files: Sequence[RecordingFile],
    stretches: Array,
    row_count: int,
    rate: float,
) -> tuple[dict[int, int], list[Remark]]:
    """Return, for a recording, an earlier one that covers its time; and forms for those that only count
    alike.
    """
    numbers = stretches[:, RECORDING]
    starts = np.array([each.clock.position for each in facts])[numbers] + stretches[:, START_TIME]
    ends = starts + np.diff(stretches[:, FIRST_ROW], append=row_count) * 1e6 / rate
    firsts, lasts = np.full(len(facts), np.inf), np.full(len(facts), -np.inf)
    np.minimum.at(firsts, numbers, starts)
    np.maximum.at(lasts, numbers, ends)
    pairs: dict[int, int] = {}
    furthest: dict[str, tuple[float, int]] = {}
    for at in np.argsort(starts, kind="stable").tolist():
        number = int(numbers[at])
        if firsts[number] >= OWN_START:
            reach, other = furthest.get(device := files[facts[number].files[0]].device, (-np.inf, number))
            if other != number and min(reach, ends[at]) - starts[at] > SLACK:
                pairs.setdefault(max(number, other), min(number, other))
            furthest[device] = max((reach, other), (ends[at], number))

    # Those that count from their own start are suspects if they are as long, and labelled and filed alike.
    labels: dict[int, set[int]] = {}
    for number, label in np.unique(stretches[:, [RECORDING, LABEL]], axis=0).tolist():
        labels.setdefault(number, set()).add(label)
    own_start = sorted(np.flatnonzero(firsts < OWN_START).tolist(), key=lambda number: lasts[number])
    previous: dict[object, int] = {}
    for number in own_start:
        file = files[facts[number].files[0]]
        other = previous.get(key := (file.device, file.folder, frozenset(labels[number])), number)
        if other != number and lasts[number] - lasts[other] <= min(SLACK, 0.02 * lasts[number]):
            names = [files[facts[each].files[0]].stem for each in (number, other)]
            if UNIT_NUMBER.search(names[0]) or len({re.sub(r"\d+", "", name) for name in names}) > 1:
                pairs.setdefault(max(number, other), min(number, other))
        previous[key] = number
    form = "each a recording by itself, though their clocks all count from about 0"
    return pairs, [(facts[number].name, form) for number in sorted(own_start) if len(own_start) > 1]
