"""The roll call: which node is which device, and who may take part."""

import re
import time
from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from flwr.app import ConfigRecord, RecordDict
from flwr.serverapp import Grid

from common.agreement import DeviceProfile, Layout
from common.errors import FedsenseError
from common.names import label_key, listing, natural_key
from common.settings import Settings, seconds_in
from common.specs import BadPayloadError
from fedsense.data.layouts import commonest_layout, difference, shared_layout
from fedsense.flower_private import content_bytes, content_of
from fedsense.runtime.admission import SharedReading, remarks, require_same_data, shared_reading
from fedsense.runtime.collector import MISSED, OFFLINE, REMOVED, Collector, Patience, SameRequest
from fedsense.runtime.enrolled import Enrolled, require_none_removed
from fedsense.runtime.events import Listener, explain, note, waiting_for
from fedsense.runtime.wire import ROLL_CALL, Refusal, RunConfig, read_profile
from fedsense.store.open_run import OpenRun

# The roll call waits for Ray to start and for devices to parse their files, so a short
# round-timeout must not cut it off.
MIN_ROLL_CALL_SECONDS = 300.0
MAX_ASKS = 3
VISITS_AWAITED = 3  # of a device without which a sum cannot go on


class Roster:
    """`profiles` holds every device that has ever been admitted.

    With a `journal`, as under `collect-for`, there is one roll call of all enrolled devices, which outlasts a
    restart of the server. Whoever misses it has no part.
    """

    def __init__(
        self,
        collector: Collector,
        listener: Listener,
        profiles: dict[str, DeviceProfile],
        enrolled: Enrolled,
        journal: OpenRun | None,
    ) -> None:
        self.collector = collector
        self.profiles = profiles
        self.journal = journal
        self.addresses: dict[str, str] = {}  # of the admitted devices that are connected now
        self.refused: dict[str, str] = {}  # connected, but not admitted, and why
        self.inherited: tuple[str, ...] = ()  # those that `init-model`, or the run so far, has learnt from
        self._listener = listener
        self._enrolled = enrolled
        self._members: list[str] = []
        self._answers: dict[str, DeviceProfile] = {}  # these four are by address
        self._failures: dict[str, Refusal] = {}
        self._excluded: dict[str, str] = {}
        self._asks: Counter[str] = Counter()
        self._advice = ""
        collector.dropped = self.removed

    @classmethod
    def of(
        cls,
        grid: Grid,
        settings: Settings,
        listener: Listener,
        enrolled: Enrolled,
        open_run: OpenRun,
        profiles: dict[str, DeviceProfile],
    ) -> "Roster":
        """Return one whose collector waits as the settings say."""
        visit = seconds_in(settings.collect_for) if settings.collect_for and enrolled.is_real else 0
        patience = Patience(
            visit, VISITS_AWAITED * visit or settings.round_timeout * bool(settings.join_timeout)
        )
        collector = Collector(grid, enrolled.names, listener, patience, is_queued=not enrolled.is_real)
        collector.on_change = open_run.note_owed if visit else None
        return cls(collector, listener, profiles, enrolled, open_run if visit else None)

    @property
    def is_simulated(self) -> bool:
        """Whether the nodes are Flower's simulated ones."""
        return any(answer.simulated_nodes for answer in self._answers.values())

    def open(self, run_config: RunConfig) -> tuple[Settings, Layout, int]:
        """Hold the first roll call. Return the agreed settings and layout, and the simulated nodes."""
        settings = run_config.settings
        asked = self._as_first_asked(run_config) if self.journal else run_config
        simulated = self._ask_all(asked)
        reading = SharedReading(settings)
        if run_config.federation:
            require_same_data(self._answers.values(), self.profiles, settings)
        if not asked.federation:
            reading = shared_reading(self._answers, asked.settings)
            for address in reading.others:
                del self._answers[address]
            self._ask(
                replace(asked, settings=reading.settings),
                max(settings.round_timeout, MIN_ROLL_CALL_SECONDS),
                reading.others,
            )
            self._advice = reading.advice
        answers = sorted(self._answers.values(), key=lambda answer: natural_key(answer.device))
        layout = run_config.federation.layout if run_config.federation else None
        if answers:
            self._admit(layout or commonest_layout([answer.layout for answer in answers]))
        else:
            self.refused = self._failure_reasons()
        self._require_quorum(settings)
        self._tell_of(self.refused)
        admitted = [self._answers[address] for address in self.addresses.values()]
        excluded = [*self._excluded.values(), *filter(settings.excludes, self._enrolled.names.values())]
        for text in (
            *remarks(admitted, settings, settings.exclude_devices if simulated else excluded),
            *reading.conversions,
        ):
            note(self._listener, text)
        if self.journal:
            self.journal.end_roll_call()
        if not run_config.federation:
            settings = settings.replace(
                **{key: getattr(reading.settings, key) for key in ("sample_rate", "units", "channels")}
            )
        return settings, layout or shared_layout([profile.layout for profile in admitted]), simulated

    def refresh(self, run_config: RunConfig) -> bool:
        """Notice the nodes that have left, and ask those that have appeared. Return whether any had."""
        assert run_config.federation is not None
        self.removed()
        known = set(self.profiles)
        refused = dict(self.refused)
        if self.journal or not self._ask(run_config, run_config.settings.round_timeout, self._unasked()):
            return False
        self._admit(run_config.federation.layout)
        self._tell_of({name: why for name, why in self.refused.items() if refused.get(name) != why})
        classes = set(map(label_key, run_config.federation.layout.classes))
        for device in self.profiles.keys() - known:
            strangers = [
                name for name in self.profiles[device].layout.classes if label_key(name) not in classes
            ]
            ignored = f" Its labels {listing(strangers)} are new to the run, and are ignored." * bool(
                strangers
            )
            note(self._listener, f"Device {device} joined.{ignored}")
        return True

    def removed(self) -> Collection[str]:
        """Return the devices that have withdrawn, or stop the run if it has learnt from one."""
        removed = self._enrolled.removed()
        heard = {device for device in removed if self.journal and self.journal.has_heard(device)}
        require_none_removed(
            heard | set(removed).intersection([*self.profiles, *self.inherited]) if removed else ()
        )
        return removed

    def say_who_is_awaited(self, settings: Settings, seconds: float, known: Collection[str] = ()) -> bool:
        """Name the enrolled or `known` devices that are not connected, and return whether there are any."""
        connected = self._connected() | self.addresses.keys()
        awaited = [
            d for d in {*self._enrolled.names.values(), *known} - connected if not settings.excludes(d)
        ]
        if awaited and seconds:
            waiting_for(self._listener, awaited, "to connect", seconds)
        return bool(awaited)

    def never_heard(self, settings: Settings) -> list[str]:
        """Return the enrolled devices that have had no part in the run, and have not said why."""
        others = set(self._enrolled.names.values()) - self._asks.keys() - self.profiles.keys()
        return [device for device in sorted(others, key=natural_key) if not settings.excludes(device)]

    def _connected(self) -> set[str]:
        return set(self._members if self.journal else self.collector.online())

    def _as_first_asked(self, run_config: RunConfig) -> RunConfig:
        """A stored reply fits only the request that it was made for, so a resumed run asks as at first."""
        assert self.journal is not None
        names = [name for name in self._enrolled.names.values() if not run_config.settings.excludes(name)]
        if not names:
            raise FedsenseError(
                "collect-for needs devices with keys in the server's folder, and this run has none."
            )
        request = content_bytes(RecordDict({"run-config": run_config.to_record()}))
        request, self._members = self.journal.roll_call(run_config.run_id, request, names)
        return RunConfig.read(content_of(request))

    def _ask_all(self, run_config: RunConfig) -> int:
        """Wait for the nodes that are expected, ask them, and return how many are simulated."""
        settings = run_config.settings
        wanted = settings.num_clients or settings.min_clients or 1
        # A device that is excluded and gone is not waited for.
        gone = set(self._enrolled.names.values()) - self._connected()
        wanted -= sum(map(settings.excludes, gone)) if settings.num_clients else 0
        if len(self._connected()) < wanted and not self.journal:
            self.say_who_is_awaited(settings, settings.join_timeout)
            self._await_nodes(wanted, settings.join_timeout)
        self._ask(run_config, max(settings.round_timeout, MIN_ROLL_CALL_SECONDS), self._unasked())
        simulated = max((answer.simulated_nodes or 0 for answer in self._answers.values()), default=0)
        if len(self._asks) < simulated:  # Flower was still registering them
            self._await_nodes(simulated, MIN_ROLL_CALL_SECONDS)
            self._ask(run_config, MIN_ROLL_CALL_SECONDS, self._unasked())
        return simulated

    def _await_nodes(self, count: int, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while len(self._connected()) < count and time.monotonic() < deadline:
            time.sleep(0.2)

    def _unasked(self) -> list[str]:
        """Forget the nodes that have left, since they may return repaired. Return those to ask."""
        connected = self._connected()
        for address in self._asks.keys() - connected - self._excluded.keys():
            del self._asks[address]
            self._answers.pop(address, None)
            self._failures.pop(address, None)
        unsettled = connected - self._answers.keys() - self._excluded.keys()
        return [address for address in sorted(unsettled, key=natural_key) if self._asks[address] < MAX_ASKS]

    def _ask(self, run_config: RunConfig, timeout: float, addresses: Collection[str]) -> bool:
        """Return whether anything may have changed."""
        journal = self.journal
        self._asks.update(addresses)

        def take(address: str, outcome: RecordDict | Refusal) -> None:
            if journal and not isinstance(outcome, Refusal):
                journal.keep_reply(self._asks[address] - 1, address, content_bytes(outcome))
            self._note(address, outcome, run_config.settings)

        unanswered = []
        for address in addresses:
            stored = journal and journal.reply(self._asks[address] - 1, address)
            if stored or (journal and journal.has_ended_roll_call):
                self._note(address, content_of(stored) if stored else Refusal(MISSED), run_config.settings)
            else:
                unanswered.append(address)
        if unanswered:
            roster = ConfigRecord({"file": self._enrolled.signed_roster})
            content = RecordDict({"run-config": run_config.to_record(), "roster": roster})
            verb = "to answer the roll call"
            self.collector.collect(
                SameRequest(
                    "The roll call", ROLL_CALL, content, dict.fromkeys(unanswered), timeout, take, verb
                )
            )
        return bool(addresses) or not self._answers.keys() >= set(self.addresses.values())

    def _note(self, address: str, outcome: RecordDict | Refusal, settings: Settings) -> None:
        self._failures.pop(address, None)
        if isinstance(outcome, Refusal) and settings.excludes(outcome.device or address):
            self._excluded[address] = outcome.device or address
        elif isinstance(outcome, Refusal):
            self._failures[address] = outcome
        else:
            try:
                profile = read_profile(outcome)
                if self.journal and profile.device != address:
                    raise BadPayloadError("its device-id is not the name of its key")
                self._answers[address] = profile
            except BadPayloadError as error:
                self._failures[address] = Refusal(str(error))

    def _failure_reasons(self) -> dict[str, str]:
        return {failure.device or address: failure.reason for address, failure in self._failures.items()}

    def _admit(self, shared: Layout) -> None:
        refused = self._failure_reasons()
        claims: dict[str, list[str]] = {}
        removed = self._enrolled.removed()
        for address, profile in self._answers.items():
            reason = REMOVED if profile.device in removed else difference(profile.layout, shared)
            if reason is None and not profile.has_data_of(self.profiles.get(profile.device, profile)):
                reason = f"{address} uses this device id, but has other data than the run began with"
            if reason:
                refused[profile.device] = reason
            else:
                claims.setdefault(profile.device, []).append(address)
        previous = self.addresses
        self.addresses = {}
        for device in sorted(claims, key=natural_key):
            addresses = claims[device]
            if len(addresses) > 1:
                refused[device] = f"{len(addresses)} nodes use this device id; give each its own"
                # Node ids are random, so they cannot pick one. Only the one already at work stays.
                addresses = [address for address in addresses if address == previous.get(device)]
            if addresses:
                self.addresses[device] = addresses[0]
                self.profiles[device] = self._answers[addresses[0]]
        for device, reason in refused.items():
            if self._advice and re.search(r"its channels differ|has no channel", reason):
                refused[device] = f"{reason.rstrip('.')}. {self._advice}"
        self.refused = dict(sorted(refused.items(), key=lambda item: natural_key(item[0])))

    def _require_quorum(self, settings: Settings) -> None:
        count = len(self.addresses)
        if not count and self.refused:
            (first, reason), *others = self.refused.items()
            rest = {device: why for device, why in others if why != reason}
            whose = "" if others or self.is_simulated or not self._enrolled.is_real else f"{first}: "
            raise FedsenseError(
                f"{reason} No device can be used: {explain(rest)}" if rest else whose + reason
            )
        # A fleet goes on without a broken device. In a simulation the user can mend it right now.
        if self.is_simulated and self.refused:
            raise FedsenseError(f"Cannot use device {explain(self.refused)}")
        needed = settings.min_clients or 1
        absent = self.never_heard(settings)
        if count < needed:
            reasons = self.refused | dict.fromkeys(absent, OFFLINE)
            advice = f"Start more, or set min-clients={count}." if count else "Start them."
            raise FedsenseError(
                f"Only {count} devices answered the roll call, and the run needs {needed}. "
                f"{advice} {explain(reasons)}".strip()
            )
        missing = (settings.num_clients or 0) - len(self._asks)
        if absent or (missing > 0 and not self._enrolled.names):
            who = listing(absent) or f"{missing} of {settings.num_clients} nodes"
            note(self._listener, f"Starting without {who}. They may join later.")

    def _tell_of(self, refused: dict[str, str]) -> None:
        if refused:
            note(self._listener, f"{'Going on without' if self.journal else 'Refused'} {explain(refused)}")
