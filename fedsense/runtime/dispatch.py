"""Addressing requests to devices by name, and bringing their replies back."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TypeVar, cast

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from common.phases import SCALE
from fedsense.aggregation.aggregator import Aggregator, Metrics, Sum
from fedsense.runtime.events import Listener, note, waiting_for
from fedsense.runtime.exchange import Request, exchange
from fedsense.runtime.roster import MIN_ROLL_CALL_SECONDS, Roster
from fedsense.runtime.wire import DeviceMetrics, Refusal, RunConfig, StepConfig
from fedsense.store.checkpoint import Checkpoint

Result = TypeVar("Result")


class Dispatcher:
    """Adds to each request what a device needs to answer it with no memory of earlier ones.

    This one is for devices that are online together. `fedsense.runtime.waiting` has the other.
    """

    def __init__(self, grid: Grid, roster: Roster, run: Checkpoint, listener: Listener) -> None:
        self._grid, self._roster, self._run, self._listener = grid, roster, run, listener
        self.run_config = RunConfig(run.run_id, run.settings, run.federation, run.counted)
        self._config_record = self.run_config.to_record()
        self._packed_config = cast(bytes, self._config_record["packed"])

    def complete(self, work: Callable[[], Result]) -> Result:
        """Do some work that adds up sums. It must change nothing until it has them all."""
        return work()

    def meanwhile(self, work: Callable[[], None]) -> None:
        """Do such work now or, where that saves the devices a visit, beside the work that follows."""
        work()

    def post(self, aggregator: Aggregator, wanted: Sum, config: StepConfig, metrics: Metrics) -> bool:
        """Ask ahead for a sum that will be added up soon, where that saves a visit. Return whether it did."""
        return False

    def add_up(self, aggregator: Aggregator, wanted: Sum, config: StepConfig, metrics: Metrics) -> None:
        """Open a sum, and leave it ready to be closed."""
        timeout = max(self._run.settings.round_timeout, MIN_ROLL_CALL_SECONDS * (wanted.phase == SCALE))
        aggregator.open(wanted, metrics)
        while requests := aggregator.requests():
            for device, reply in self.send(requests, config, timeout, aggregator.reply_bytes):
                if isinstance(reply, Refusal):
                    aggregator.give_up(device, reply.reason)
                else:
                    self._add(aggregator, device, reply.content, metrics)

    def _add(self, aggregator: Aggregator, device: str, reply: RecordDict, metrics: Metrics) -> None:
        reported = DeviceMetrics.read(reply)
        metrics.cpu_seconds += reported.cpu_seconds
        if reported.state_was_lost:
            note(self._listener, f"Device {device} has lost its stored state, and began afresh.")
        aggregator.add(device, reply)

    def send(
        self,
        contents: Mapping[str, tuple[str, RecordDict]],
        config: StepConfig,
        timeout: float,
        reply_bytes: int = 1,
    ) -> Iterator[tuple[str, Message | Refusal]]:
        """Send each device its message type and content, and yield the replies as they come."""

        def name_stragglers(awaited: list[str]) -> None:
            if len(awaited) < len(contents) and not self._roster.is_simulated:
                waiting_for(self._listener, awaited, "to reply", f"{timeout:g} s")

        requests = {
            device: Request(self._roster.nodes[device], kind, self._addressed(device, config, content))
            for device, (kind, content) in contents.items()
        }
        return exchange(self._grid, requests, timeout, reply_bytes, name_stragglers)

    def _addressed(self, device: str, config: StepConfig, content: RecordDict) -> RecordDict:
        accepted, split = self._run.accepted_rounds.get(device, 0), self._run.profiles[device].split_digest
        own = replace(config, accepted_round=accepted, split_digest=split).to_record()
        return RecordDict({**content, "run-config": self._config_record, "step-config": own})
