"""An open sum of which the server gets only the total: noised, masked, or both."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from flwr.app import RecordDict
from pydantic import BaseModel, Field, ValidationError

from common.arrays import Arrays, with_prefix
from common.specs import ArraySpec
from common.steps import Total
from fedsense.aggregation.aggregator import PROGRESS, Metrics, OpenSum, Progress, Sum
from fedsense.aggregation.payloads import read_arrays
from fedsense.aggregation.private import sealed
from fedsense.aggregation.private.messages import RECORD, SEALED, Ask, Terms
from fedsense.aggregation.private.sealed import Codec

MUCH_CLIPPING = 0.75  # of the length of the average unit's upload
MOST_NOISY_TRIES = 4
NOT_CANCELLED = "the masks of its group do not cancel"
Group = tuple[str, ...]


class Host(Protocol):
    """What an open sum needs of the run's aggregator."""

    unit: str | None

    def whole(self, devices: Sequence[str]) -> list[Group]: ...

    def participants(self, devices: Sequence[str]) -> int: ...

    def terms(self, wanted: Sum, devices: Sequence[str]) -> Terms:
        """Return those of a new release, which is charged."""

    def ask(self, device: str, terms: Terms, pool: "Pool") -> Ask: ...

    def has_answered(self, device: str) -> None: ...

    def has_unmasked(self, participants: int) -> None: ...

    def has_counted(self, samples: int) -> None: ...

    def is_too_narrow(self, terms: Terms, count: int) -> bool:
        """Learn from a sum's count, and return whether its integers may have overflowed."""


class Pool(BaseModel):
    """Groups whose masks cancel only all together. `tries` counts those before it that have failed."""

    groups: list[Group]
    tries: int = 0
    nonce: str = Field(default_factory=lambda: os.urandom(12).hex())
    heard: list[str] = []

    @property
    def devices(self) -> list[str]:
        return [device for group in self.groups for device in group]


class SealedProgress(Progress):
    terms: Terms
    pools: list[Pool] = []
    senders: list[str] = []
    turn: int = 0


class NoisySum(OpenSum):
    """Each device adds the whole noise, so any that answer can be added."""

    form = "by itself"
    progress: SealedProgress

    def __init__(self, wanted: Sum, metrics: Metrics, state: Arrays, host: Host) -> None:
        super().__init__(wanted, metrics)
        self._host = host
        self._vectors: dict[str, Arrays] = {}  # by its pool's nonce; under no name, all that is unmasked
        try:
            stored = SealedProgress.model_validate_json(state[PROGRESS].tobytes())
        except (KeyError, ValidationError):
            stored = None
        if stored and stored.key == wanted.key:
            self._use(stored)
            for name in ("", *(pool.nonce for pool in stored.pools)):
                arrays = with_prefix(state, f"sum-{name}/")
                self._vectors[name] = {key: arrays[key].copy() for key in arrays} or self._codec.zeros()
        else:
            self._begin(list(wanted.counts), {}, turn=0, tries=0)

    def _use(self, progress: SealedProgress) -> None:
        self.progress = progress
        self._codec = Codec(self.wanted.step, progress.terms, self.wanted.sent, self._host.unit)
        self._pool_of = {device: pool for pool in progress.pools for device in pool.devices}

    def _begin(self, devices: list[str], absent: dict[str, str], turn: int, tries: int) -> None:
        self._use(SealedProgress(terms=self._host.terms(self.wanted, devices), absent=absent, turn=turn))
        self._vectors = {"": self._codec.zeros()}
        self._open_pool(self._host.whole(devices), tries)

    def _open_pool(self, groups: list[Group], tries: int) -> None:
        progress = self.progress
        pool = Pool(groups=groups, tries=tries)
        progress.turn += 1
        progress.pools += [pool] * bool(groups)
        progress.awaited |= dict.fromkeys(pool.devices, progress.turn)
        self._pool_of |= dict.fromkeys(pool.devices, pool)

    def _arrays(self) -> Arrays:
        return {
            f"sum-{key}/{name}": array for key, own in self._vectors.items() for name, array in own.items()
        }

    @property
    def reply_bytes(self) -> int:
        return self._codec.byte_count

    def request(self, device: str) -> RecordDict:
        record = self._host.ask(device, self.progress.terms, self._pool_of[device]).to_record()
        self.metrics.bytes_down += len(str(record["json"]))
        return RecordDict({**super().request(device), RECORD: record})

    def _add(self, device: str, reply: RecordDict) -> None:
        packed = read_arrays(reply, {SEALED: ArraySpec((self._codec.byte_count,), "uint8", 0, 255)})[SEALED]
        pool = self._pool_of[device]
        if pool.nonce not in self._vectors:
            self._vectors[pool.nonce] = self._codec.zeros()
        self._codec.add_packed(self._vectors[pool.nonce], packed)
        pool.heard.append(device)
        self._host.has_answered(device)

    def _settle(self, device: str) -> None:
        super()._settle(device)
        progress = self.progress
        pool = self._pool_of[device]
        if progress.awaited and any(self._pool_of[other] is pool for other in progress.awaited):
            return
        progress.pools.remove(pool)
        self._close(pool, self._vectors.pop(pool.nonce, {}) or self._codec.zeros())
        if not (self.progress.awaited or self._host.unit):
            count = self._codec.figure(self._vectors[""], sealed.COUNT)
            if self._host.is_too_narrow(progress.terms, count):
                self._begin(progress.senders, progress.absent, progress.turn, tries=0)

    def _close(self, pool: Pool, vector: Arrays) -> None:
        for name, array in vector.items():
            self._vectors[""][name] += array
        self.progress.senders += pool.heard

    def total(self, all_count: int) -> tuple[Total, list[str]]:
        heard = set(self.progress.senders)
        senders = [device for device in self.wanted.counts if device in heard]
        values = self._codec.values(self._vectors[""])
        total = self._codec.total(
            values, len(senders), self._host.participants(senders), self.wanted.server_round
        )
        self._host.has_counted(total.count)
        self.metrics.cpu_seconds += float(values.get(sealed.CPU, [0])[0])
        # Those that were not heard are taken to be like those that were.
        everyone = total.count * all_count // max(len(senders), 1)
        return replace(
            total, all_count=everyone, remarks=self._remarks(values, total.devices, len(senders))
        ), senders

    def _remarks(self, values: Arrays, units: int, devices: int) -> list[str]:
        what = type(self.wanted.step).__name__
        clipped = float(values.get(sealed.CLIPPED, [0])[0])
        if clipped and self._host.unit:
            field = self._codec.fields[sealed.CLIPPED]
            is_much = clipped - 3 * field.sigma * field.step * devices**0.5 > MUCH_CLIPPING * units
            return [
                f"Warning: in {what}, clipping cut away over {MUCH_CLIPPING:.0%} of the average upload."
            ] * is_much
        text = (
            f"Warning: some devices' values in {what} were too large for the secure sum, and were clipped. "
            "Check their units, or lower learning-rate."
        )
        return [text] * bool(clipped)


