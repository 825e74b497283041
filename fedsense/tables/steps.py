"""A table's sums: who there is, the levels' names, how many are in each cell, and only then the products."""

import hashlib
import itertools
import json
import math
import re
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from common.arrays import Array, Arrays, digest
from common.errors import FedsenseError
from common.limits import MAX_PARTICIPANTS
from common.names import fold
from common.specs import ArraySpec, Spec
from common.steps import State, Step, Task, Total, Upload
from fedsense.aggregation.union import TABLES, NameTable
from fedsense.tables.cases import ANALYSED, FATES, PLACEMENTS, SITE, Case, number_in
from fedsense.tables.question import Levels, Question

MOST_MODEL_BYTES, MOST_PLAN_BYTES = 2**25, 2**20
# What a cell can be. '1,234' is a number, but its comma may stand for either.
PRESENT, WORD, DECIMAL_COMMA, EITHER_COMMA, KINDS = range(5)
# The products are whole multiples of 2^-100, in limbs of 24 bits. So their sum is exact.
FRACTION_BITS, LIMB_BITS, LIMBS, LARGEST = 50, 24, 10, 2.0**55
# Values are counted by their hashes, in (ways, buckets). The fine count is taken only if it must be.
HASHINGS = ((1, 4), (6, 16))
Marks = dict[str, dict[str, str]]  # of an earlier table: by participant, a hash of each cell


class Plan(NamedTuple):
    """What the server has learnt so far. `earlier` names the tables before this one."""

    earlier: list[str]
    levels: Levels
    analysed: int = 0


class Check(NamedTuple):
    """The participants in each cell of some categories, by the product of some numbers."""

    categories: tuple[str, ...]
    numbers: tuple[str, ...]

    def shape(self, levels: Levels, hashing: tuple[int, int]) -> tuple[int, ...]:
        return (*(len(levels[name]) for name in self.categories), *(hashing if self.numbers else (1, 1)))


def checks_of(question: Question, levels: Levels) -> list[Check]:
    sets = [*zip(question.columns), *itertools.combinations(levels, 2), *filter(None, question.terms)]
    found = (
        Check(*(tuple(sorted(n for n in names if (n in levels) == kind)) for kind in (True, False)))
        for names in sets
    )
    return list(dict.fromkeys(found))


def marks_of(cases: Sequence[Case]) -> Marks:
    return {
        case.mark: {name: digest(case.mark, _value(name, cell))[:8] for name, cell in case.cells.items()}
        for case in cases
        if case.fate == ANALYSED
    }


def _value(name: str, cell: str) -> float | str:
    number = None if name == SITE else number_in(cell)
    return fold(cell) if number is None else number


def _counts(*shape: int) -> ArraySpec:
    return ArraySpec(shape, "int", 0, MAX_PARTICIPANTS)


@dataclass
class TableStep(Step):
    """A device answers for all its participants at once."""

    question: Question
    plan: Plan
    cases: Sequence[Case] = ()
    earlier: Mapping[str, Marks] | None = None

    @staticmethod
    def sent() -> Spec:
        sizes = {"plan": MOST_PLAN_BYTES, "model": MOST_MODEL_BYTES}
        return {name: ArraySpec((n,), "uint8", 0, 255, may_end_early=True) for name, n in sizes.items()}

    def down(self) -> Spec:
        return self.sent()

    def broadcast(self, state: State) -> Arrays:
        return {"plan": np.frombuffer(json.dumps(self.plan).encode(), np.uint8), "model": state["model"]}

    def local(self, arrays: Arrays, task: Task | None = None) -> Upload:
        return Upload(self.sums([case for case in self.cases if case.fate == ANALYSED]), 1)

    def update(self, state: State, total: Total) -> State:
        return state | total.arrays

    @abstractmethod
    def sums(self, complete: list[Case]) -> Arrays: ...

    def frame(self, complete: list[Case]) -> pd.DataFrame:
        columns = {}
        for name in self.question.columns:
            spellings = {fold(level): level for level in self.plan.levels.get(name, ())}
            values = [_value(name, case.cells[name]) for case in complete]
            columns[name] = [spellings[str(value)] for value in values] if spellings else values
        return pd.DataFrame(columns)


