"""A run under `collect-for`: its roll call and its sums stay open, on disk, while devices come and go.

Work that needs a sum which is not whole yet is broken off, and done again from the stored sums once the
devices have answered. So several sums can share a visit, and a restart is only one more such repetition.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
from flwr.app import ConfigRecord, RecordDict
from flwr.serverapp import Grid

from common.arrays import digest
from common.errors import FedsenseError
from common.agreement import DeviceProfile, Layout
from common.limits import MAX_COLLECTED_DEVICES
from common.names import natural_key
from common.phases import SCALE, title_of
from common.settings import Settings, seconds_in
from common.specs import BadPayloadError
from common.store import tensor_file
from common.store.atomic import write_atomically
from fedsense.aggregation.aggregator import PROGRESS, Aggregator, Metrics, Sum, TooFewDevicesError
from fedsense.aggregation.choice import first_request
from fedsense.aggregation.private.neighbours import LEAST_UPLOADS
from fedsense.flower_private import content_bytes, content_of
from fedsense.runtime.collector import MISSED, Awaited, Collector
from fedsense.runtime.continuation import is_sum_of_windows
from fedsense.runtime.dispatch import Dispatcher
from fedsense.runtime.events import Listener, explain, note, waiting_for
from fedsense.runtime.exchange import Request
from fedsense.runtime.roster import MIN_ROLL_CALL_SECONDS, Enrolled, Roster, require_none_removed
from fedsense.runtime.wire import Refusal, RunConfig, StepConfig
from fedsense.store.checkpoint import Checkpoint
from fedsense.store.open_run import OpenRun

Result = TypeVar("Result")
LEAST_VISITS = 4  # the roll call with the scaling, the head, its calibration, and the score
COSTS = ("bytes_up", "bytes_down", "cpu_seconds")


def visits_forecast(settings: Settings) -> str:
    """Say how often each device must come online, and how long that may take."""
    rounds = 0 if is_sum_of_windows(settings) else settings.num_rounds
    visits, wait = LEAST_VISITS + rounds, str(settings.collect_for)
    why = (
        f"one for each of the {rounds} rounds, and {LEAST_VISITS} more"
        if rounds
        else "or up to 3 more if there is unlabelled time"
    )
    days = visits * seconds_in(wait) / 86_400
    span = f", so the run may take {days:.0f} days" if days >= 2 else ""
    return (
        f"Each device must come online about {visits} times, {why}. Each visit waits for all the devices, "
        f"for up to {wait}{span}."
    )


class NotWholeError(Exception):
    """Some devices have yet to answer."""


class WaitingRoster(Roster):
    """Counts every enrolled device as connected, and holds one roll call: whoever misses it has no part."""

    def __init__(
        self,
        grid: Grid,
        listener: Listener,
        profiles: dict[str, DeviceProfile],
        enrolled: Enrolled,
        settings: Settings,
        files: OpenRun,
    ) -> None:
        super().__init__(grid, listener, profiles, enrolled)
        self.files, self._duration, self._calls = files, str(settings.collect_for), 0
        self.collector = Collector(grid, enrolled.names, max(settings.round_timeout, MIN_ROLL_CALL_SECONDS))
        # The replies that hold the scaling's uploads too, if those can be used.
        self.first_replies: dict[str, RecordDict] = {}

    def open(self, run_config: RunConfig) -> tuple[Settings, Layout, int]:
        names = [name for name in self._enrolled.names.values() if not run_config.settings.excludes(name)]
        least = LEAST_UPLOADS if run_config.settings.secure_sum else 1
        if not least <= len(names) <= MAX_COLLECTED_DEVICES:
            raise FedsenseError(
                f"collect-for takes from {least} to {MAX_COLLECTED_DEVICES} devices with keys in the "
                f"server's folder, and this run has {len(names)}."
            )
        # A reply fits only the request that it was made for, so a resumed run asks as the first one did.
        content, self.members = self.files.roll_call(
            run_config.run_id, content_bytes(RecordDict({"run-config": run_config.to_record()})), names
        )
        self._names = dict(enumerate(sorted(self.members, key=natural_key)))
        agreed, layout, _ = super().open(RunConfig.read(content_of(content)))
        if len({(p.layout.model_copy(update={"classes": ()}), p.units) for p in self._answers.values()}) > 1:
            self.first_replies = {}
        if run_config.federation:
            return run_config.settings, run_config.federation.layout, 0
        read = {key: getattr(agreed, key) for key in ("sample_rate", "units", "channels")}
        return run_config.settings.replace(**read), layout, 0

    def collect(self, awaited: list[Awaited]) -> None:
        """Wait for one visit of each device, and keep a note of what each still owes."""

        def owed() -> dict[str, list[str]]:
            devices = sorted({device for each in awaited for device in each.requests}, key=natural_key)
            return {d: list(dict.fromkeys(a.title for a in awaited if d in a.requests)) for d in devices}

        if offline := owed().keys() - self.collector.online().keys():
            waiting_for(self._listener, offline, "to come online", self._duration)
        note_owed = partial(self.files.note_owed, owed, seconds_in(self._duration))
        note_owed(is_new=True)
        self.collector.collect(awaited, seconds_in(self._duration), self.removed, note_owed)

    def removed(self) -> Collection[str]:
        require_none_removed(d for d in self._enrolled.removed() if self.files.has_heard(d))
        return super().removed()

    def refresh(self, run_config: RunConfig) -> None:
        self.removed()

    def _connected(self) -> set[int]:
        return set(self._names)

    def _await_nodes(self, count: int, timeout: float) -> None:
        pass

    def say_who_is_awaited(self, settings: Settings) -> None:
        pass

    def _tell_of(self, refused: dict[str, str]) -> None:
        if refused:
            note(self._listener, f"Going on without {explain(refused)}")

    def _call(
        self, requests: Mapping[int, Request], run_config: RunConfig, timeout: float
    ) -> Iterator[tuple[int, RecordDict | Refusal]]:
        number, refusals = self._calls, dict[str, Refusal]()
        self._calls += bool(requests)
        scaling = {}
        if not (number or run_config.federation):
            scaling = {
                "step-config": StepConfig(0).to_record(),
                **first_request(run_config.settings, self.members),
            }
        unanswered = {
            self._name(node): (kind, RecordDict({**content, **scaling}))
            for node, kind, content in requests.values()
            if not self.files.reply(number, self._name(node)).exists()
        }

        def take(device: str, outcome: RecordDict | Refusal) -> None:
            if isinstance(outcome, Refusal):
                refusals[device] = outcome
            else:
                write_atomically(self.files.reply(number, device), content_bytes(outcome))

        if unanswered and not self.files.has_sums:
            self.collect([Awaited("The roll call", unanswered, take)])
        self.first_replies = {}
        for node in requests:
            if (path := self.files.reply(number, device := self._name(node))).exists():
                yield node, (reply := content_of(path.read_bytes()))
                self.first_replies |= {device: reply} if scaling else {}
            else:
                yield node, refusals.get(device, MISSED)

    def _profile(self, node: int, reply: RecordDict) -> DeviceProfile:
        if (profile := super()._profile(node, reply)).device != self._name(node):
            raise BadPayloadError("its device-id is not the name of its key")
        return profile


class WaitingDispatcher(Dispatcher):
    """Keeps each sum in a file of its own, which is replaced as a whole after every reply."""

    _roster: WaitingRoster

    def __init__(self, grid: Grid, roster: WaitingRoster, run: Checkpoint, listener: Listener) -> None:
        super().__init__(grid, roster, run, listener)
        self._awaited, self._beside = dict[Path, Awaited](), list[Callable[[], None]]()
        # These are stored only once the run has got past them, so that a resumed run asks again.
        self._refusals = dict[Path, dict[str, Refusal]]()

    def meanwhile(self, work: Callable[[], None]) -> None:
        self._beside.append(work)

    def complete(self, work: Callable[[], Result]) -> Result:
        while True:
            self._awaited = {}
            with suppress(NotWholeError):
                return work()
            for beside in self._beside[:]:
                with suppress(NotWholeError):
                    beside()
                    self._beside.remove(beside)
            self._roster.collect(list(self._awaited.values()))

    def post(self, aggregator: Aggregator, wanted: Sum, config: StepConfig, metrics: Metrics) -> bool:
        with suppress(NotWholeError, TooFewDevicesError, BadPayloadError):
            self.add_up(aggregator, wanted, config, Metrics(uploads=None if metrics.uploads is None else {}))
        aggregator.abandon()
        return True

    def add_up(self, aggregator: Aggregator, wanted: Sum, config: StepConfig, metrics: Metrics) -> None:
        name = digest(wanted.phase, vars(config), *wanted.sent.values())
        path = self._roster.files.sum(config.server_round, name)
        if path in self._awaited:
            raise NotWholeError
        state, kept = tensor_file.load(path, "open sum") if path.exists() else ({}, self._new(wanted))
        # Masks are bound to the settings, of which a resumed run may have changed some.
        packed = state.get("run-config", np.frombuffer(self._packed_config, np.uint8))
        wanted = replace(wanted, counts=kept["counts"])
        metrics.absent |= kept["away"]

        def save(spent: Metrics) -> None:
            kept.update({cost: kept[cost] + getattr(spent, cost) for cost in COSTS})
            tensor_file.save(path, "open sum", aggregator.state() | {"run-config": packed}, kept)

        def take(device: str, outcome: RecordDict | Refusal) -> None:
            if isinstance(outcome, Refusal):
                self._refusals.setdefault(path, {})[device] = outcome
                return
            spent = Metrics(uploads=None if metrics.uploads is None else {})
            aggregator.open(wanted, spent, tensor_file.load(path, "open sum")[0])
            self._add(aggregator, device, outcome, spent)
            save(spent)

        before = metrics.bytes_down
        aggregator.open(wanted, metrics, state)
        for device, refusal in self._refusals.get(path, {}).items():
            aggregator.give_up(device, refusal.reason)
        for device, reply in self._early(wanted, aggregator).items() if not state else ():
            aggregator.add(device, reply)
        requests = aggregator.requests()
        is_enough = requests or len(wanted.counts) - len(aggregator.absent) >= wanted.needed
        if is_enough and not np.array_equal(state.get(PROGRESS, ()), aggregator.state()[PROGRESS]):
            save(Metrics(bytes_down=metrics.bytes_down - before))
            self._refusals.pop(path, None)
        if not requests:
            for cost in COSTS:
                setattr(metrics, cost, getattr(metrics, cost) + kept[cost])
            return
        record = ConfigRecord({"packed": packed.tobytes()})
        addressed = {
            device: (kind, RecordDict({**self._addressed(device, config, content), "run-config": record}))
            for device, (kind, content) in requests.items()
        }
        title = title_of(wanted.step, wanted.phase, wanted.server_round)
        self._awaited[path] = Awaited(title, addressed, take)
        raise NotWholeError

    def _new(self, wanted: Sum) -> tensor_file.Document:
        """A device that has let a deadline pass is not awaited again until it has been online."""
        self._roster.collector.online()
        away = dict.fromkeys(self._roster.collector.away & wanted.counts.keys(), MISSED.reason)
        counts = {device: count for device, count in wanted.counts.items() if device not in away}
        return {"counts": counts, "away": away, **dict.fromkeys(COSTS, 0)}

    def _early(self, wanted: Sum, aggregator: Aggregator) -> dict[str, RecordDict]:
        """Return the uploads that came with the roll call. Masked ones are of use only if none is missing."""
        replies = {d: self._roster.first_replies[d] for d in wanted.counts if d in self._roster.first_replies}
        is_of_use = aggregator.sees_devices or replies.keys() == set(self._roster.members)
        return replies if wanted.phase == SCALE and is_of_use else {}
