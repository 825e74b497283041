"""Addressing requests to devices by name, and bringing their replies back."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from fedsense.runtime.events import Listener, waiting_for
from fedsense.runtime.exchange import Request, exchange
from fedsense.runtime.roster import Roster
from fedsense.runtime.wire import Refusal, RunConfig, StepConfig
from fedsense.store.checkpoint import Checkpoint


class Dispatcher:
    """Adds to each request what a device needs to answer it with no memory of earlier ones."""

    def __init__(self, grid: Grid, roster: Roster, run: Checkpoint, listener: Listener) -> None:
        self._grid, self._roster, self._run, self._listener = grid, roster, run, listener
        self.run_config = RunConfig(run.run_id, run.settings, run.federation)
        self._config_record = self.run_config.to_record()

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
                waiting_for(self._listener, awaited, "to reply", timeout)

        requests = {device: self._addressed(device, config, *own) for device, own in contents.items()}
        return exchange(self._grid, requests, timeout, reply_bytes, name_stragglers)

    def _addressed(self, device: str, config: StepConfig, message_type: str, content: RecordDict) -> Request:
        accepted, split = self._run.accepted_rounds.get(device, 0), self._run.profiles[device].split_digest
        own = replace(config, accepted_round=accepted, split_digest=split).to_record()
        content = RecordDict({**content, "run-config": self._config_record, "step-config": own})
        return Request(self._roster.nodes[device], message_type, content)
