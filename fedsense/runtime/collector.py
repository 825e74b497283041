"""Putting requests to devices, and bringing their replies back. Every message of a run goes through here."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from common.arrays import blocks
from common.names import natural_key
from fedsense.flower_private import NODE_UNAVAILABLE
from fedsense.runtime.events import Listener, waiting_for
from fedsense.runtime.wire import REFUSAL_CODE, Refusal

SHORTEST_REST, LONGEST_REST, REST_SHARE = 0.02, 3.0, 0.05
LONGEST_REST_ONLINE = 0.5
PULL_BYTES = 2**26
LOOK_AGAIN_AFTER = 1  # seconds, at who is online
SLOW_AFTER = 5  # seconds
MAX_REFUSALS = 3  # a device that is shutting down may refuse what it would answer later
OFFLINE, REMOVED, MISSED = "it is not connected", "it was removed from the fleet", "it was not online in time"


class Errand(ABC):
    """Something that some devices have yet to answer."""

    title: str
    verb = "to reply"
    reply_bytes = 1

    @property
    @abstractmethod
    def owed(self) -> Mapping[str, object]:
        """Each device that owes a reply, with a value that changes when it is asked anew."""

    @abstractmethod
    def request(self, device: str) -> tuple[str, RecordDict]:
        """Return the message's type and its content."""

    @abstractmethod
    def take(self, device: str, outcome: RecordDict | Refusal) -> None: ...

    @abstractmethod
    def seconds(self, device: str) -> float:
        """Return how long a reply may take."""

    def address(self, device: str) -> str:
        return device

    def can_spare(self, device: str) -> bool:
        return True


@dataclass(eq=False)
class SameRequest(Errand):
    """One request to some addresses."""

    title: str
    kind: str
    content: RecordDict
    addresses: dict[str, None]
    timeout: float
    on_outcome: Callable[[str, RecordDict | Refusal], None]
    verb: str = Errand.verb

    @property
    def owed(self) -> Mapping[str, object]:
        return self.addresses

    def request(self, device: str) -> tuple[str, RecordDict]:
        return self.kind, self.content

    def take(self, device: str, outcome: RecordDict | Refusal) -> None:
        self.on_outcome(device, outcome)
        del self.addresses[device]

    def seconds(self, device: str) -> float:
        return self.timeout


class Connection(NamedTuple):
    node: int
    since: str = ""


class Debt(NamedTuple):
    errand: Errand
    device: str
    turn: object


class Flight(NamedTuple):
    debt: Debt
    connection: Connection
    sent_at: float


@dataclass
class Tries:
    since: float = field(default_factory=time.monotonic)
    refusals: int = 0
    failure: Refusal | None = None


class Patience(NamedTuple):
    """The seconds for which a device that is off, or fails, is asked again: any, and one that is needed."""

    usual: float = 0
    if_needed: float = 0


