"""What a column's first cells say of it, where its name says nothing."""

import re
from functools import cached_property

import numpy as np

from common.arrays import Array
from fedsense.recordings.table.dialect import MISSING, NUMBER

LOOKS_LIKE_A_TIME = re.compile(r".*\d:\d\d?:\d\d?.*|\d+:[0-5]\d[.,]\d+")
ENOUGH_ROWS = 16
MAX_SENSORS = 16
MOST = 0.9


class Cells:
    """The filled cells of one column of a table's head."""

    def __init__(self, column: Array) -> None:
        self.words = [cell for value in column if (cell := str(value).strip()).casefold() not in MISSING]

    @cached_property
    def is_text(self) -> bool:
        return bool(self.words) and not any(map(NUMBER.fullmatch, self.words))

    @cached_property
    def numbers(self) -> Array:
        plain = (
            word.replace(",", ".").replace("\u2212", "-") for word in self.words if NUMBER.fullmatch(word)
        )
        return np.array([float(word) for word in plain])

    @property
    def is_dates(self) -> bool:
        return self.is_text and any(map(LOOKS_LIKE_A_TIME.fullmatch, self.words[:3]))

    @property
    def is_whole_numbers(self) -> bool:
        """Whether they are written without a fraction."""
        return bool(self.words) and all(re.fullmatch(r"-?\d+", word) for word in self.words)

    @property
    def takes_turns(self) -> bool:
        """Whether a few values keep coming back, as the names of interleaved sensors do."""
        kinds = len(set(self.words))
        turns = sum(word != before for before, word in zip(self.words, self.words[1:], strict=False))
        return 2 <= kinds <= MAX_SENSORS and turns >= 2 * kinds and 3 * kinds <= len(self.words)

    @property
    def is_measured(self) -> bool:
        """Whether nearly every cell holds another number, perhaps with a unit."""
        distinct = set(self.words)
        return len(distinct) > ENOUGH_ROWS and all(
            re.match(r"[-+\u2212]?\d*[.,]\d", word) for word in distinct
        )

    @property
    def counts(self) -> bool:
        """Whether they go up by one whole number, but for a few wraps and skips."""
        steps = np.diff(self.numbers)
        if len(steps) < ENOUGH_ROWS or (self.numbers % 1).any():
            return False
        # A packet's number goes up by one every few rows.
        changes = np.flatnonzero(steps)
        if len(changes) >= 4 and (steps[changes] == 1).all() and len(set(np.diff(changes))) == 1:
            return True
        step = np.median(steps)
        # Rows may be lost, and the count may wrap as often as every 16. It never stands still.
        is_lossy = (steps == step).mean() >= 0.5 and (steps > 0).mean() >= 0.8 and steps.all()
        return bool(
            step > 0
            and ((steps == step).mean() >= MOST or (is_lossy and not (steps[steps > 0] % step).any()))
        )

    @property
    def ticks(self) -> bool:
        """Whether they go up as a clock does: steadily, or in bursts from a large number."""
        steps = np.diff(self.numbers)
        if len(steps) < ENOUGH_ROWS // 2 or (steps >= 0).mean() < MOST or not (steps > 0).any():
            return False
        step = np.median(steps)
        is_steady = step > 0 and (abs(steps - step) <= step / 4).mean() >= MOST
        return bool(is_steady or np.median(self.numbers) > 1e8)

    def keeps_pace_with(self, clock: "Cells") -> bool:
        """Whether they are a second clock: one that goes as fast, in a unit of time."""
        if not self.ticks:
            return False
        if len(clock.numbers) != len(self.numbers):
            return bool(self.numbers[0] > 1e8)
        spans = [cells.numbers[-1] - cells.numbers[0] for cells in (self, clock)]
        powers = np.log10(spans[0] / spans[1]) / 3 if min(spans) > 0 else 0.5
        return bool(abs(powers - round(powers)) < 0.003 or self.numbers[0] > 1e8)
