"""Cross-validation from sums: a fold's model comes from the other folds' totals, with no further training."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

from common.device_data import Part
from common.errors import FedsenseError
from common.settings import FOLDS
from common.steps import State, Step, Total
from fedsense.aggregation.aggregator import Unit


@dataclass(frozen=True)
class Fold:
    """Some participants, and which part of their samples."""

    units: tuple[Unit, ...]
    part: Part = "all"

    @cached_property
    def numbers(self) -> dict[str, tuple[int, ...]]:
        """The numbers of each device's units."""
        found: dict[str, tuple[int, ...]] = {}
        for unit in self.units:
            found |= {device: (*found.get(device, ()), unit.number) for device in unit.devices}
        return found

    def quorum(self, needed: int) -> int:
        """Return how many devices it should wait for, when all folds together need so many."""
        return needed if self.part != "all" else -(-needed // FOLDS)


def folds_of(units: Sequence[Unit], least: int) -> list[Fold]:
    """Deal the participants into folds or, if those would be under `least`, split each one's time."""
    labelled = [unit for unit in units if unit.has_labels]
    others = [unit for unit in units if not unit.has_labels]
    count = min(FOLDS, len(labelled))
    if count < least:
        return [Fold(tuple(units), "late"), Fold(tuple(units), "early")]
    return [Fold((*labelled[at::count], *others[at::count])) for at in range(count)]


def together(totals: Sequence[Total]) -> Total:
    """Return the sum of some folds' sums."""

    def add(first: Total, second: Total) -> Total:
        arrays = {name: array + second.arrays[name] for name, array in first.arrays.items()}
        count = first.count + second.count
        return replace(
            first,
            arrays=arrays,
            count=count,
            devices=first.devices + second.devices,
            remarks=first.remarks + second.remarks,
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
            others = [total for own, total in totals.items() if own != fold]
            if others and (any(total.count for total in others) or not step.is_optional):
                try:
                    self.states[fold] = step.update(self.states[fold], together(others))
                except FedsenseError:
                    del self.states[fold]

    def description(self, known: Sequence[str], may_be_known: bool) -> dict[str, object]:
        """Return what the summary says of whom the score is on. `init-model` has learnt from the `known`."""
        are_new = self.is_by_device and not known
        side = "people" if self.is_by_device else "later"
        return {
            "scored_on": side,
            "wearers_are_new": None if are_new and may_be_known else are_new,
            "folds": len(self.states),
        }
