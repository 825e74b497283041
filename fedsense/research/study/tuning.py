"""Choosing each arm's settings on validation data, with the same number of tries for each."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from common.options import Overrides, given
from common.randomness import generator
from fedsense.research.study.cells import CellStore
from fedsense.research.study.plan import Arm, Cell, Tuning

Trials = list[tuple[Overrides, float | None]]


@dataclass(frozen=True)
class Choice:
    """The settings chosen for an arm, and each candidate's mean validation accuracy; None if it failed."""

    overrides: Overrides
    trials: Trials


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


def _tried(
    arms: list[Arm], points: Sequence[Sequence[Overrides]], tuning: Tuning, store: CellStore
) -> list[Trials]:
    """Score each arm's points. The test side is never loaded into these runs."""

    def cells(arm: Arm, point: Overrides) -> list[Cell]:
        extra = {**given(tuning.settings), **point, "evaluate-on": "validation"}
        return [arm.cell(seed, extra) for seed in range(tuning.seeds)]

    plans = [[(point, cells(arm, point)) for point in own] for arm, own in zip(arms, points, strict=True)]
    outcomes = store.outcomes(cell for plan in plans for _, runs in plan for cell in runs)

    def mean_accuracy(runs: list[Cell]) -> float | None:
        scores = [outcomes[cell.name].get("accuracy") for cell in runs]
        return None if None in scores else sum(score or 0.0 for score in scores) / len(scores)

    return [[(point, mean_accuracy(runs)) for point, runs in plan] for plan in plans]


def _best(trials: Trials) -> Overrides:
    return max(trials, key=lambda trial: trial[1] or -1)[0] if trials else {}


def choose_settings(arms: list[Arm], tuning: Tuning, store: CellStore) -> list[Choice]:
    """Return a choice for each arm: the best of its starts and of the candidates laid over that one."""
    starts = [[*map(given, tuning.own_starts.get(arm.row, tuning.starts))] for arm in arms]
    firsts = _tried(arms, starts, tuning, store)
    points = [
        [{**_best(first), **candidate} for candidate in candidates(tuning, arm.row)]
        for arm, first in zip(arms, firsts, strict=True)
    ]
    trials = [a + b for a, b in zip(firsts, _tried(arms, points, tuning, store), strict=True)]
    return [Choice(_best(own), own) for own in trials]
