"""Taking a step so that the server gets only its sum. It is two exchanges if masked, and else one."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from common.arrays import Arrays
from common.errors import FedsenseError, ResumableError
from common.limits import MAX_SAMPLES
from common.specs import ArraySpec, BadPayloadError
from common.steps import Total
from common.store.checkpoint import Checkpoint
from fedsense.private.budget import Budget
from fedsense.private.messages import RECORD, SEALED, SECURE, Answer, Ask, Unmasking, Uploading
from fedsense.private.unmasking import Relay
from fedsense.runtime.courier import Courier, Errand
from fedsense.runtime.events import Listener, explain
from fedsense.runtime.phases import SCORE, title_of
from fedsense.runtime.roster import Roster
from fedsense.runtime.wire import Receipt, array_bytes, read_arrays
from strategies.aggregation import sealed
from strategies.aggregation.neighbours import LEAST_UPLOADS, least_survivors, noise_makers
from strategies.aggregation.sealed import Codec, Terms

MUCH_CLIPPING = 0.75  # of the length of the average device's upload


def _size(content: RecordDict) -> int:
    return array_bytes(content) + len(str(content.config_records[RECORD]["json"]))


class PrivateCourier(Courier):
    """Keeps the next step's keys, which have ridden on the last step's messages."""

    def __init__(
        self, grid: Grid, roster: Roster, run: Checkpoint, listener: Listener, budget: Budget | None
    ) -> None:
        super().__init__(grid, roster, run, listener)
        self._budget, self._next = budget, Relay()

    def run(self, errands: Sequence[Errand], timeout: float) -> None:
        for errand in errands:
            try:
                self._take(errand, timeout)
            except BadPayloadError as error:
                raise ResumableError(
                    f"{title_of(errand.step, errand.phase, errand.envelope.server_round)} has no sound sum: "
                    f"{error}. "
                    f"{explain(errand.books.absent)}".strip()
                ) from None

    def _take(self, errand: Errand, timeout: float) -> None:
        run, is_masked = self._run, self._run.settings.secure_sum
        while True:
            relay = self._prepared(errand, timeout) if is_masked else None
            devices = len(relay.adverts if relay else errand.counts)
            rho = self._budget.charge(errand.phase, errand.envelope) if self._budget else 0
            # With room to spare, so that the ring is seldom found too small.
            samples = 2 ** (2 * run.sample_count).bit_length() if run.sample_count else MAX_SAMPLES
            terms = Terms(
                devices, samples, run.settings.dp_unit, rho, noise_makers(devices) if is_masked else 1
            )
            codec = Codec(errand.step, terms, errand.sent)
            values, senders = self._summed(errand, codec, relay, timeout)
            count = int(values[sealed.COUNT][0])
            if rho or not samples < count <= devices * MAX_SAMPLES:
                break
            run.sample_count = count  # devices have joined, or hold out far more than they train on
        total = codec.total(values, len(senders), errand.envelope.server_round)
        if not run.sample_count:
            run.sample_count = total.count
        self._remark(errand, codec, values, total)
        errand.settle(total, senders)

    def _prepared(self, errand: Errand, timeout: float) -> Relay:
        """Return keys and boxes for exactly this step's devices. Fresh ones take two more exchanges."""
        relay, self._next = self._next, Relay()
        if relay.adverts.keys() == relay.boxes.keys() == errand.counts.keys():
            return relay
        relay = Relay()
        asks = dict.fromkeys(errand.counts, Ask(advertise=relay.session))
        relay.adverts = {device: a.advert for device, a, _ in self._ask(errand, asks, timeout) if a.advert}
        _require(errand, len(relay.adverts), least_survivors(len(errand.counts)), self._advice())
        asks = {device: Ask(share=relay.sharing(device)) for device in relay.adverts}
        relay.boxes = {device: answer.boxes for device, answer, _ in self._ask(errand, asks, timeout)}
        _require(errand, len(relay.boxes), least_survivors(len(errand.counts)))
        return relay

    def _advice(self) -> str:
        """Say how to get enough devices into a sum."""
        if len(self._roster.nodes) >= LEAST_UPLOADS:  # a round's sample is never smaller than min-clients
            return f"Set min-clients={LEAST_UPLOADS}, and resume."
        if len(self._roster.profiles) >= LEAST_UPLOADS:
            return "Bring the others online, and resume."
        return "Run with more devices, or set secure-sum=false to let the server see each one's numbers."

    def _summed(
        self, errand: Errand, codec: Codec, relay: Relay | None, timeout: float
    ) -> tuple[Arrays, list[str]]:
        terms, vector, following, heard = codec.terms, codec.zeros(), self._next, set()
        plain = Uploading(devices=terms.devices, samples=terms.samples, rho=terms.rho)
        asks = dict.fromkeys(errand.counts, Ask(upload=plain))
        if relay:
            own = {d: {"session": relay.session, "boxes": relay.boxes_for(d)} for d in relay.boxes}
            asks = {d: Ask(upload=plain.model_copy(update=own[d]), advertise=following.session) for d in own}
        spec = {SEALED: ArraySpec((codec.byte_count,), "uint8", 0, 255)}
        for device, answer, arrays in self._ask(
            errand, asks, timeout, lambda reply: read_arrays(reply, spec), codec.byte_count
        ):
            codec.add_packed(vector, arrays[SEALED])
            heard.add(device)
            following.adverts |= {device: answer.advert} if answer.advert else {}
        _require(errand, len(heard), least_survivors(terms.devices) if relay else 1)
        if relay:
            unmask = Unmasking(session=relay.session, dropped=[d for d in relay.adverts if d not in heard])
            asks = {
                d: Ask(unmask=unmask, share=following.sharing(d) if d in following.adverts else None)
                for d in heard
            }
            # A device that is silent now has still been heard.
            absent = dict(errand.books.absent)
            answers = {device: answer for device, answer, _ in self._ask(errand, asks, timeout)}
            following.boxes = {device: answer.boxes for device, answer in answers.items()}
            relay.unmask(vector, heard, {device: answer.shares for device, answer in answers.items()})
            errand.books.absent = absent
        return codec.values(vector), [device for device in errand.counts if device in heard]

    def _ask(
        self,
        errand: Errand,
        asks: Mapping[str, Ask],
        timeout: float,
        read: Callable[[RecordDict], Arrays] | None = None,
        reply_bytes: int = 1,
    ) -> Iterator[tuple[str, Answer, Arrays]]:
        """Yield the sound answers. With `read`, the step's own request goes too, and an upload returns."""
        books, requests = errand.books, {}
        for device, ask in asks.items():
            content = RecordDict({**(errand.request if read else {}), RECORD: ask.to_record()})
            books.bytes_down += len(str(content.config_records[RECORD]["json"]))
            requests[device] = self._address(
                device, errand.phase if read else SECURE, errand.envelope, content
            )
        for device, reply in self._exchange(requests, timeout, reply_bytes, lambda device: device):
            if not isinstance(reply, Message):
                books.absent[device] = reply.reason
                continue
            try:
                answer, arrays = Answer.read(reply.content), read(reply.content) if read else {}
            except BadPayloadError as error:
                books.absent[device] = f"its reply was left out: {error}"
                continue
            books.bytes_up += _size(reply.content)
            books.cpu_seconds += self._noted(device, Receipt.read(reply.content)).cpu_seconds
            for record in reply.content.array_records.values():
                record.clear()
            yield device, answer, arrays

    def _remark(self, errand: Errand, codec: Codec, values: Arrays, total: Total) -> None:
        what, clipped = type(errand.step).__name__, float(values.get(sealed.CLIPPED, [0])[0])
        if codec.terms.unit == "device":
            field = codec.fields[sealed.CLIPPED]
            if clipped - 3 * field.sigma * field.step * total.devices**0.5 > MUCH_CLIPPING * total.devices:
                self.say(
                    f"Warning: in {what}, clipping cut away over {MUCH_CLIPPING:.0%} of the average upload."
                )
        elif clipped:
            self.say(
                f"Warning: some devices' values in {what} were too large for the secure sum, and were "
                "clipped. Check their units, or lower learning-rate."
            )
        if 0 < values.get(sealed.HOLDERS, [0])[0] < LEAST_UPLOADS:
            kind = "held-out" if errand.phase == SCORE else "training"
            self.say(f"Warning: only one or two devices had {kind} samples to add, so that sum hides little.")


def _require(errand: Errand, heard: int, least: int, advice: str = "") -> None:
    if len(errand.counts) < LEAST_UPLOADS <= least:
        raise FedsenseError(
            f"secure-sum needs at least {LEAST_UPLOADS} devices in each sum, and there are "
            f"{len(errand.counts)}. {advice} {explain(errand.books.absent)}".strip()
        )
    if heard < (needed := max(least, errand.needed)):
        raise BadPayloadError(f"{heard} devices answered, and it takes {needed}, so nothing was unmasked")
