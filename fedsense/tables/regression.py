"""Ordinary least squares from exact sums of products. With 90 digits, no column need be centred."""

from decimal import Decimal, localcontext
from itertools import product
from math import prod

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from common.arrays import Array, Arrays
from common.errors import FedsenseError
from fedsense.tables.steps import FRACTION_BITS, Products, whole_products

DIGITS = 90
COLLINEAR = Decimal("1e-24")  # the share of a column's square that the earlier ones leave, as by rounding
MOST_GRID_ROWS = 100_000


def _swept(squares: Array, terms: list[str]) -> Array:
    """Sweep out the terms (Goodnight, 1979). That leaves their inverse, the estimates and the residual."""
    table = squares.copy()
    for at, term in enumerate(terms):
        pivot = table[at, at]
        if pivot <= COLLINEAR * squares[at, at]:
            raise FedsenseError(
                f"The term '{term}' is collinear with the others: it is constant, follows from them, or has "
                "no participants. Leave out that column, or one that it follows from."
            )
        row = table[at] / pivot
        column = table[:, at].copy()
        table -= np.outer(column, row)
        table[at] = row
        table[:, at] = -column / pivot
        table[at, at] = 1 / pivot
    return table


def _mean_rows(
    step: Products, means: dict[str, float], counts: dict[str, Array]
) -> dict[tuple[str, str], Array]:
    """Return the mean row of the model matrix for each level: the other categories keep their shares."""
    levels = step.plan.levels
    if prod(map(len, levels.values())) > MOST_GRID_ROWS:
        raise FedsenseError(f"The categories have over {MOST_GRID_ROWS:,} combinations. Leave one out.")
    grid = pd.DataFrame(list(product(*levels.values())), columns=list(levels)).assign(**means)
    weights = np.array([prod(own) for own in product(*(counts[name] / 1 for name in levels))])
    rows = step.question.design(grid, levels).to_numpy(float)
    marks = {(name, level): (grid[name] == level).to_numpy() for name in levels for level in levels[name]}
    marks = marks or {("", "all"): np.ones(1, bool)}
    return {key: np.average(rows[own], axis=0, weights=weights[own]) for key, own in marks.items()}


def fitted(step: Products, limbs: Array, counts: Arrays) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the terms' estimates, and each level's adjusted mean. `counts` has each category's levels'."""
    terms = step.terms
    size = len(terms)
    count = step.plan.analysed
    with localcontext(prec=DIGITS):
        squares = np.frompyfunc(Decimal, 1, 1)(whole_products(limbs)) / 4**FRACTION_BITS
        if squares[0, 0] != count:
            raise FedsenseError("A device's participants changed while the table was made. Ask again.")
        table = _swept(squares[1 : size + 2, 1 : size + 2], terms)
        means = dict(zip(step.numbers, (squares[0, size + 1 :] / count).astype(float), strict=True))
        by_level = _mean_rows(step, means, counts)
        rows = np.frompyfunc(Decimal, 1, 1)(np.vstack([np.eye(size), *by_level.values()]))
        estimates = (rows @ table[:size, size]).astype(float)
        variances = ((rows @ table[:size, :size]) * rows).sum(axis=1) * table[size, size] / (count - size)
    errors = np.sqrt(variances.astype(float).clip(0))
    reach = stdtrit(count - size, 0.975) * errors
    with np.errstate(divide="ignore", invalid="ignore"):
        chances = 2 * stdtr(count - size, -abs(estimates / errors))
    found = pd.DataFrame(
        {"estimate": estimates, "se": errors, "low": estimates - reach, "high": estimates + reach}
    )
    sizes = np.concatenate([*counts.values()]) if counts else [count]
    names = pd.DataFrame(list(by_level), columns=["column", "level"]).assign(n=sizes)
    adjusted = found[size:].rename(columns={"estimate": "mean"}).reset_index(drop=True)
    return (
        pd.concat([pd.DataFrame({"term": terms}), found[:size].assign(p=chances[:size])], axis=1),
        pd.concat([names, adjusted], axis=1),
    )
