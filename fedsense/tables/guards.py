"""Refusing, from counts alone, a table that would be wrong or would show one or two people."""

from collections.abc import Mapping

import numpy as np

from common.arrays import Array, Arrays
from common.errors import FedsenseError
from common.names import listing
from fedsense.tables.cases import FATES, SITE
from fedsense.tables.question import Question
from fedsense.tables.steps import DECIMAL_COMMA, EITHER_COMMA, PRESENT, WORD, CellCounts

MOST_TERMS, MOST_NAMED = 100, 3


def shown(count: int, least: int) -> str:
    return f"{count:,}" if count >= least else f"fewer than {least}"


def require_cases(question: Question, census: Arrays, least: int) -> None:
    if census["fates"][0] >= least:
        return
    absent = [
        name for name, kinds in zip(question.columns, census["kinds"], strict=True) if not kinds[PRESENT]
    ]
    reasons = (
        f"{shown(n, least)} for {why}" for why, n in zip(FATES[1:], census["fates"][1:], strict=True) if n
    )
    if absent:
        raise FedsenseError(
            f"No participant has {listing(absent)}. A formula takes the columns of participants.csv, and of "
            "the diary's summary.csv. Those need valid days (valid-hours); activities need --model; and "
            f"intensity and sleep need placement. Left out: {', '.join(reasons)}."
        )
    raise FedsenseError(f"Fewer than {least} participants have every column. Left out: {', '.join(reasons)}.")


def require_unlike_earlier(census: Arrays, earlier: Mapping[str, int], least: int) -> None:
    """`earlier` has how many were in each table before this one."""
    for count, (both, changed) in zip(earlier.values(), census["in-earlier"], strict=False):
        others = count + census["fates"][0] - 2 * both
        if 0 < others + changed < least:
            cause = "are in only one of the two" if others else "have other values than they had then"
            raise FedsenseError(
                f"This table differs from an earlier one by fewer than {least} participants, who {cause}. "
                "Their values would show in the difference. A missing value, another rule for valid days, "
                f"new recordings or a withdrawal can cause it. Use the same people, or wait until {least} "
                "differ."
            )


def categories_in(question: Question, census: Arrays) -> list[str]:
    """Return the columns that are words."""
    kinds = dict(zip(question.columns, census["kinds"], strict=True))
    for name, own in kinds.items():
        if 0 < own[WORD] < census["fates"][0]:
            raise FedsenseError(
                f"The column '{name}' is numbers for some participants and words for others. Write it one "
                "way at every site, with n/a for a missing value."
            )
        if own[EITHER_COMMA] and not own[DECIMAL_COMMA]:
            raise FedsenseError(f"The column '{name}' has numbers such as 1,234. Write 1234 or 1.234.")
    if kinds[question.columns[0]][WORD]:
        raise FedsenseError(f"The column '{question.columns[0]}' is words, and before ~ it must be numbers.")
    return [name for name, own in kinds.items() if own[WORD]]


def require_few_terms(terms: int, analysed: int) -> None:
    if terms > min(analysed / 3, MOST_TERMS):
        raise FedsenseError(
            f"The model has {terms:,} terms. It may have one for every 3 of its {analysed:,} participants, "
            f"and at most {MOST_TERMS}. Leave out a column, or merge some levels."
        )


def require_full_cells(step: CellCounts, counts: Arrays, least: int) -> None:
    for name, check in step.checks:
        sizes = counts[name][..., 0, :].sum(axis=-1)
        rare = np.argwhere((sizes > 0) & (sizes < least))
        if len(rare):
            levels = (step.plan.levels[each][at] for each, at in zip(check.categories, rare[0], strict=True))
            # A column with many rare levels may well hold people's names.
            is_safe = SITE not in check.categories and len(rare) <= MOST_NAMED
            which = f" ({', '.join(levels)})" * is_safe
            what = "level" if len(check.categories) == 1 else "pair of levels"
            raise FedsenseError(
                f"A {what} of {' and '.join(check.categories)}{which} has fewer than {least} participants, "
                "whose values would show. Merge it with another, or leave that column out."
            )


def lone_number(step: CellCounts, counts: Arrays, least: int) -> str | None:
    """Return a number that, as far as its hashes show, a few have apart from all the rest."""
    for name, check in step.checks:
        buckets: Array = counts[name]
        alike = buckets.max(axis=-1).min(axis=-1)
        apart = buckets[..., 0, :].sum(axis=-1) - alike
        # The response is not weighed by itself, so it shows a few only beside a rest that is all alike.
        has_rest = alike >= least * (check.numbers == (step.question.columns[0],))
        is_hidden = step.hashing[0] == 1  # one coarse hash may have put the few with the rest
        if check.numbers and ((apart >= 1 - is_hidden) & (apart < least) & has_rest & (alike > 0)).any():
            return ":".join((*check.categories, *check.numbers))
    return None
