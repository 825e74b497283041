"""Putting requests to devices whenever each is online, until all have answered or the time is up."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from fedsense.runtime.roster import REMOVED
from fedsense.runtime.wire import REFUSAL_CODE, Refusal

SHORTEST_REST, LONGEST_REST, REST_SHARE = 0.05, 3.0, 0.1
MAX_REFUSALS = 3  # a device that is shutting down may refuse what it would answer later
MISSED, DROPPED = Refusal("it was not online in time"), Refusal(REMOVED)


@dataclass
class Awaited:
    """The message type and content that some devices have yet to answer. `take` gets each outcome once."""

    title: str
    requests: dict[str, tuple[str, RecordDict]]
    take: Callable[[str, RecordDict | Refusal], None]


class Connection(NamedTuple):
    node: int
    since: str


class Sent(NamedTuple):
    device: str
    connection: Connection
    awaited: Awaited
    expires: float


class Collector:
    """A device gets one request at a time, and gets it again if it went off before it had answered.

    `away` has the devices that have missed a deadline and have not been online since.
    """

    def __init__(self, grid: Grid, names: Mapping[bytes, str], reply_seconds: float) -> None:
        self._grid, self._names, self._reply_seconds = grid, names, reply_seconds
        self.away = set[str]()

    def online(self) -> dict[str, Connection]:
        """Return the enrolled devices that are connected now."""
        nodes = (node for node in self._grid.get_nodes() if node.public_key in self._names)
        found = {self._names[n.public_key]: Connection(n.node_id, n.last_activated_at) for n in nodes}
        self.away -= found.keys()
        return found

    def collect(
        self,
        awaited: Sequence[Awaited],
        seconds: float,
        dropped: Callable[[], Collection[str]],
        on_change: Callable[[], None] = lambda: None,
    ) -> None:
        """Wait for the replies. Those who are `dropped` in the meantime are no longer awaited."""
        sent, refusals = dict[str, Sent](), Counter[str]()
        now = last_reply = time.monotonic()
        deadline = now + seconds

        def settle(each: Awaited, device: str, outcome: RecordDict | Refusal) -> None:
            if device in each.requests:
                each.take(device, outcome)
                del each.requests[device], refusals[device]
                on_change()

        # A request that is under way is awaited past the deadline. If its reply came after the others had
        # been summed without it, the server could work out that device's part.
        while any(each.requests for each in awaited) and (now <= deadline or sent):
            for device in dropped():
                for each in awaited:
                    settle(each, device, DROPPED)
            if now <= deadline:
                sent |= self._ask(awaited, sent.values())
            for reply in self._grid.pull_messages(list(sent)) if sent else ():
                device, _, each, _ = sent.pop(reply.metadata.reply_to_message_id)
                is_refused = reply.has_error() and reply.error.code == REFUSAL_CODE  # others are Flower's
                refusals[device] += is_refused
                if not reply.has_error():
                    settle(each, device, reply.content)
                elif is_refused and (refusals[device] == MAX_REFUSALS or time.monotonic() > deadline):
                    settle(each, device, Refusal.from_error(reply.error))
                last_reply = time.monotonic() if is_refused or not reply.has_error() else last_reply
            time.sleep(min(SHORTEST_REST + REST_SHARE * (time.monotonic() - last_reply), LONGEST_REST))
            now = time.monotonic()
            sent = {key: own for key, own in sent.items() if own.expires > now}
        for each in awaited:
            self.away.update(each.requests)
            for device in list(each.requests):
                settle(each, device, MISSED)

    def _ask(self, awaited: Sequence[Awaited], under_way: Collection[Sent]) -> dict[str, Sent]:
        busy, sent = {each.connection for each in under_way}, {}
        for device, connection in self.online().items():
            each = next((each for each in awaited if device in each.requests), None)
            if each and connection not in busy:
                kind, content = each.requests[device]
                message = Message(content, connection.node, kind, ttl=self._reply_seconds)
                for key in filter(None, self._grid.push_messages([message])):
                    sent[key] = Sent(device, connection, each, time.monotonic() + self._reply_seconds)
        return sent
