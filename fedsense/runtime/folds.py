"""Cross-validation from sums: a fold's model comes from the other folds' totals, with no further training."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

from common.device_data import Part
from common.errors import FedsenseError
from common.settings import FOLDS
from common.steps import State, Step, Total
from fedsense.aggregation.private.neighbours import LEAST_UPLOADS


@dataclass(frozen=True)
class Fold:
    """Some devices, and which part of their samples."""

    devices: tuple[str, ...]
    part: Part = "all"


def folds_of(devices: Sequence[str], labelled: Sequence[str], *, is_masked: bool) -> list[Fold]:
    """Deal the devices into folds or, if they are too few, split each one's time.

    A masked fold has one device more than a sum needs, since one may drop out.
    """
    count = min(FOLDS, len(labelled) // (LEAST_UPLOADS + 1 if is_masked else 1))
    if count < (2 if is_masked else FOLDS):
        return [Fold(tuple(devices), "late"), Fold(tuple(devices), "early")]
    others = tuple(device for device in devices if device not in labelled)
    folds = [Fold(tuple(labelled[at::count])) for at in range(count)]
    return [replace(fold, devices=fold.devices + others[at::count]) for at, fold in enumerate(folds)]


def together(totals: Sequence[Total]) -> Total:
    """Return the sum of some folds' sums."""

    def add(first: Total, second: Total) -> Total:
        arrays = {name: array + second.arrays[name] for name, array in first.arrays.items()}
        return replace(
            first, arrays=arrays, count=first.count + second.count, devices=first.devices + second.devices
        )

    return reduce(add, totals)


class CrossValidation:
    """Follows the finishing steps with a state for each fold that will be scored."""

    def __init__(self, folds: list[Fold], state: State) -> None:
        self.folds, self.is_by_device = folds, folds[0].part == "all"
        self.states = dict.fromkeys(folds if self.is_by_device else folds[:1], state)

    def splits(self, index: int) -> bool:
        """Return whether a step is summed fold by fold. Within a wearer's time, only the labels need be."""
        return bool(self.states) and (self.is_by_device or not index)

    def update(self, step: Step, totals: dict[Fold | None, Total]) -> None:
        """Take the totals by fold, or the whole under None. A fold that others cannot teach is not scored."""
        for fold in list(self.states):
            if others := [total for own, total in totals.items() if own != fold]:
                try:
                    self.states[fold] = step.update(self.states[fold], together(others))
                except FedsenseError:
                    del self.states[fold]

    def description(self, known: Sequence[str]) -> dict[str, object]:
        """Return what the summary says of whom the score is on. `init-model` has learnt from the `known`."""
        side = "people" if self.is_by_device else "later"
        return {
            "scored_on": side,
            "wearers_are_new": self.is_by_device and not known,
            "folds": len(self.states),
        }
