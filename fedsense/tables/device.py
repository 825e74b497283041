"""A device's side of a table."""

import json
import logging
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import RecordDict

from common.agreement import DeviceProfile, Layout
from common.arrays import digest
from common.device_data import DeviceData, Split
from common.errors import FedsenseError, ResumableError
from common.names import listing, natural_key
from common.settings import Settings
from common.store.atomic import sync_folder, write_atomically
from common.store.model_file import StoredModel
from fedsense.aggregation.choice import policy_for, table_sealer
from fedsense.aggregation.payloads import read_arrays
from fedsense.aggregation.sealer import Sealer
from fedsense.data.device import Device
from fedsense.methods.pooled import PooledMethod
from fedsense.model.learnt_from import LearntFrom
from fedsense.recordings.files import Person
from fedsense.recordings.layout.listing import Listing, existing
from fedsense.recordings.notes import noting_warnings
from fedsense.recordings.study import list_folder
from fedsense.runtime.causes import cause_of
from fedsense.runtime.request import Request
from fedsense.runtime.wire import StepConfig
from fedsense.store.added import added_beside, added_in, run_mark
from fedsense.tables.cases import Cohort
from fedsense.tables.question import Question, column_key
from fedsense.tables.steps import Plan, Products, TableStep, marks_of, steps_of

EARLIER_FILE = "tables.json"


@lru_cache(maxsize=1)
def people_by_device(
    settings: Settings, device: str | None = None
) -> tuple[dict[str, list[Person]], Listing]:
    """List a real `device`, or a simulated study. People without recordings count too."""
    listed = list_folder(existing(settings.data_dir, "recordings"), settings, device)
    if listed.problems:
        raise FedsenseError(listed.problems[0])
    found: dict[str, list[Person]] = {}
    for person in dict.fromkeys([*(file.person for file in listed.files), *listed.absent]):
        found.setdefault(device or person.device, []).append(person)
    return {
        name: found[name] for name in sorted(found, key=natural_key) if not settings.excludes(name)
    }, listed


class TableRequest(Request):
    def _cohort(self) -> tuple[Cohort, Sealer]:
        node = self.node
        settings = node.settings
        question = Question.of(settings)
        is_real = not node.simulated_nodes
        policy = policy_for(node.policy_path, settings, PooledMethod, is_real=is_real)
        barred = [name for name in question.columns if name not in map(column_key, policy.table_columns)]
        if is_real and barred:
            raise FedsenseError(f"its policy does not list {listing(barred)} in table-columns.")
        if is_real:
            node.require_own_folder()
            people_by_device.cache_clear()
        try:
            devices, listed = people_by_device(settings, node.name if is_real else None)
        except (FedsenseError, OSError) as error:
            raise self._worded(error) from None
        name = node.name = node.name if is_real else list(devices)[int(str(node.name))]
        cohort = Cohort(devices[str(name)], listed, settings, question)
        # To the roll call and the sealer, it is a device with one sample.
        layout = Layout(shape=(1,), sample_rate=settings.sample_rate or 1)
        sample = Split(np.zeros((1, 1)), np.full(1, -1))
        mark = digest(cohort.people)
        device = Device.of(DeviceData(str(name), layout, sample, sample, mark, mark, units=settings.units))
        return cohort, table_sealer(device, settings, self.run_config.run_id, policy, node.home)

    def _worded(self, error: FedsenseError | OSError) -> Exception:
        """A real device's own words may quote its files, and stay in its log."""
        if self.node.simulated_nodes or isinstance(error, ResumableError):
            return error
        logging.getLogger("fedsense").error(error)
        return cause_of(error)

    @cached_property
    def _earlier(self) -> dict[str, Any]:
        path = self.node.home.folder / EARLIER_FILE
        try:
            return dict(json.loads(path.read_bytes())) if path.exists() else {}
        except ValueError:
            raise FedsenseError(f"its {EARLIER_FILE} is damaged. Restore it from a copy.") from None

    def profile(self, roster: bytes) -> DeviceProfile:
        cohort, sealer = self._cohort()
        if not self.node.simulated_nodes:
            sealer.enrol(roster)
        tables = {name: own["analysed"] for name, own in self._earlier.items()}
        return sealer.profile().model_copy(update={"participant_count": len(cohort.people), "tables": tables})

    def answer(self) -> RecordDict:
        cohort, sealer = self._cohort()
        config = StepConfig.read(self.content)
        if sealer.token() != config.split_digest:
            raise FedsenseError("its participants have changed since the roll call.")
        arrays = read_arrays(self.content, TableStep.sent())
        stored = StoredModel.unpack(arrays["model"].tobytes(), "The model") if arrays["model"].any() else None
        learnt_from = self._learnt_from(stored, cohort.question) if stored else None
        try:
            with noting_warnings(is_quiet=True):  # `fedsense diary` shows them, at the site
                cases = cohort.cases(stored, learnt_from, self.run_config.run_id)
        except (FedsenseError, OSError) as error:
            raise self._worded(error) from None
        plan = Plan(*json.loads(arrays["plan"].tobytes()))
        earlier = {name: own["marks"] for name, own in self._earlier.items()}
        step = replace(steps_of(cohort.question, plan)[config.index], cases=cases, earlier=earlier)
        if isinstance(step, Products):
            own = {run_mark(self.run_config.run_id): {"analysed": plan.analysed, "marks": marks_of(cases)}}
            write_atomically(self.node.home.folder / EARLIER_FILE, json.dumps(self._earlier | own))
            sync_folder(self.node.home.folder)
        return sealer.seal(step, self.phase, self.content, lambda sent, end: [end(step.local(sent), "table")])

    def _learnt_from(self, stored: StoredModel, question: Question) -> LearntFrom:
        runs = stored.lineage.runs
        if self.node.simulated_nodes:
            return LearntFrom(stored.lineage, *added_beside(Path(str(question.model)), runs))
        return LearntFrom(stored.lineage, *added_in([self.node.state_dir], runs))