class MaskedSum(NoisySum):
    """One exchange. If a device fails, its pool's uploads stay noise, and it is asked without that group.

    A pool that fails a second time is asked group by group. Under noise each total would need all of it, so
    there the pool stays whole, and every try is charged.
    """

    form = "masked"

    def can_spare(self, device: str) -> bool:
        progress = self.progress
        left = [
            d for pool in progress.pools for d in pool.devices if d != device and d not in progress.absent
        ]
        remaining = len(progress.senders) + sum(map(len, self._host.whole(left)))
        return remaining >= self.wanted.needed

    def _close(self, pool: Pool, vector: Arrays) -> None:
        progress = self.progress
        is_whole = len(pool.heard) == len(pool.devices)
        if is_whole and not self._codec.figure(vector, sealed.ZERO):
            super()._close(pool, vector)
            has_count = sealed.HOLDERS in vector
            self._host.has_unmasked(
                self._codec.figure(vector, sealed.HOLDERS)
                if has_count
                else self._host.participants(pool.heard)
            )
            return
        heard = set(pool.heard)
        groups = self._host.whole([device for device in pool.devices if device in heard])
        is_last = pool.tries + 1 == MOST_NOISY_TRIES if self._host.unit else is_whole and len(groups) == 1
        devices = [] if is_last else [device for group in groups for device in group]
        for group in pool.groups:
            missing = ", ".join(device for device in group if device not in heard)
            why = f"it is added only together with {missing}" if missing else NOT_CANCELLED
            progress.absent |= dict.fromkeys(heard.intersection(group).difference(devices), why)
        is_enough = len(devices) + len(progress.senders) + len(progress.awaited) >= self.wanted.needed
        if not (devices and (is_enough or progress.pools)):
            progress.absent |= dict.fromkeys(devices, "too few others answered, so nothing was unmasked")
        elif self._host.unit:
            self._begin(devices, progress.absent, progress.turn, pool.tries + 1)
        else:
            for own in [[group] for group in groups] if pool.tries or is_whole else [groups]:
                self._open_pool(own, pool.tries + 1)
