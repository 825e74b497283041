"""Sums of which the server gets only the total: masked, noised, or both."""

from dataclasses import asdict, replace
from typing import Literal

import numpy as np
from flwr.app import RecordDict
from pydantic import Field

from common.arrays import Arrays, with_prefix
from common.limits import MAX_SAMPLES
from common.phases import SCORE
from common.settings import Settings
from common.specs import ArraySpec, BadPayloadError
from common.steps import Total
from fedsense.aggregation.aggregator import Aggregator, Progress, TooFewDevicesError
from fedsense.aggregation.payloads import read_arrays
from fedsense.aggregation.private import sealed
from fedsense.aggregation.private.budget import Budget
from fedsense.aggregation.private.messages import (
    RECORD,
    SEALED,
    SECURE,
    Answer,
    Ask,
    Confirmation,
    Confirming,
    Lock,
    Share,
    Unmasking,
    Uploading,
)
from fedsense.aggregation.private.neighbours import LEAST_UPLOADS, least_survivors, noise_makers
from fedsense.aggregation.private.sealed import Codec, Terms
from fedsense.aggregation.private.unmasking import KeyExchange

ROOM_TO_GROW = 1.3  # for the largest cluster, from one round to the next
MUCH_CLIPPING = 0.75  # of the length of the average device's upload
Stage = Literal["advertise", "share", "upload", "confirm", "unmask", "done"]


class PrivateProgress(Progress):
    stage: Stage = "advertise"
    keys: KeyExchange = Field(default_factory=KeyExchange)
    # The next sum's keys are agreed in the messages of this one's later stages, which saves two exchanges.
    next_keys: KeyExchange = Field(default_factory=KeyExchange)
    terms: Terms = Terms(1)
    heard: dict[str, str] = {}  # each sender's context
    confirmations: dict[str, Confirmation] = {}
    released: dict[str, dict[str, Share]] = {}
    locks: dict[str, Lock] = {}


