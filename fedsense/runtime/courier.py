"""Taking one step with some devices: each reply is checked, added to the sum, and let go."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from common.arrays import Arrays
from common.specs import BadPayloadError, as_declared, checked
from common.steps import State, Step, Total, Upload
from common.store.checkpoint import Checkpoint
from fedsense.runtime.events import Listener, note, waiting_for
from fedsense.runtime.exchange import Key, Request, exchange
from fedsense.runtime.roster import Roster
from fedsense.runtime.wire import Briefing, Envelope, Receipt, Refusal, array_bytes, read_upload, to_record
from strategies.aggregation.summing import FixedPointSum


@dataclass
class Books:
    """What some steps cost, who was not heard and why, and the figures that they gave."""

    absent: dict[str, str] = field(default_factory=dict)
    bytes_down: int = 0
    bytes_up: int = 0
    cpu_seconds: float = 0.0
    figures: dict[str, float] = field(default_factory=dict)
    # If given, it is filled with each device's last upload, for the report. No update sees it.
    uploads: dict[str, Arrays] | None = None

    def costs(self) -> dict[str, object]:
        """Return the part of a round's record that every phase has."""
        return {
            "absent": self.absent,
            "bytes_up": self.bytes_up,
            "bytes_down": self.bytes_down,
            "device_cpu_seconds": round(self.cpu_seconds, 4),
        }


def outgoing(step: Step, state: State) -> Arrays:
    """Return what a step would send of a state, or raise `BadPayloadError`."""
    spec = step.down()
    return checked(as_declared(step.broadcast(state), spec), spec)


class Errand:
    """One step with the devices that have `counts` samples: its request, and the sum of their replies."""

    def __init__(
        self,
        step: Step,
        state: State,
        phase: str,
        envelope: Envelope,
        counts: Mapping[str, int],
        books: Books,
        needed: int,
    ) -> None:
        self.phase, self.envelope, self.counts, self.needed = phase, envelope, counts, needed
        self._settled: tuple[Total, list[str]] | None = None
        self.step, self.books, self._spec = step, books, step.up(1)
        self.sent = outgoing(step, state)
        self.request = RecordDict({"arrays": to_record(self.sent)})
        self.reply_bytes = sum(each.max_bytes for each in self._spec.values()) or 1
        books.bytes_down += array_bytes(self.request) * len(counts)
        self._sum, self._heard, self._absent = (
            FixedPointSum(self._spec),
            dict[str, Upload](),
            dict[str, str](),
        )

    def accept(self, device: str, reply: Message | Refusal) -> Receipt:
        """Add a sound reply, or note why there is none."""
        step, books, count = self.step, self.books, self.counts[device]
        if isinstance(reply, Refusal):
            self._absent[device] = reply.reason
            return Receipt()
        try:
            upload = read_upload(reply.content, step.up(count), step.diagnostics, count)
        except BadPayloadError as error:
            self._absent[device] = f"its reply was left out: {error}"
            return Receipt()
        upload, receipt = step.receive(upload, self.sent, device), Receipt.read(reply.content)
        self._sum.add(upload.arrays)
        self._heard[device] = upload if step.sees_devices else replace(upload, arrays={})
        if books.uploads is not None:
            books.uploads[device] = as_declared(upload.arrays, self._spec)
        books.bytes_up += array_bytes(reply.content)
        books.cpu_seconds += receipt.cpu_seconds
        reply.content.array_records["arrays"].clear()  # Flower's records hold cycles, and would linger
        return receipt

    def settle(self, total: Total, senders: list[str]) -> None:
        """Take a sum that was formed where no single reply could be read."""
        self._settled = total, senders

    def outcome(self) -> tuple[Total, list[str]]:
        """Return the sum, and who is in it: in the devices' own order, so that of arrival cannot matter."""
        if self._settled:
            return self._settled
        step, books = self.step, self.books
        books.absent |= {device: self._absent[device] for device in self.counts if device in self._absent}
        senders = [device for device in self.counts if device in self._heard]
        uploads = [self._heard[device] for device in senders]
        count = sum(upload.count for upload in uploads)
        for name in step.diagnostics if uploads else ():
            books.figures[name] = sum(upload.count * upload.diagnostics[name] for upload in uploads) / count
        each = tuple(replace(upload, diagnostics={}) for upload in uploads) if step.sees_devices else ()
        return Total(self._sum.total(), count, len(uploads), self.envelope.server_round, each=each), senders


class Courier:
    """Addresses requests, and brings each reply to its errand."""

    def __init__(self, grid: Grid, roster: Roster, run: Checkpoint, listener: Listener) -> None:
        self._grid, self._roster, self._run, self._listener = grid, roster, run, listener
        self._said: set[str] = set()
        self.brief()

    def brief(self) -> None:
        """Take what every request tells a device from the run as it is now."""
        self.briefing = Briefing(self._run.run_id, self._run.settings, self._run.federation)
        self._briefing_record = self.briefing.to_record()

    def say(self, text: str) -> None:
        """Pass a remark on, unless it has been."""
        if text not in self._said:
            self._said.add(text)
            note(self._listener, text)

    def send_all(
        self, phase: str, envelope: Envelope, content: RecordDict, timeout: float
    ) -> Iterator[tuple[str, Message | Refusal]]:
        """Send `content` to every connected device, and yield their replies as they come."""
        requests = {device: self._address(device, phase, envelope, content) for device in self._roster.nodes}
        return exchange(self._grid, requests, timeout)

    def run(self, errands: Sequence[Errand], timeout: float) -> None:
        """Do some errands in one exchange."""
        requests = {
            (errand, device): self._address(device, errand.phase, errand.envelope, errand.request)
            for errand in errands
            for device in errand.counts
        }
        reply_bytes = max(errand.reply_bytes for errand in errands)
        for (errand, device), reply in self._exchange(requests, timeout, reply_bytes, lambda key: key[1]):
            self._noted(device, errand.accept(device, reply))

    def _exchange(
        self,
        requests: Mapping[Key, Request],
        timeout: float,
        reply_bytes: int,
        device_of: Callable[[Key], str],
    ) -> Iterator[tuple[Key, Message | Refusal]]:
        def name_stragglers(awaited: list[Key]) -> None:
            if len(awaited) < len(requests) and not self._roster.is_simulated:
                waiting_for(self._listener, map(device_of, awaited), "to reply", timeout)

        return exchange(self._grid, requests, timeout, reply_bytes, name_stragglers)

    def _noted(self, device: str, receipt: Receipt) -> Receipt:
        if receipt.state_was_lost:
            note(self._listener, f"Device {device} has lost its stored state, and began afresh.")
        return receipt

    def _address(self, device: str, phase: str, envelope: Envelope, content: RecordDict) -> Request:
        accepted, split = self._run.accepted_rounds.get(device, 0), self._run.profiles[device].split_digest
        own = replace(envelope, accepted_round=accepted, split_digest=split)
        content = RecordDict({**content, "briefing": self._briefing_record, "envelope": own.to_record()})
        return Request(self._roster.nodes[device], phase, content)
