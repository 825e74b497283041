"""Choosing each arm's settings on validation data, with the same number of tries for each."""

import itertools
from dataclasses import dataclass

from common.options import Overrides, given
from common.randomness import generator
from fedsense.study.cells import CellStore
from fedsense.study.plan import Arm, Cell, Tuning


@dataclass(frozen=True)
class Choice:
    """The settings chosen for an arm, and each candidate's mean validation accuracy; None if it failed."""

    overrides: Overrides
    trials: list[tuple[Overrides, float | None]]


def candidates(tuning: Tuning, row: str) -> list[Overrides]:
    """Return at most `trials` points of the row's space: the first value of each key, then a seeded draw."""
    space = tuning.space | tuning.extra_space.get(row, {})
    rng = generator(0, "tuning")
    draws = itertools.chain(
        [tuple(values[0] for values in space.values())],
        (
            tuple(values[rng.integers(len(values))] for values in space.values())
            for _ in range(200 * tuning.trials)
        ),
    )
    return [
        given(dict(zip(space, point, strict=True))) for point in list(dict.fromkeys(draws))[: tuning.trials]
    ]


def choose_settings(arms: list[Arm], tuning: Tuning, store: CellStore) -> list[Choice]:
    """Return a choice for each arm. The test side is never loaded into these runs."""

    def cells(arm: Arm, candidate: Overrides) -> list[Cell]:
        extra = {**given(tuning.settings), **candidate, "evaluate-on": "validation"}
        return [arm.cell(seed, extra) for seed in range(tuning.seeds)]

    plans = [
        [(candidate, cells(arm, candidate)) for candidate in candidates(tuning, arm.row)] for arm in arms
    ]
    outcomes = store.outcomes(cell for plan in plans for _, runs in plan for cell in runs)

    def mean_accuracy(runs: list[Cell]) -> float | None:
        scores = [outcomes[cell.name].get("accuracy") for cell in runs]
        return None if None in scores else sum(score or 0.0 for score in scores) / len(scores)

    choices = []
    for plan in plans:
        trials = [(candidate, mean_accuracy(runs)) for candidate, runs in plan]
        choices.append(Choice(max(trials, key=lambda trial: trial[1] or -1)[0], trials))
    return choices
