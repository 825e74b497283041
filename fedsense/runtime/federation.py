"""One total from the devices, by whatever engine, waiting and protection a run has. It can be resumed."""

import time
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from flwr.app import ConfigRecord, RecordDict

from common.arrays import digest
from common.errors import ResumableError
from common.names import listing, natural_key
from common.phases import NAMES, SCALE, TABLE, title_of
from common.specs import BadPayloadError
from common.steps import Total
from common.store import tensor_file
from fedsense.aggregation.aggregator import Aggregator, Metrics, Sum
from fedsense.aggregation.payloads import array_bytes
from fedsense.model.timed_score import Comparison
from fedsense.runtime.admission import other_data
from fedsense.runtime.collector import MISSED, OFFLINE, Errand
from fedsense.runtime.events import Listener, explain, note
from fedsense.runtime.lasting import lasting_of, mark_of, without_lasting
from fedsense.runtime.roster import MIN_ROLL_CALL_SECONDS, Roster
from fedsense.runtime.wire import DATA_CHANGED, DeviceMetrics, Refusal, RunConfig, StepConfig
from fedsense.store.checkpoint import Checkpoint

Result = TypeVar("Result")
COSTS = ("bytes_up", "bytes_down", "cpu_seconds")
# Work that adds up sums. It yields those that it has asked for, and goes on when they are whole.
Work = Generator[Sequence["Asked"], None, Result]


class Asked(Errand):
    """A sum that has been asked for. In a journal it has a file, which is replaced after every reply.

    Each request has all that a device needs to answer it. `units` may choose among a site's.
    """

    def __init__(
        self,
        federation: "Federation",
        wanted: Sum,
        config: StepConfig,
        metrics: Metrics,
        units: Mapping[str, tuple[int, ...]],
    ) -> None:
        self.title = title_of(wanted.step, wanted.phase, wanted.server_round)
        self.metrics = metrics
        self._federation = federation
        self._config = config
        self._units = units
        self._lasting = lasting_of(wanted.step, wanted.sent)
        self._mark = mark_of(self._lasting)
        journal = federation.roster.journal
        self._path: Path | None = None
        if journal:
            name = digest(wanted.phase, config.place, *wanted.sent.values())
            self._path = journal.sum(config.server_round, name)
        state, kept = (
            tensor_file.load(self._path, "open sum") if self._path and self._path.exists() else ({}, {})
        )
        # Masks are bound to the settings, of which a resumed run may have changed some.
        run_config = federation.run_config
        if isinstance(wanted.step, Comparison):  # for which devices mark what init-model has learnt
            run_config = replace(run_config, counted=federation.run.earlier_receipts)
        packed = state["run-config"].tobytes() if state else run_config.to_record()["packed"]
        self._run_config = ConfigRecord({"packed": packed})
        self._spent = Metrics(
            figures=metrics.figures, uploads=metrics.uploads, **{key: kept.get(key, 0) for key in COSTS}
        )
        self.sum = federation.aggregator.open(
            replace(wanted, counts=kept.get("counts", wanted.counts)), self._spent, state
        )
        self.reply_bytes = self.sum.reply_bytes
        self.save()

    @property
    def owed(self) -> Mapping[str, object]:
        return self.sum.owed

    def address(self, device: str) -> str:
        return self._federation.roster.addresses.get(device, device)

    def can_spare(self, device: str) -> bool:
        return self.sum.can_spare(device)

    def seconds(self, device: str) -> float:
        """A site has the time-out for each of its participants."""
        run = self._federation.run
        is_first = self.sum.wanted.phase in (NAMES, SCALE, TABLE) or bool(self._path)
        return (
            max(run.settings.round_timeout, MIN_ROLL_CALL_SECONDS * is_first)
            * run.profiles[device].participant_count
        )

    def request(self, device: str) -> tuple[str, RecordDict]:
        run = self._federation.run
        own = replace(
            self._config,
            accepted_round=run.accepted_rounds.get(device, 0),
            split_digest=run.profiles[device].split_digest,
            units=self._units.get(device),
            checks_files=device in self._federation.unchecked,
        )
        content = {**self.sum.request(device), "run-config": self._run_config, "step-config": own.to_record()}
        whole = RecordDict(content)
        # Until it answers, so that a device that has lost them gets them when it is asked again.
        if not self._lasting or self._federation.has_lasting.pop(device, None) != self._mark:
            return self.sum.wanted.phase, whole
        short = without_lasting(whole, self._lasting, self._mark)
        self._spent.bytes_down -= array_bytes(whole) - array_bytes(short)
        return self.sum.wanted.phase, short

    def take(self, device: str, outcome: RecordDict | Refusal) -> None:
        if isinstance(outcome, Refusal):
            if device in self._federation.unchecked and outcome.reason == DATA_CHANGED:
                raise other_data(device)
            self.sum.give_up(device, outcome.reason)
        else:
            self._federation.unchecked.discard(device)
            reported = DeviceMetrics.read(outcome)
            self._spent.cpu_seconds += reported.cpu_seconds
            if reported.state_was_lost:
                note(
                    self._federation.listener, f"Device {device} has lost its stored state, and began afresh."
                )
            self.sum.add(device, outcome)
            self._federation.has_lasting |= {device: self._mark} if self._lasting else {}
        self.save()

    def save(self) -> None:
        if self._path:
            packed = np.frombuffer(cast(bytes, self._run_config["packed"]), np.uint8)
            kept = {
                "counts": dict(self.sum.wanted.counts),
                **{key: getattr(self._spent, key) for key in COSTS},
            }
            tensor_file.save(self._path, "open sum", self.sum.state() | {"run-config": packed}, kept)

    def close(self, all_count: int) -> tuple[Total, list[str]]:
        self.metrics.absent |= self.sum.absent
        try:
            found = self.sum.total(all_count)
        except BadPayloadError as error:
            self.forget()
            raise ResumableError(
                f"{self.title} has no sound sum: {error}. {explain(self.metrics.absent)}".strip()
            ) from None
        for key in COSTS:
            setattr(self.metrics, key, getattr(self.metrics, key) + getattr(self._spent, key))
        return found

    def forget(self) -> None:
        """Let a resumed run ask for it afresh."""
        if self._path:
            self._path.unlink(missing_ok=True)


