"""One checked exchange with some devices."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from common.payloads import Briefing, Envelope, Receipt, Refusal, Upload, array_bytes
from common.specs import BadPayloadError
from common.store.checkpoint import Checkpoint
from strategies.loop.events import Listener, note
from strategies.loop.exchange import exchange
from strategies.loop.roster import Roster

# A device's id and its reply's content to the checked upload. Raises BadPayloadError.
Reader = Callable[[str, RecordDict], Upload]


@dataclass
class Delivery:
    """The sound replies of an exchange, in device order, and its costs."""

    replies: dict[str, Message] = field(default_factory=dict)
    uploads: dict[str, Upload] = field(default_factory=dict)
    absent: dict[str, str] = field(default_factory=dict)
    bytes_down: int = 0
    bytes_up: int = 0
    cpu_seconds: float = 0.0


class Courier:
    """Addresses requests, and sorts what comes back into uploads and reasons for absence."""

    def __init__(self, grid: Grid, roster: Roster, state: Checkpoint, listener: Listener) -> None:
        self._grid, self._roster, self._state, self._listener = grid, roster, state, listener
        self.briefing = Briefing(state.run_id, state.settings, state.federation)
        self._briefing_record = self.briefing.to_record()

    def by_device(self, messages: Iterable[Message]) -> dict[str, RecordDict]:
        """Return the contents of a strategy's messages, which may come in any order, in device order."""
        contents = {message.metadata.dst_node_id: message.content for message in messages}
        return {device: contents[node] for device, node in self._roster.nodes.items() if node in contents}

    def deliver(
        self, message_type: str, server_round: int, contents: Mapping[str, RecordDict], read: Reader
    ) -> Delivery:
        """Send each device its content, and check each reply with `read`."""
        nodes = self._roster.nodes
        requests = {nodes[device]: self._address(device, server_round, c) for device, c in contents.items()}
        outcomes = exchange(self._grid, message_type, requests, self._state.settings.round_timeout)
        delivery = Delivery(bytes_down=sum(map(array_bytes, contents.values())))
        for device in contents:
            reply = outcomes[nodes[device]]
            if isinstance(reply, Refusal):
                delivery.absent[device] = reply.reason
                continue
            try:
                delivery.uploads[device] = read(device, reply.content)
            except BadPayloadError as error:
                delivery.absent[device] = f"its reply was left out: {error}"
                continue
            receipt = Receipt.read(reply.content)
            if receipt.state_was_lost:
                note(self._listener, f"Device {device} has lost its stored state, and began afresh.")
            delivery.replies[device] = reply
            delivery.bytes_up += array_bytes(reply.content)
            delivery.cpu_seconds += receipt.cpu_seconds
        return delivery

    def _address(self, device: str, server_round: int, content: RecordDict) -> RecordDict:
        accepted = self._state.accepted_rounds.get(device, 0)
        envelope = Envelope(server_round, accepted, self._state.profiles[device].split_digest)
        return RecordDict({**content, "briefing": self._briefing_record, "envelope": envelope.to_record()})
