"""A device's side of one message. A site takes a step for each of its participants, and adds those up."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property, lru_cache, partial
from typing import TypeVar

from flwr.app import Context, Message, RecordDict

from common.agreement import DeviceProfile
from common.arrays import Arrays
from common.device_data import DeviceData
from common.errors import FedsenseError
from common.method import Method
from common.phases import FINISH, INSPECT, NAMES, REPORT, SCORE, TRAIN
from common.steps import Step, Task, Upload
from fedsense.aggregation.choice import policy_for, sealer_for
from fedsense.aggregation.sealer import Loader, Sealer
from fedsense.data.device import Device
from fedsense.data.fingerprints import fingerprints
from fedsense.data.selection import part_of
from fedsense.registry import bind_method, method_class
from fedsense.runtime.continuation import is_sum_of_windows
from fedsense.runtime.lasting import with_lasting
from fedsense.runtime.node import Node
from fedsense.runtime.schedule import steps_of
from fedsense.runtime.wire import DATA_CHANGED, RunConfig, StepConfig
from fedsense.store.added import note_added
from fedsense.store.device_state import DeviceState
from fedsense.store.receipts import Receipts

Item = TypeVar("Item")
Result = TypeVar("Result")


def has_a_part(method: Method, phase: str, data: DeviceData, least: int) -> bool:
    """Return whether a participant has anything to add in a phase."""
    if phase == REPORT:
        return True
    if phase in (NAMES, INSPECT):
        return max(len(data.train), len(data.test)) >= least
    if phase == SCORE:
        return bool((data.test.y >= 0).any() if data.test.truths is not None else len(data.test))
    needs_labels = method.supervised and (
        phase == TRAIN or (phase == FINISH and not method.finishes_without_labels)
    )
    return bool((data.train.y >= 0).any() if needs_labels else len(data.train))


def on_all_cores(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield the results in order, with only a few of them in memory at once."""
    from loky import cpu_count

    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(cpu_count()) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > cpu_count():
                yield pending.popleft().result()
        yield from (each.result() for each in pending)


@lru_cache(maxsize=1)
def _method(run_config: RunConfig) -> Method:
    assert run_config.federation is not None
    return bind_method(run_config.settings, run_config.federation)


class Request:
    """A message, with the node that it reached."""

    def __init__(self, message: Message, context: Context) -> None:
        self.content = message.content
        self.phase = message.metadata.message_type
        self.run_config = RunConfig.read(self.content)
        self.node = Node(context, self.run_config.settings)
        self.tells_cpu_time = False
        self.has_lost_state = False
        self.other_threads_seconds = 0.0

    def _open(self, *, is_roll_call: bool = False) -> tuple[Device, Sealer]:
        """Return the device's data and its sealer. Nothing is read for a run that the policy refuses."""
        node = self.node
        run_id = self.run_config.run_id
        method = method_class(node.settings.strategy)
        policy = policy_for(node.policy_path, node.settings, method, is_real=not node.simulated_nodes)
        device = node.data(
            run_id, for_features=method.takes_features(node.settings), is_roll_call=is_roll_call
        )
        marked = device.changed_by(self._receipts.marked) if self.run_config.counted else device
        return device, sealer_for(
            marked, node.settings, run_id, policy, node.simulated_nodes, lambda: node.home
        )

    @cached_property
    def _receipts(self) -> Receipts:
        node = self.node
        return Receipts(
            node.state_dir, str(node.name), self.run_config.counted, partial(fingerprints, cache=node.cache)
        )

    def profile(self, roster: bytes) -> DeviceProfile:
        node = self.node
        device, sealer = self._open(is_roll_call=True)
        if not node.simulated_nodes:
            node.forget_withdrawn(device)
            self._receipts.prune()
            sealer.enrol(roster)
        profile = sealer.profile()
        if not node.simulated_nodes:
            node.cache.prune()  # only now has all that it needs been marked as used
        if device.is_site:
            note_added(node.state_dir, self.run_config.run_id, device.name, ())
        overlap = (
            self._receipts.overlap(device.participants()) if is_sum_of_windows(node.settings) else "none"
        )
        return profile.model_copy(update={"overlap": overlap, "withdrawals": len(device.withdrawn)})

    def answer(self) -> RecordDict:
        """Take the step that the message names."""
        config = StepConfig.read(self.content)
        device, sealer = self._open(is_roll_call=config.checks_files)
        if sealer.token() != config.split_digest:
            raise FedsenseError(DATA_CHANGED)
        method = _method(self.run_config)
        step = steps_of(method, self.phase, config.server_round, is_last=config.is_last)[config.index]
        units = sealer.taking_part(self.content)
        if self.phase == FINISH and config.is_last and not config.index:
            self._note_added(device, [load for unit in units for load in unit])
        chosen = [
            load
            for number, unit in enumerate(units)
            if config.units is None or number in config.units
            for load in unit
        ]
        self.tells_cpu_time = sealer.tells_cpu_time
        content = with_lasting(self.content, step, self.node.state_dir)
        return sealer.seal(step, self.phase, content, partial(self._work, method, step, config, chosen))

    def _note_added(self, device: Device, loaders: list[Loader]) -> None:
        run_id = self.run_config.run_id
        if is_sum_of_windows(self.node.settings):
            self._receipts.issue(run_id, (load() for load in loaders))
        if device.is_site:
            people = (load() for load in loaders)
            note_added(
                self.node.state_dir, run_id, device.name, (data.name for data in people if len(data.train))
            )

    def _work(
        self,
        method: Method,
        step: Step,
        config: StepConfig,
        loaders: list[Loader],
        arrays: Arrays,
        finish: Callable[[Upload, str], Result],
    ) -> Iterator[Result]:
        node = self.node
        # A network's training holds Python's lock, and its random numbers are the process's.
        is_shared_out = len(loaders) > 1 and not method.has_network

        def take(load: Loader) -> list[Result]:
            started = time.thread_time()
            data = load() if self.phase == NAMES else load().with_classes(method.layout.classes)
            data = part_of(data, config.part, is_scored=self.phase == SCORE)
            if not has_a_part(method, self.phase, data, node.settings.min_count):
                return []
            state = DeviceState(
                node.state_dir, self.run_config.run_id, data.device, config.accepted_round, data.participant
            )
            task = Task(
                node.settings, method.federation, data, config.server_round, state, node.cache.of(data.name)
            )
            result = finish(step.local(arrays, task), data.name)
            self.has_lost_state |= state.was_lost
            self.other_threads_seconds += (time.thread_time() - started) * is_shared_out
            return [result]

        for found in on_all_cores(take, loaders) if is_shared_out else map(take, loaders):
            yield from found