class PrivateAggregator(Aggregator):
    """A masked sum takes five stages, of which the first two are usually done already.

    Noise alone takes one.
    """

    sees_devices = False
    _progress: PrivateProgress

    def __init__(self, state: Arrays, settings: Settings, budget: Budget | None) -> None:
        super().__init__(state)
        self._settings, self._budget, self._is_masked = settings, budget, settings.secure_sum
        self._sample_count = int(state.get("sample-count", [0])[0])
        self._progress, self._largest = PrivateProgress(), 0
        self.has_budget, self.needs_sample_count = budget is not None, budget is None

    def forecast(self, devices: int) -> str | None:
        return self._budget.forecast(devices) if self._budget else None

    def counted(self, samples: int) -> int:
        """The server cannot know who holds what, and asks all."""
        return 1

    def state(self) -> Arrays:
        """Keys that were agreed for the next sum are not kept: a device may have used them since."""
        spent = {"spent": np.array([*asdict(self._budget.spent).values()])} if self._budget else {}
        return super().state() | spent | {"sample-count": np.array([self._sample_count])}

    def _begin(self) -> None:
        keys, asked = self._progress.next_keys, self._sum.counts.keys()
        self._progress = PrivateProgress(keys=KeyExchange(members=list(asked)))
        if not self._is_masked:
            self._begin_upload(list(asked), len(asked))
            return
        self._require_members(len(asked))
        if set(keys.members) == keys.boxes.keys() == asked:
            self._progress.keys = keys
            self._begin_upload(list(keys.boxes), len(keys.members))
        else:
            self._progress.awaited = dict.fromkeys(asked)

    def _require_members(self, members: int) -> None:
        if members < LEAST_UPLOADS:
            raise TooFewDevicesError(
                f"secure-sum needs at least {LEAST_UPLOADS} devices in each sum, and there are {members}."
            )

    def _require_adders(self, adding: int) -> None:
        if adding < LEAST_UPLOADS:
            kind = "held-out samples" if self._sum.phase == SCORE else "samples to learn from"
            raise TooFewDevicesError(
                f"secure-sum needs at least {LEAST_UPLOADS} devices with {kind} in each sum, and there are "
                f"{adding}."
            )

    def _enter(self, stage: Stage, devices: list[str]) -> None:
        self._progress.stage, self._progress.awaited = stage, dict.fromkeys(devices)

    def _begin_upload(self, devices: list[str], members: int) -> None:
        # With room to spare, so that the ring is seldom found too small.
        samples = 2 ** (2 * self._sample_count).bit_length() if self._sample_count else MAX_SAMPLES
        rho = self._budget.charge(self._sum) if self._budget else 0
        makers = noise_makers(members) if self._is_masked else 1
        self._progress.terms = Terms(members, samples, self._settings.dp_unit, rho, makers, self._largest)
        self._progress.next_keys = KeyExchange(members=devices)
        self._codec = Codec(self._sum.step, self._progress.terms, self._sum.sent)
        self._vector = self._codec.zeros()
        self._enter("upload", devices)

    def _restore(self, progress: bytes, stored: Arrays) -> None:
        self._progress = PrivateProgress.model_validate_json(progress)
        self._codec = Codec(self._sum.step, self._progress.terms, self._sum.sent)
        partial = with_prefix(stored, "sum/")  # a mask goes on the fields in the codec's order
        self._vector = {name: partial[name].copy() for name in self._codec.fields if name in partial}

    def _partial_sum(self) -> Arrays:
        has_begun = self._progress.stage not in ("advertise", "share")
        return {f"sum/{name}": array for name, array in self._vector.items()} if has_begun else {}

    @property
    def reply_bytes(self) -> int:
        return self._codec.byte_count if self._progress.stage == "upload" else 1

    def _ask(self, device: str) -> Ask:
        progress = self._progress
        keys, later, terms = progress.keys, progress.next_keys, progress.terms
        if progress.stage == "advertise":
            return Ask(advertise=keys.advertising)
        if progress.stage == "share":
            return Ask(share=keys.sharing(device))
        if progress.stage == "confirm":
            dropped = [member for member in keys.members if member not in progress.heard]
            return Ask(confirm=Confirming(session=keys.session, dropped=dropped))
        if progress.stage == "unmask":
            unmask = Unmasking(session=keys.session, confirmations=progress.confirmations)
            return Ask(unmask=unmask, share=later.sharing(device) if device in later.adverts else None)
        upload = Uploading(devices=terms.devices, samples=terms.samples, rho=terms.rho, largest=terms.largest)
        if not self._is_masked:
            return Ask(upload=upload)
        masked = upload.model_copy(update={"session": keys.session, "boxes": keys.boxes_for(device)})
        return Ask(upload=masked, advertise=later.advertising)

    def _request(self, device: str) -> tuple[str, RecordDict]:
        record = self._ask(device).to_record()
        self._metrics.bytes_down += len(str(record["json"]))
        if self._progress.stage == "upload":
            return self._sum.phase, RecordDict({**self._sum.content, RECORD: record})
        return SECURE, RecordDict({RECORD: record})

    def _add(self, device: str, reply: RecordDict) -> None:
        progress, answer = self._progress, Answer.read(reply)
        if progress.stage == "upload":
            spec = {SEALED: ArraySpec((self._codec.byte_count,), "uint8", 0, 255)}
            self._codec.add_packed(self._vector, read_arrays(reply, spec)[SEALED])
            progress.heard[device] = answer.context
        elif progress.stage == "confirm" and answer.confirmation:
            progress.confirmations[device] = answer.confirmation
        elif progress.stage == "unmask":
            progress.released[device] = answer.shares
        keys = progress.keys if progress.stage in ("advertise", "share") else progress.next_keys
        if progress.stage in ("share", "unmask"):
            keys.boxes[device] = answer.boxes
        elif answer.advert:
            keys.adverts[device], keys.neighbours[device] = answer.advert, set(answer.neighbours)
        self._metrics.bytes_up += len(str(reply.config_records[RECORD]["json"]))

    def _require(self, heard: int, least: int) -> None:
        if heard < (needed := max(least, self._sum.needed)):
            raise BadPayloadError(f"{heard} devices answered, and it takes {needed}, so nothing was unmasked")

    def _advance(self) -> bool:
        progress, keys, asked = self._progress, self._progress.keys, len(self._sum.counts)
        if progress.stage == "done":
            return False
        if progress.stage == "advertise":
            self._require(len(keys.adverts), least_survivors(asked))
            self._enter("share", list(keys.adverts))
        elif progress.stage == "share":
            self._require(len(keys.boxes), least_survivors(asked))
            self._begin_upload(list(keys.boxes), len(keys.members))
        elif progress.stage == "upload" and self._is_masked:
            self._require(len(progress.heard), least_survivors(progress.terms.devices))
            self._enter("confirm", list(progress.heard))
        elif progress.stage == "confirm":
            self._require(len(progress.confirmations), least_survivors(progress.terms.devices))
            self._require_adders(sum(each.adds for each in progress.confirmations.values()))
            self._enter("unmask", list(progress.confirmations))
        else:
            self._require(len(progress.heard), 1)
            if self._is_masked:
                keys.unmask(self._vector, progress.heard, progress.released)
            self._finish()
        return True

    def _finish(self) -> None:
        progress, terms = self._progress, self._progress.terms
        progress.stage = "done"
        # A device that was silent only at the unmasking has still been heard.
        progress.absent = {
            device: why for device, why in progress.absent.items() if device not in progress.heard
        }
        if terms.rho:
            return
        values, most = self._codec.values(self._vector), terms.devices * MAX_SAMPLES
        count, largest = int(values[sealed.COUNT][0]), self._codec.largest_count(values)
        if 0 < largest <= most:
            self._largest = int(ROOM_TO_GROW * largest) + 8
        if terms.samples < count <= most:
            self._sample_count = count  # devices have joined, or hold out far more than they train on
        if terms.samples < count <= most or 0 < terms.largest < largest <= most:
            self._begin()

    def _total(self, all_count: int) -> tuple[Total, list[str]]:
        senders = [device for device in self._sum.counts if device in self._progress.heard]
        values = self._codec.values(self._vector)
        total = self._codec.total(values, len(senders), self._sum.server_round)
        self._sample_count = self._sample_count or total.count
        self._metrics.cpu_seconds += float(values.get(sealed.CPU, [0])[0])
        # Those that were not heard are taken to be like those that were.
        everyone = total.count * all_count // len(senders)
        return replace(total, all_count=everyone, remarks=self._remarks(values, total.devices)), senders

    def _remarks(self, values: Arrays, devices: int) -> list[str]:
        what, clipped = type(self._sum.step).__name__, float(values.get(sealed.CLIPPED, [0])[0])
        remarks = []
        if self._settings.dp_unit == "device":
            field = self._codec.fields[sealed.CLIPPED]
            if clipped - 3 * field.sigma * field.step * devices**0.5 > MUCH_CLIPPING * devices:
                remarks.append(
                    f"Warning: in {what}, clipping cut away over {MUCH_CLIPPING:.0%} of the average upload."
                )
        elif clipped:
            remarks.append(
                f"Warning: some devices' values in {what} were too large for the secure sum, and were "
                "clipped. Check their units, or lower learning-rate."
            )
        return remarks
