"""The server's side of a table. Every sum is over the whole fleet, or is not unmasked at all."""

import shutil
import uuid
from math import prod
from pathlib import Path

import numpy as np
from flwr.serverapp import Grid

from common.agreement import Agreement
from common.arrays import Arrays
from common.errors import FedsenseError, ResumableError
from common.names import distinct_names, fold, natural_key
from common.phases import TABLE
from common.settings import Settings
from common.store.model_file import StoredModel
from fedsense.aggregation.aggregator import Metrics, Sum
from fedsense.aggregation.choice import require_roster, table_aggregator
from fedsense.aggregation.union import TABLES
from fedsense.methods.sharing import shareable
from fedsense.runtime.enrolled import Enrolled, require_none_removed
from fedsense.runtime.events import Listener, explain
from fedsense.runtime.federation import Federation
from fedsense.runtime.roster import Roster
from fedsense.runtime.wire import RunConfig, StepConfig
from fedsense.store.checkpoint import Checkpoint
from fedsense.store.run_folder import RunFolder, Summary, open_model
from fedsense.tables import guards
from fedsense.tables.files import write_table
from fedsense.tables.question import Levels, Question
from fedsense.tables.regression import fitted
from fedsense.tables.steps import (
    HASHINGS,
    CellCounts,
    Census,
    LevelNames,
    Plan,
    Products,
    TableStep,
    steps_of,
)

NEEDS_ALL = "A table needs every device, or exclude-devices to name those that it goes without."


def serve_table(grid: Grid, settings: Settings, listener: Listener, enrolled: Enrolled) -> Summary:
    """A table that fails leaves nothing. One that a restart cuts off is resumed, as a run is."""
    assert settings.output_dir is not None
    folder = RunFolder(settings.output_dir)
    question = Question.of(settings)
    stored = shareable(open_model(Path(question.model))) if question.model else None
    if enrolled.is_real:
        require_roster(settings, enrolled.signed_roster)
        require_none_removed(set(enrolled.removed()).intersection(stored.lineage.devices if stored else ()))
    if not settings.resume:
        folder.check_free()
    with folder.locked():
        if not settings.resume:
            folder.open.delete()
        folder.write_config(settings)
        folder.write_summary({"status": "running", "rounds": 0, "formula": question.formula})
        try:
            federation = _federation(grid, settings, listener, enrolled, folder)
            summary = TableRun(question, stored, federation).write(folder.path)
            folder.write_summary(summary)
        except FedsenseError:
            folder.summary.unlink()
            _clear(folder)
            raise
        _clear(folder)
    return summary | {"output_dir": str(folder.path)}


def _clear(folder: RunFolder) -> None:
    folder.config.unlink()
    folder.open.delete()
    shutil.rmtree(folder.device_state, ignore_errors=True)


def _federation(
    grid: Grid, settings: Settings, listener: Listener, enrolled: Enrolled, folder: RunFolder
) -> Federation:
    roster = Roster.of(grid, settings, listener, enrolled, folder.open, {})
    run_id = folder.open.run_id or uuid.uuid4().hex
    layout = roster.open(RunConfig(run_id, settings))[1]
    absent = roster.refused | dict.fromkeys(roster.never_heard(settings), "it is not connected")
    if absent:
        raise FedsenseError(f"{NEEDS_ALL} {explain(absent)}")
    run = Checkpoint(run_id, settings, Agreement.unscaled(layout), {}, roster.profiles)
    return Federation(roster, table_aggregator(settings, roster.profiles), run, listener)


class TableRun:
    def __init__(self, question: Question, stored: StoredModel | None, federation: Federation) -> None:
        self._question = question
        self._stored = stored
        self._federation = federation
        self._least = federation.aggregator.least_participants
        self._model = np.frombuffer(stored.pack() if stored else b"\0", np.uint8)

    def _sum(self, step: TableStep) -> Arrays:
        steps = steps_of(step.question, step.plan)
        index = steps.index(step)
        devices = dict.fromkeys(sorted(self._federation.run.profiles, key=natural_key), 1)
        sent = step.broadcast({"model": self._model})
        wanted = Sum(step, sent, TABLE, 0, index, len(steps), devices, len(devices))
        try:
            return self._federation.sum(wanted, StepConfig(0, index), Metrics())[0].arrays
        except ResumableError as error:
            raise FedsenseError(f"{error} {NEEDS_ALL}") from None

    def write(self, folder: Path) -> Summary:
        question = self._question
        least = self._least
        profiles = self._federation.run.profiles.values()
        earlier = dict(sorted(item for profile in profiles for item in profile.tables.items()))
        census = self._sum(Census(question, Plan(list(earlier), {})))
        guards.require_cases(question, census, least)
        guards.require_unlike_earlier(census, earlier, least)
        levels = self._levels(guards.categories_in(question, census))
        products = Products(question, Plan([], levels, int(census["fates"][0])))
        # No model has fewer terms than this, which is quick to count.
        widths = (prod(len(levels.get(name, "ab")) - 1 for name in term) for term in question.terms)
        guards.require_few_terms(sum(widths), products.plan.analysed)
        guards.require_few_terms(len(products.terms), products.plan.analysed)
        counts = self._level_counts(products.plan)
        table, means = fitted(products, self._sum(products)["products"], counts)
        run = self._federation.run
        return write_table(folder, question, table, means, census, self._stored, run, least)

    def _levels(self, categories: list[str]) -> Levels:
        plan = Plan([], {name: [] for name in categories})
        tries = (
            own.names_in(self._sum(LevelNames(self._question, plan, table=own))["names"]) for own in TABLES
        )
        names = next(filter(None, tries), None) if categories else []
        if names is None:
            raise FedsenseError(f"{' or '.join(categories)} has too many levels, or too long a one.")
        levels = {}
        for at, category in enumerate(categories):
            own = (name.partition(" ")[2] for name in names if name.startswith(f"{at} "))
            levels[category] = sorted(distinct_names(own), key=fold)
            if len(levels[category]) < 2:
                raise FedsenseError(f"Everybody has the same {category}. Leave it out of the formula.")
        return levels

    def _level_counts(self, plan: Plan) -> Arrays:
        """Return each category's counts, if no cell and no number is that of only a few."""
        for hashing in HASHINGS:
            step = CellCounts(self._question, plan, hashing=hashing)
            counts = self._sum(step)
            guards.require_full_cells(step, counts, self._least)
            lone = guards.lone_number(step, counts, self._least)
            if not lone:
                alone = {c.categories: counts[name].ravel() for name, c in step.checks if not c.numbers}
                return {name: alone[name,] for name in plan.levels}
        raise FedsenseError(
            f"In '{lone}', fewer than {self._least} participants differ from all the rest, so their values "
            "would show. Leave it out."
        )