class Federation:
    """The devices of a run, as far as they can be added up."""

    def __init__(self, roster: Roster, aggregator: Aggregator, run: Checkpoint, listener: Listener) -> None:
        self.roster = roster
        self.aggregator = aggregator
        self.run = run
        self.listener = listener
        self.has_lasting: dict[str, str] = {}  # by device, the mark of the arrays that it keeps
        # A run that waits is resumed without a roll call, so a device checks its files at its next visit.
        self.unchecked = set(run.profiles) if roster.journal and run.settings.resume else set()
        self._beside: list[tuple[Work[Any], Sequence[Asked]]] = []
        self._enrol()

    @property
    def run_config(self) -> RunConfig:
        return RunConfig(self.run.run_id, self.run.settings, self.run.federation, self.run.counted)

    def _enrol(self) -> None:
        for text in self.aggregator.enrol(self.roster.addresses):
            note(self.listener, text)

    def refresh(self) -> None:
        if self.roster.refresh(self.run_config):
            self._enrol()

    def present(self, devices: Sequence[str], needed: int = 0) -> list[tuple[str, ...]]:
        """Return those of some devices that can be asked now, in the sets that are added together.

        One that has let a deadline pass is not awaited until it has been online again, unless it is `needed`.
        """
        connected = [device for device in devices if device in self.roster.addresses]
        if self.roster.journal:
            self.roster.collector.online()
        found = self.aggregator.whole(
            [device for device in connected if device not in self.roster.collector.away]
        )
        return found if sum(map(len, found)) >= needed else self.aggregator.whole(connected)

    def await_devices(self, is_enough: Callable[[], bool]) -> None:
        """Look who is there, and wait a while for more if they are too few."""
        settings = self.run.settings
        seconds = settings.join_timeout
        if seconds and not self.aggregator.spares_devices:
            seconds = max(seconds, settings.round_timeout)
        deadline = time.monotonic() + seconds
        self.refresh()
        if is_enough() or self.roster.is_simulated or self.roster.journal:
            return
        if not self.roster.say_who_is_awaited(settings, seconds, self.run.profiles):
            deadline = min(deadline, time.monotonic() + settings.join_timeout)
        while not is_enough() and time.monotonic() < deadline:
            time.sleep(1)
            self.refresh()

    def absent(self, devices: Sequence[str], asked: Sequence[str]) -> dict[str, str]:
        """Say why some devices cannot be among those that are `asked`."""
        roster = self.roster
        found = {}
        for device in sorted(set(devices).difference(asked), key=natural_key):
            if device not in roster.addresses:
                found[device] = OFFLINE
            elif device in roster.collector.away:
                found[device] = MISSED
            else:
                found[device] = self.aggregator.why_left_out(device) or ""
        return {device: why for device, why in found.items() if why}

    def ask(
        self,
        wanted: Sum,
        config: StepConfig,
        metrics: Metrics,
        units: Mapping[str, tuple[int, ...]] | None = None,
    ) -> Asked:
        """Have a sum collected during every wait, so that several can share a device's visit."""
        asked = Asked(self, wanted, config, metrics, units or {})
        self.roster.collector.begin(asked)
        return asked

    def totals(self, parts: Sequence[Asked], needed: int, all_count: int) -> tuple[list[Total], list[str]]:
        """Return the totals of some whole sums and who is in any, or stop the run if those are too few."""
        found = [asked.close(all_count) for asked in parts]
        heard = list(dict.fromkeys(device for _, senders in found for device in senders))
        first = parts[0]
        if len(heard) < needed:
            for asked in parts:
                asked.forget()
            short = f"{first.title} has {len(heard)} sound replies and needs {needed}."
            raise ResumableError(f"{short} {explain(first.metrics.absent)}".strip())
        step = first.sum.wanted.step
        if heard:
            self.run.sent[step.sends or f"The arrays {listing(step.up(1))}"] = first.sum.form
        return [total for total, _ in found], heard

    def sum(self, wanted: Sum, config: StepConfig, metrics: Metrics) -> tuple[Total, list[str]]:
        """Return one step's total, and who is in it."""
        asked = self.ask(wanted, config, metrics)
        self.wait([asked])
        totals, heard = self.totals([asked], wanted.needed, 0)
        return totals[0], heard

    def complete(self, work: Work[Result]) -> Result:
        while True:
            try:
                self.wait(next(work))
            except StopIteration as end:
                return cast(Result, end.value)

    def meanwhile(self, work: Work[None]) -> None:
        """Do some work now or, where that saves the devices a visit, beside the work that follows."""
        if self.roster.journal:
            self._beside.append((work, ()))
        else:
            self.complete(work)

    def catch_up(self) -> None:
        """Wait for the work that goes on meanwhile."""
        self.roster.collector.wait(lambda: not self._advanced())

    def wait(self, sums: Sequence[Asked]) -> None:
        def is_whole() -> bool:
            self._advanced()
            return not any(asked.owed for asked in sums)

        self.roster.collector.wait(is_whole)

    def _advanced(self) -> bool:
        """Take the other work as far as its sums allow, and return whether any is left."""
        left = []
        for work, awaited in self._beside:
            sums: Sequence[Asked] | None = awaited
            while sums is not None and not any(asked.owed for asked in sums):
                sums = next(work, None)
            left += [] if sums is None else [(work, sums)]
        self._beside = left
        return bool(left)
