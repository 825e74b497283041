"""How a private run reads and chooses samples. Under noise, nothing that shows may depend on one unit."""

from typing import NamedTuple

import numpy as np

from common.arrays import Array, digest
from common.settings import Settings
from fedsense.data.holdout import hold_out_by_place
from fedsense.data.training_windows import TrainingWindows
from fedsense.recordings.signal import READING_KEYS, Reading
from fedsense.registry import method_class

LEAST_OF_A_CLASS = 5  # windows, under secure sums. The sum of fewer would show them
SLOTS_TOGETHER = 3  # are held out or trained on alike, since neighbours resemble each other


class HiddenDeviceWindows(TrainingWindows):
    reading = Reading(parser="fedsense.recordings.declared:DeclaredParser")

    def require_some(self) -> None:
        """Even that it has none is a secret."""


class HiddenWindows(HiddenDeviceWindows):
    """Each window is a slot of the clock, and is held out by its place alone."""

    reading = Reading(parser="fedsense.recordings.slots:SlotParser", keys=(*READING_KEYS, "window"))

    def hold_out(self, pool: Array, share: float, *, is_validation: bool) -> tuple[Array, Array]:
        places = self._places()[pool]
        if is_validation:
            held = hold_out_by_place(places, share, salt=0.5)
        else:
            held = hold_out_by_place(places // SLOTS_TOGETHER, share)
        return ~held, held

    def _places(self) -> Array:
        """Return each window's slot. Where rows are counted, a lost one would shift that, so a digest."""
        index = self.signal.index
        recordings = index.findings.recordings
        numbers = self.windows.times.recordings
        origins = np.array([facts.clock.position for facts in recordings])[numbers]
        length = self.settings.window * 1e6 / index.rate
        places = np.rint((origins + self.windows.times.starts) / length).astype(np.int64)
        for at in np.flatnonzero(np.array([facts.counts_rows for facts in recordings], bool)[numbers]):
            places[at] = int(digest(self.windows[at : at + 1])[:8], 16)
        return np.asarray(places)


def windows_class(settings: Settings) -> type[TrainingWindows]:
    """Return how a run reads and cuts recordings."""
    if settings.dp_unit == "window":
        return HiddenWindows
    return HiddenDeviceWindows if settings.dp_epsilon else TrainingWindows


class Limits(NamedTuple):
    """Which samples take part: those so many steps `apart`, and of a class that has enough of them."""

    has_only_named_classes: bool
    apart: int
    least_of_a_class: int
    thins_unlabelled: bool


def limits_of(settings: Settings, *, is_real: bool) -> Limits:
    is_own = settings.dataset == "recordings" or is_real
    # Recordings come cut into slots already.
    is_thinned = settings.dp_unit == "window" and settings.dataset != "recordings"
    is_masked = settings.secure_sum and is_own and not settings.dp_epsilon
    return Limits(
        bool(settings.classes or (settings.dp_epsilon and is_own)),
        -(-settings.window // settings.hop) if is_thinned else 1,
        max(settings.min_count, LEAST_OF_A_CLASS * is_masked),
        not settings.dp_epsilon and method_class(settings.strategy).supervised,
    )
