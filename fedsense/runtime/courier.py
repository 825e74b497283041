"""Taking one step with some devices: each reply is checked, added to the sum, and let go."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from common.arrays import Arrays
from common.errors import FedsenseError
from common.specs import BadPayloadError, as_declared, checked
from common.steps import State, Step, Total, Upload
from common.store.checkpoint import Checkpoint
from fedsense.runtime.events import Listener, note
from fedsense.runtime.exchange import exchange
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


class Courier:
    """Addresses requests, and sorts what comes back into a sum and reasons for absence."""

    def __init__(self, grid: Grid, roster: Roster, run: Checkpoint, listener: Listener) -> None:
        self._grid, self._roster, self._run, self._listener = grid, roster, run, listener
        self.briefing = Briefing(run.run_id, run.settings, run.federation)
        self._briefing_record = self.briefing.to_record()

    def send(
        self,
        phase: str,
        envelope: Envelope,
        content: RecordDict,
        devices: Iterable[str],
        timeout: float,
        reply_bytes: int = 1,
    ) -> Iterator[tuple[str, Message | Refusal]]:
        """Send `content` to the devices, and yield their replies as they come."""
        names = {self._roster.nodes[device]: device for device in devices}
        requests = {node: self._address(device, envelope, content) for node, device in names.items()}
        return (
            (names[node], reply)
            for node, reply in exchange(self._grid, phase, requests, timeout, reply_bytes)
        )

    def take(
        self,
        step: Step,
        state: State,
        phase: str,
        envelope: Envelope,
        counts: Mapping[str, int],
        timeout: float,
        books: Books,
    ) -> tuple[Total, list[str]]:
        """Take a step with the devices that have `counts` samples. Return the sum, and who is in it."""
        try:
            sent = outgoing(step, state)
        except BadPayloadError as error:
            raise FedsenseError(
                f"strategy={self._run.settings.strategy} sends what it has not declared: {error}."
            ) from None
        request, spec = RecordDict({"arrays": to_record(sent)}), step.up(1)
        books.bytes_down += array_bytes(request) * len(counts)
        running, heard, absent = FixedPointSum(spec), dict[str, Upload](), {}
        reply_bytes = sum(each.max_bytes for each in spec.values()) or 1
        for device, reply in self.send(phase, envelope, request, counts, timeout, reply_bytes):
            if isinstance(reply, Refusal):
                absent[device] = reply.reason
                continue
            try:
                upload = read_upload(reply.content, step.up(counts[device]), step.diagnostics, counts[device])
            except BadPayloadError as error:
                absent[device] = f"its reply was left out: {error}"
                continue
            upload = step.receive(upload, sent, device)
            running.add(upload.arrays)
            heard[device] = upload if step.sees_devices else replace(upload, arrays={})
            if books.uploads is not None:
                books.uploads[device] = as_declared(upload.arrays, spec)
            self._book(device, reply.content, books)
            reply.content.array_records["arrays"].clear()  # Flower's records hold cycles, and would linger

        # From here on in the devices' own order, so that the order of arrival cannot matter.
        books.absent |= {device: absent[device] for device in counts if device in absent}
        senders = [device for device in counts if device in heard]
        uploads = [heard[device] for device in senders]
        count = sum(upload.count for upload in uploads)
        for name in step.diagnostics if uploads else ():
            books.figures[name] = sum(upload.count * upload.diagnostics[name] for upload in uploads) / count
        each = tuple(replace(upload, diagnostics={}) for upload in uploads) if step.sees_devices else ()
        total = Total(running.total(), count, len(uploads), envelope.server_round, each=each)
        return total, senders

    def _book(self, device: str, reply: RecordDict, books: Books) -> None:
        receipt = Receipt.read(reply)
        if receipt.state_was_lost:
            note(self._listener, f"Device {device} has lost its stored state, and began afresh.")
        books.bytes_up += array_bytes(reply)
        books.cpu_seconds += receipt.cpu_seconds

    def _address(self, device: str, envelope: Envelope, content: RecordDict) -> RecordDict:
        accepted, split = self._run.accepted_rounds.get(device, 0), self._run.profiles[device].split_digest
        own = replace(envelope, accepted_round=accepted, split_digest=split)
        return RecordDict({**content, "briefing": self._briefing_record, "envelope": own.to_record()})