class Collector:
    """A device gets one request at a time. Its address is its enrolled name or else its node's number.

    `away` has the addresses that have missed a deadline and have not been online since. Simulated devices
    are `queued` for a few cores, so they are late only if nobody has replied for a whole time-out.
    """

    def __init__(
        self,
        grid: Grid,
        names: Mapping[bytes, str],
        listener: Listener,
        patience: Patience,
        *,
        is_queued: bool = False,
    ) -> None:
        self._grid = grid
        self._names = names
        self._listener = listener
        self._patience = patience
        self._is_queued = is_queued
        self._errands: list[Errand] = []
        self._flights: dict[str, Flight] = {}
        self._tries: dict[Debt, Tries] = {}
        self._online: dict[str, Connection] = {}
        self._looked_at = 0.0
        self._last_reply = time.monotonic()
        self.away: set[str] = set()
        # Who is no longer awaited, and who hears of what is owed whenever that changes.
        self.dropped: Callable[[], Collection[str]] = list
        self.on_change: Callable[[dict[str, list[str]], float], None] | None = None

    def online(self) -> dict[str, Connection]:
        """Return the nodes that are connected now."""
        if self._names:
            self._online = {
                self._names.get(node.public_key, f"node {node.node_id}"): Connection(
                    node.node_id, node.last_activated_at
                )
                for node in self._grid.get_nodes()
            }
        else:
            self._online = {f"node {node}": Connection(node) for node in self._grid.get_node_ids()}
        self._looked_at = time.monotonic()
        self.away -= self._online.keys()
        return self._online

    def begin(self, errand: Errand) -> None:
        """Ask for it during every wait from now on."""
        self._errands.append(errand)

    def collect(self, errand: Errand) -> None:
        self.begin(errand)
        self.wait(lambda: not errand.owed)

    def wait(self, is_done: Callable[[], bool]) -> None:
        started = self._last_reply = time.monotonic()
        has_said = False
        noted: list[Debt] = []
        while not is_done():
            polled = time.monotonic()
            self._errands = [errand for errand in self._errands if errand.owed]
            debts = [Debt(errand, *each) for errand in self._errands for each in errand.owed.items()]
            self._tries = {debt: self._tries.get(debt) or Tries() for debt in debts}
            if self.on_change and debts != noted:
                noted = debts
                self._tell_of(debts)
            self._send(debts)
            has_said = has_said or self._say_who_is_awaited(started)
            if not self._receive() and all(map(self._is_owed, debts)):
                longest = LONGEST_REST if self._patience.usual else min(LONGEST_REST_ONLINE, LONGEST_REST)
                rest = min(SHORTEST_REST + REST_SHARE * (polled - self._last_reply), longest)
                time.sleep(max(polled + rest - time.monotonic(), 0))

    def _tell_of(self, debts: list[Debt]) -> None:
        assert self.on_change is not None
        titles: dict[str, list[str]] = {}
        for debt in sorted(debts, key=lambda debt: natural_key(debt.device)):
            titles[debt.device] = list(dict.fromkeys([*titles.get(debt.device, ()), debt.errand.title]))
        latest = max((tries.since for tries in self._tries.values()), default=0)
        self.on_change(titles, latest + self._patience.usual - time.monotonic())

    def _is_owed(self, debt: Debt) -> bool:
        return debt.device in debt.errand.owed and debt.errand.owed[debt.device] == debt.turn

    def _is_patient(self, debt: Debt) -> bool:
        tries = self._tries[debt]
        waited = time.monotonic() - tries.since
        if tries.refusals >= MAX_REFUSALS:
            return False
        if waited < self._patience.usual and debt.errand.address(debt.device) not in self.away:
            return True
        return waited < self._patience.if_needed and not debt.errand.can_spare(debt.device)

    def _send(self, debts: list[Debt]) -> None:
        """Ask those who can be asked, and give up on those who will not be."""
        self._flights = {key: flight for key, flight in self._flights.items() if self._is_owed(flight.debt)}
        flying = {flight.debt for flight in self._flights.values()}
        occupied = {debt.errand.address(debt.device) for debt in flying}
        is_any_unasked = any(debt.errand.address(debt.device) not in occupied for debt in debts)
        if is_any_unasked or time.monotonic() > self._looked_at + LOOK_AGAIN_AFTER:
            self.online()
        busy = {flight.connection for flight in self._flights.values()}
        dropped = self.dropped()
        due = {}
        for debt in filter(self._is_owed, debts):
            address = debt.errand.address(debt.device)
            connection = self._online.get(address)
            failure = self._tries[debt].failure
            is_first = not failure and debt not in flying
            if address in dropped:
                debt.errand.take(debt.device, Refusal(REMOVED))
            elif connection and connection not in busy and (is_first or self._is_patient(debt)):
                due[debt] = connection
                busy.add(connection)
            elif debt not in flying and not (connection and is_first) and not self._is_patient(debt):
                self._give_up(debt, failure)
        self._push({debt: connection for debt, connection in due.items() if self._is_owed(debt)})

    def _give_up(self, debt: Debt, failure: Refusal | None) -> None:
        if self._patience.usual and not self._tries[debt].refusals:
            self.away.add(debt.errand.address(debt.device))
            failure = Refusal(MISSED)
        debt.errand.take(debt.device, failure or Refusal(OFFLINE))

    def _push(self, due: dict[Debt, Connection]) -> None:
        messages = []
        made_at = time.monotonic()  # so that a message never expires before its time-out is seen
        for debt, connection in due.items():
            kind, content = debt.errand.request(debt.device)
            # With a TTL, a slow node skips the messages that we have stopped waiting for.
            ttl = debt.errand.seconds(debt.device) * (len(due) + len(self._flights) if self._is_queued else 1)
            messages.append(Message(content, connection.node, kind, ttl=ttl))
        pushed = list(self._grid.push_messages(messages)) if messages else []
        # Flower's grids write the id into each message; ours cannot, and returns all ids in order.
        keys = (
            pushed if len(pushed) == len(messages) else [message.metadata.message_id for message in messages]
        )
        accepted = set(filter(None, pushed))
        for key, (debt, connection) in zip(keys, due.items(), strict=True):
            if key in accepted:
                self._flights[key] = Flight(debt, connection, made_at)
            else:
                self._tries[debt].failure = Refusal("it could not be reached")

    def _receive(self) -> bool:
        """Take the replies that have come, a few at a time if they are large. Return whether any had."""
        keys = list(self._flights)
        largest = max((errand.reply_bytes for errand in self._errands), default=1)
        has_news = False
        for batch in blocks(len(keys), PULL_BYTES // largest):
            for reply in self._grid.pull_messages(keys[batch]):
                # An error reply may come from the SuperLink and not from the node, so match by message id.
                flight = self._flights.pop(reply.metadata.reply_to_message_id, None)
                if flight and self._is_owed(flight.debt):
                    has_news |= self._take(flight, reply)
        for key, flight in list(self._flights.items()):
            late = self._lateness(flight)
            if late and self._is_owed(flight.debt):
                self._tries[flight.debt].failure = late
                del self._flights[key]
        return has_news

    def _take(self, flight: Flight, reply: Message) -> bool:
        debt = flight.debt
        if not reply.has_error():
            debt.errand.take(debt.device, reply.content)
        elif reply.error.code == REFUSAL_CODE:
            self._tries[debt].refusals += 1
            self._tries[debt].failure = Refusal.from_error(reply.error)
        elif reply.error.code == NODE_UNAVAILABLE:
            self._tries[debt].failure = Refusal(OFFLINE)
            return False
        else:  # after the time-out, it is only the SuperLink saying that the message has expired
            self._tries[debt].failure = self._lateness(flight) or Refusal.from_error(reply.error)
            return False
        self._last_reply = time.monotonic()
        return True

    def _lateness(self, flight: Flight) -> Refusal | None:
        address = flight.debt.errand.address(flight.debt.device)
        if self._names and not any(self._patience) and self._online.get(address) != flight.connection:
            return Refusal(OFFLINE)
        seconds = flight.debt.errand.seconds(flight.debt.device)
        since = max(flight.sent_at, self._last_reply) if self._is_queued else flight.sent_at
        is_late = time.monotonic() > since + seconds
        return Refusal(f"no reply within the time-out of {seconds:g} s") if is_late else None

    def _say_who_is_awaited(self, started: float) -> bool:
        debts = list(filter(self._is_owed, self._tries))
        offline = [debt.device for debt in debts if debt.errand.address(debt.device) not in self._online]
        if offline:
            seconds = self._patience.usual or self._patience.if_needed
            waiting_for(self._listener, offline, "to come online", seconds)
            return True
        has_heard = self._last_reply > started or any(debt.errand.verb != Errand.verb for debt in debts)
        is_slow = time.monotonic() - self._last_reply > max(SLOW_AFTER, self._last_reply - started)
        if not (debts and self._names and has_heard and is_slow):
            return False
        errand, device, _ = debts[0]
        waiting_for(self._listener, (debt.device for debt in debts), errand.verb, errand.seconds(device))
        return True