class Census(TableStep):
    sends = "How many participants it has, how many of them are left out and why, and each column's kind"

    def up(self, count: int) -> Spec:
        return {
            "fates": _counts(len(FATES)),
            "kinds": _counts(len(self.question.columns), KINDS),
            "placements": _counts(len(PLACEMENTS)),
            "learnt-from": _counts(2),
            "in-earlier": _counts(len(self.plan.earlier) + 1, 2),
        }

    def sums(self, complete: list[Case]) -> Arrays:
        sums = {name: np.zeros(spec.shape, np.int64) for name, spec in self.up(1).items()}
        sums["fates"] += [sum(case.fate == fate for case in self.cases) for fate in FATES]
        sums["placements"] += [sum(case.placement == place for case in complete) for place in PLACEMENTS]
        sums["learnt-from"] += [sum(case.is_new is kind for case in complete) for kind in (False, None)]
        for row, name in zip(sums["kinds"], self.question.columns, strict=True):
            row[PRESENT] = sum(name in case.cells for case in self.cases)
            for cell in (case.cells[name] for case in complete):
                if isinstance(_value(name, cell), str):
                    row[WORD] += 1
                elif "," in cell:
                    row[EITHER_COMMA if re.fullmatch(r"\W?[1-9]\d?\d?,\d{3}", cell) else DECIMAL_COMMA] += 1
        marks = marks_of(complete)
        for row, table in zip(sums["in-earlier"], self.plan.earlier, strict=False):
            before = (self.earlier or {}).get(table, {})
            for mark in marks.keys() & before.keys():
                row += [1, any(before[mark].get(name, own) != own for name, own in marks[mark].items())]
        return sums


@dataclass
class LevelNames(TableStep):
    sends = "The names of its categories' levels, mixed with everybody's"
    table: NameTable = TABLES[0]

    def up(self, count: int) -> Spec:
        return {"names": self.table.spec}

    def sums(self, complete: list[Case]) -> Arrays:
        columns = enumerate(self.plan.levels)
        return {
            "names": self.table.of(f"{at} {case.cells[name]}" for at, name in columns for case in complete)
        }


@dataclass
class CellCounts(TableStep):
    sends = "How many participants have each level and each pair of levels, and how many share a number"
    hashing: tuple[int, int] = HASHINGS[0]

    @property
    def checks(self) -> Iterator[tuple[str, Check]]:
        return ((f"cells-{at}", own) for at, own in enumerate(checks_of(self.question, self.plan.levels)))

    def up(self, count: int) -> Spec:
        return {name: _counts(*check.shape(self.plan.levels, self.hashing)) for name, check in self.checks}

    def sums(self, complete: list[Case]) -> Arrays:
        sums = {name: np.zeros(spec.shape, np.int64) for name, spec in self.up(1).items()}
        for (name, check), row in itertools.product(self.checks, self.frame(complete).to_dict("records")):
            buckets = sums[name][tuple(self.plan.levels[each].index(row[each]) for each in check.categories)]
            hashed = hashlib.sha256(repr(math.prod(row[each] for each in check.numbers) + 0.0).encode())
            for way, byte in zip(buckets, hashed.digest(), strict=False):
                way[byte % len(way)] += 1
        return sums


class Products(TableStep):
    """Of a column of ones, the model matrix, and the columns that are numbers, the response being first."""

    sends = "The sums of the products of its participants' values"

    @property
    def terms(self) -> list[str]:
        anybody = {name: self.plan.levels.get(name, [0.0])[:1] for name in self.question.columns}
        return list(self.question.design(pd.DataFrame(anybody), self.plan.levels).columns)

    @property
    def numbers(self) -> list[str]:
        return [name for name in self.question.columns if name not in self.plan.levels]

    def up(self, count: int) -> Spec:
        size = 1 + len(self.terms) + len(self.numbers)
        return {"products": ArraySpec((size, size, LIMBS), "int", -(2**LIMB_BITS), 2**LIMB_BITS)}

    def sums(self, complete: list[Case]) -> Arrays:
        if not complete:
            return {"products": np.zeros(self.up(1)["products"].shape, np.int64)}
        frame = self.frame(complete)
        rows = np.c_[np.ones(len(frame)), self.question.design(frame, self.plan.levels), frame[self.numbers]]
        if abs(rows).max() > LARGEST:
            raise FedsenseError(
                f"one of its values, or a product of some, is over the limit of {LARGEST:.0e}."
            )
        whole = np.frompyfunc(round, 1, 1)(rows * 2.0**FRACTION_BITS)
        limbs = (whole.T @ whole)[:, :, None] >> LIMB_BITS * np.arange(LIMBS, dtype=object)
        limbs[:, :, :-1] %= 2**LIMB_BITS
        return {"products": limbs.astype(np.int64)}


def whole_products(limbs: Array) -> Array:
    """Return the products as Python's integers."""
    return np.asarray((limbs.astype(object) << LIMB_BITS * np.arange(LIMBS, dtype=object)).sum(axis=2))


def steps_of(question: Question, plan: Plan) -> list[TableStep]:
    """Server and device both look a step up here."""
    names = [LevelNames(question, plan, table=table) for table in TABLES]
    cells = [CellCounts(question, plan, hashing=hashing) for hashing in HASHINGS]
    return [Census(question, plan), *names, *cells, Products(question, plan)]
