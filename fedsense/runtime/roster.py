"""The roll call: which node is which device, and who may take part."""

import re
import shlex
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from flwr.app import ConfigRecord, RecordDict
from flwr.serverapp import Grid

from common.errors import FedsenseError
from common.agreement import DeviceProfile, Layout
from common.names import grouped, label_key, listing, natural_key
from common.settings import Settings
from common.specs import BadPayloadError
from fedsense.data.layouts import commonest_layout, difference, shared_layout
from fedsense.recordings.agreement import Form, agreed, sharing_advice
from fedsense.recordings.units import differ
from fedsense.runtime.events import Listener, explain, note, waiting_for
from fedsense.runtime.exchange import Request, exchange
from fedsense.runtime.remarks import remarks
from fedsense.runtime.wire import ROLL_CALL, Refusal, RunConfig, read_profile
from fedsense.store.server_state import ServerState

# The roll call waits for Ray to start and for devices to parse their files, so a short
# round-timeout must not cut it off.
MIN_ROLL_CALL_SECONDS = 300.0
MAX_ASKS = 3
OFFLINE, REMOVED = "it is not connected", "it was removed from the fleet"


@dataclass(frozen=True)
class Enrolled:
    """What a real fleet's server knows of its devices. `names`, by key, name one that has not answered."""

    names: Mapping[bytes, str] = field(default_factory=dict)
    signed_roster: bytes = b""
    is_real: bool = False
    # Those that have withdrawn, which may happen while a run is on.
    removed: Callable[[], Collection[str]] = list
    state: ServerState | None = None


def require_none_removed(held: Iterable[str]) -> None:
    """Stop a run that holds data of some withdrawn devices."""
    if names := listing(sorted(held, key=natural_key)):
        raise FedsenseError(
            f"This run holds data of {names}, which has been removed from the fleet. Start a new run."
        )


class Roster:
    """Tracks the nodes of a grid. `profiles` holds every device that has ever been admitted."""

    def __init__(
        self,
        grid: Grid,
        listener: Listener,
        profiles: dict[str, DeviceProfile],
        enrolled: Enrolled,
    ) -> None:
        self._grid, self._listener, self._enrolled = grid, listener, enrolled
        self._signed_roster = ConfigRecord({"file": enrolled.signed_roster})
        self._names: dict[int, str] = {}  # of the enrolled nodes that have been connected
        self.profiles = profiles
        self.nodes: dict[str, int] = {}  # the admitted devices that are connected now
        self.refused: dict[str, str] = {}  # connected, but not admitted, and why
        self._answers: dict[int, DeviceProfile] = {}
        self._failures: dict[int, Refusal] = {}
        self._excluded: dict[int, str] = {}
        self._asks: Counter[int] = Counter()
        self._converted: dict[str, str] = {}
        self.inherited: tuple[str, ...] = ()  # those that `init-model`, or the run so far, has learnt from
        self._advice = ""  # for devices whose channels differ

    @property
    def is_simulated(self) -> bool:
        """Whether the nodes are Flower's simulated ones."""
        return any(answer.simulated_nodes for answer in self._answers.values())

    def open(self, run_config: RunConfig) -> tuple[Settings, Layout, int]:
        """Hold the first roll call.

        Return the agreed settings and layout, and how many nodes are simulated.
        """
        settings = run_config.settings
        wanted = settings.num_clients or settings.min_clients or 1
        # A device that is excluded and gone is not waited for.
        wanted -= sum(map(settings.excludes, self._disconnected())) if settings.num_clients else 0
        if len(self._connected()) < wanted:
            self.say_who_is_awaited(settings)
        self._await_nodes(wanted, settings.join_timeout)
        self._ask(run_config, max(settings.round_timeout, MIN_ROLL_CALL_SECONDS))
        simulated = max((a.simulated_nodes or 0 for a in self._answers.values()), default=0)
        if len(self._asks) < simulated:  # Flower was still registering them
            self._await_nodes(simulated, MIN_ROLL_CALL_SECONDS)
            self._ask(run_config, MIN_ROLL_CALL_SECONDS)
        settings = self._agree(run_config)
        if run_config.federation:
            self._refuse_other_data(settings)
        answers = sorted(self._answers.values(), key=lambda answer: natural_key(answer.device))
        layout = run_config.federation.layout if run_config.federation else None
        if answers:
            self._admit(layout or commonest_layout([answer.layout for answer in answers]))
        else:
            self.refused = self._failure_reasons()
        self._require_quorum(settings)
        self._tell_of(self.refused)
        admitted = [self._answers[node] for node in self.nodes.values()]
        excluded = [*self._excluded.values(), *filter(settings.excludes, self._disconnected())]
        for text in remarks(admitted, settings, settings.exclude_devices if simulated else excluded):
            note(self._listener, text)
        for text in grouped((d, f"Device {d} is converted {how}.") for d, how in self._converted.items()):
            note(self._listener, text)
        return settings, layout or shared_layout([profile.layout for profile in admitted]), simulated

    def has_labels(self, device: str) -> bool:
        """Return whether a connected device named any class at its roll call."""
        return bool(self._answers[self.nodes[device]].layout.classes)

    def refresh(self, run_config: RunConfig) -> None:
        """Notice the nodes that have left, and hold a roll call for those that have appeared."""
        assert run_config.federation is not None
        self.removed()
        known, refused = set(self.profiles), dict(self.refused)
        if not self._ask(run_config, run_config.settings.round_timeout):
            return
        self._admit(run_config.federation.layout)
        self._tell_of({name: why for name, why in self.refused.items() if refused.get(name) != why})
        classes = set(map(label_key, run_config.federation.layout.classes))
        for device in self.profiles.keys() - known:
            strangers = [
                name
                for name in self._answers[self.nodes[device]].layout.classes
                if label_key(name) not in classes
            ]
            ignored = (
                f" Its labels {listing(strangers)} are new to the run, and are ignored." if strangers else ""
            )
            note(self._listener, f"Device {device} joined.{ignored}")

    def removed(self) -> Collection[str]:
        """Return the devices that have withdrawn, or stop the run if it has learnt from one."""
        removed = self._enrolled.removed()
        require_none_removed(set(removed) & {*self.profiles, *self.inherited})
        return removed

    def say_who_is_awaited(self, settings: Settings) -> None:
        """Name the enrolled devices that are not connected."""
        awaited = [device for device in self._disconnected() if not settings.excludes(device)]
        if awaited and settings.join_timeout:
            waiting_for(self._listener, awaited, "to connect", f"{settings.join_timeout:g} s")

    def never_heard(self, settings: Settings) -> list[str]:
        """Return the enrolled devices that have had no part in the run, and have not said why."""
        heard = {self._names.get(node) for node in self._asks} | self.profiles.keys()
        return [
            d
            for d in sorted(self._enrolled.names.values(), key=natural_key)
            if d not in heard and not settings.excludes(d)
        ]

    def _connected(self) -> set[int]:
        if not (names := self._enrolled.names):
            return set(self._grid.get_node_ids())
        keys = {node.node_id: node.public_key for node in self._grid.get_nodes()}
        self._names |= {node: names[key] for node, key in keys.items() if key in names}
        return set(keys)

    def _disconnected(self) -> set[str]:
        return set(self._enrolled.names.values()) - set(map(self._name, self._connected()))

    def _name(self, node: int) -> str:
        return self._names.get(node, f"node {node}")

    def _await_nodes(self, count: int, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while len(list(self._grid.get_node_ids())) < count and time.monotonic() < deadline:
            time.sleep(0.2)

    def _ask(self, run_config: RunConfig, timeout: float) -> bool:
        """Ask the nodes that have not answered. Return whether anything may have changed."""
        connected = self._connected()
        gone = self._asks.keys() - connected
        gone -= self._excluded.keys()
        for node in gone:  # it is asked afresh when it returns, perhaps repaired
            del self._asks[node]
            self._answers.pop(node, None)
            self._failures.pop(node, None)
        settled = self._answers.keys() | self._excluded.keys()
        new = [node for node in connected - settled if self._asks[node] < MAX_ASKS]
        self._asks.update(new)
        request = (
            RecordDict({"run-config": run_config.to_record(), "roster": self._signed_roster})
            if new
            else RecordDict()
        )
        requests = {node: Request(node, ROLL_CALL, request) for node in new}
        for node, reply in self._call(requests, run_config, timeout):
            self._failures.pop(node, None)
            try:
                if isinstance(reply, Refusal) and run_config.settings.excludes(
                    name := reply.device or self._name(node)
                ):
                    self._excluded[node] = name
                elif isinstance(reply, Refusal):
                    self._failures[node] = reply
                else:
                    self._answers[node] = self._profile(node, reply)
            except BadPayloadError as error:
                self._failures[node] = Refusal(str(error))
        return bool(gone or new)

    def _call(
        self, requests: Mapping[int, Request], run_config: RunConfig, timeout: float
    ) -> Iterator[tuple[int, RecordDict | Refusal]]:
        def name_silent(nodes: list[int]) -> None:
            if self._enrolled.names:
                waiting_for(
                    self._listener, map(self._name, nodes), "to answer the roll call", f"{timeout:g} s"
                )

        for node, reply in exchange(self._grid, requests, timeout, on_delay=name_silent):
            yield node, reply if isinstance(reply, Refusal) else reply.content

    def _profile(self, node: int, reply: RecordDict) -> DeviceProfile:
        return read_profile(reply)

    def _agree(self, run_config: RunConfig) -> Settings:
        """Return settings with the devices' usual rate, units and names. Ask again those that used others."""
        settings, forms = run_config.settings, self._forms()
        if run_config.federation or not forms or settings.dataset != "recordings":
            return settings
        self._advice = sharing_advice(list(forms.values()))
        shared = agreed(settings, list(forms.values()))
        # With the user's own channels, each has been read as they say.
        forms = {
            n: f._replace(channels=shared.channels) if settings.channels else f for n, f in forms.items()
        }
        for node in (others := [node for node, form in forms.items() if not form.fits(shared)]):
            if differ(forms[node].units, shared.units):
                pair = (forms[node].units, shared.units)
                units = (", ".join(w for w in own if differ([w], other)) for own, other in (pair, pair[::-1]))
                self._converted[self._answers[node].device] = "from {} to {}".format(*units)
            del self._answers[node]
        if others:
            self._ask(
                replace(run_config, settings=shared), max(settings.round_timeout, MIN_ROLL_CALL_SECONDS)
            )
        return shared

    def _forms(self) -> dict[int, Form]:
        answers = sorted(self._answers.items(), key=lambda item: natural_key(item[1].device))
        return {node: Form(a.layout.channels, a.layout.sample_rate, a.units) for node, a in answers}

    def _has_other_data(self, profile: DeviceProfile) -> bool:
        return not profile.has_data_of(self.profiles.get(profile.device, profile))

    def _refuse_other_data(self, settings: Settings) -> None:
        profiles = list(self._answers.values())
        unchanged = {profile.device for profile in profiles if not self._has_other_data(profile)}
        if changed := {profile.device for profile in profiles} - unchanged:
            names = listing(sorted(changed, key=natural_key))
            if all(
                not p.is_sealed and p.data_digest == self.profiles.get(p.device, p).data_digest
                for p in profiles
            ):
                raise FedsenseError(
                    f"Cannot resume: the files of device {names} are the same, but this fedsense reads them "
                    "into other windows than the run began with. Start a new run from its model, with "
                    f"init-model={shlex.quote(str(settings.output_dir))}; or afresh, if it has no model or "
                    "the channels have changed."
                )
            raise FedsenseError(
                f"Cannot resume: the data of device {names} is not what the run began with. Restore it, or "
                "start a new run in another output-dir."
            )

    def _failure_reasons(self) -> dict[str, str]:
        return {
            failure.device or self._name(node): failure.reason for node, failure in self._failures.items()
        }

    def _admit(self, shared: Layout) -> None:
        refused = self._failure_reasons()
        claims: dict[str, list[int]] = {}
        removed = self._enrolled.removed()
        for node, profile in self._answers.items():
            reason = REMOVED if profile.device in removed else difference(profile.layout, shared)
            if reason is None and self._has_other_data(profile):
                reason = f"node {node} uses this device id, but has other data than the run began with"
            if reason:
                refused[profile.device] = reason
            else:
                claims.setdefault(profile.device, []).append(node)
        previous, self.nodes = self.nodes, {}
        for device in sorted(claims, key=natural_key):
            nodes = claims[device]
            if len(nodes) > 1:
                refused[device] = f"{len(nodes)} nodes use this device id; give each its own"
                # Node ids are random, so they cannot pick one. Only the one already at work stays.
                nodes = [node for node in nodes if node == previous.get(device)]
            if nodes:
                self.nodes[device] = nodes[0]
                self.profiles[device] = self._kept(self._answers[nodes[0]])
        for device, reason in refused.items():
            if self._advice and re.search(r"its channels differ|has no channel", reason):
                refused[device] = f"{reason.rstrip('.')}. {self._advice}"
        self.refused = dict(sorted(refused.items(), key=lambda item: natural_key(item[0])))

    def _kept(self, profile: DeviceProfile) -> DeviceProfile:
        """A private run must hear each device's class names, but need not write them down."""
        if not profile.is_sealed:
            return profile
        layout = profile.layout.model_copy(update={"classes": ()})
        return profile.model_copy(update={"layout": layout, "class_counts": ()})

    def _require_quorum(self, settings: Settings) -> None:
        if not self.nodes and self.refused:
            (_, reason), *others = self.refused.items()
            rest = {device: why for device, why in others if why != reason}
            raise FedsenseError(f"{reason} No device can be used: {explain(rest)}" if rest else reason)
        # A fleet goes on without a broken device. In a simulation the user can mend it right now.
        if self.is_simulated and self.refused:
            raise FedsenseError(f"Cannot use device {explain(self.refused)}")
        needed, absent = settings.min_clients or 1, self.never_heard(settings)
        if len(self.nodes) < needed:
            reasons = self.refused | dict.fromkeys(absent, OFFLINE)
            advice = f"Start more, or set min-clients={len(self.nodes)}." if self.nodes else "Start them."
            raise FedsenseError(
                f"Only {len(self.nodes)} devices answered the roll call, and the run needs {needed}. "
                f"{advice} {explain(reasons)}".strip()
            )
        missing = (settings.num_clients or 0) - len(self._asks)
        if absent or (missing > 0 and not self._enrolled.names):
            who = listing(absent) or f"{missing} of {settings.num_clients} nodes"
            note(self._listener, f"Starting without {who}. They may join later.")

    def _tell_of(self, refused: dict[str, str]) -> None:
        if refused:
            note(self._listener, f"Refused {explain(refused)}")
