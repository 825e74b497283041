"""A device in a private run: all that it sends goes through here."""

import hmac
import os
import shutil
import time
from dataclasses import replace
from functools import cached_property, partial
from typing import cast

import numpy as np
from flwr.app import Array as FlowerArray
from flwr.app import ArrayRecord, RecordDict
from pydantic import BaseModel, ConfigDict

from common.agreement import SEALED_DATA, DeviceProfile
from common.arrays import Array, Arrays, digest
from common.device_data import DeviceData
from common.errors import FedsenseError
from common.names import fold
from common.phases import INSPECT, NAMES, REPORT
from common.settings import Settings
from common.specs import BadPayloadError
from common.steps import Step
from common.store.atomic import write_atomically
from common.store.cache import Cache
from fedsense.aggregation.payloads import read_arrays
from fedsense.aggregation.plain import PlainSealer
from fedsense.aggregation.private import masking
from fedsense.aggregation.private.admission import KINDS, MODES, Tokens, in_mode, is_corrected, tokens_of
from fedsense.aggregation.private.groups import Card, card_of, is_loose, plan_for
from fedsense.aggregation.private.identity import Home, Identity, device_secret, simulated_identity
from fedsense.aggregation.private.membership import keep_roster
from fedsense.aggregation.private.memory import Added, GroupMemory, Known, Remembered
from fedsense.aggregation.private.messages import RECORD, SEALED, Ask
from fedsense.aggregation.private.outbox import reply_once
from fedsense.aggregation.private.policy import Ledger, Policy
from fedsense.aggregation.private.rules import check_step, hides_classes
from fedsense.aggregation.private.sealed import Codec
from fedsense.aggregation.sealer import Loader, Sealer, Work, checked_upload
from fedsense.data.device import Device
from fedsense.data.fingerprints import fingerprints
from fedsense.data.layouts import shared_layout
from fedsense.data.selection import with_some_left_out
from fedsense.store.device_state import KEPT_RUNS

OVERTAKEN = "another run has added newer data of its group since this one began. Start a new run."


class PrivateSealer(Sealer):
    """Holds a run to its settings and to the device's policy. It adds any noise, and no masks."""

    tells_cpu_time = False  # which shows how much data it has

    def __init__(self, device: Device, settings: Settings, run_id: str, policy: Policy, home: Home) -> None:
        self._device = device
        self._settings = settings
        self._run_id = run_id
        self._policy = policy
        self._home = home
        unit = settings.dp_unit
        self._ledger = Ledger(home.folder, policy, unit) if unit and not home.simulated_nodes else None

    @cached_property
    def _windows_in_a_unit(self) -> int:
        layout = self._device.first.layout
        if self._policy.unit != "window" or not layout.sample_rate:
            return 1
        return self._policy.windows_in_a_unit(
            layout.shape[-1] / layout.sample_rate, self._device.clock_ratio()
        )

    def token(self) -> str:
        """Return a stand-in for the data's digest. It shows a change, and no guess can be tested on it."""
        key = masking.derived(device_secret(self._home.folder), "token")
        return hmac.new(key, f"{self._run_id} {self._device.split_digest}".encode(), "sha256").hexdigest()[
            :32
        ]

    def profile(self) -> DeviceProfile:
        """Answer the roll call with only what must be agreed."""
        settings = self._settings
        device = self._device
        data = device.first
        if self._ledger:
            self._ledger.admit(self._run_id, settings, self._windows_in_a_unit)
        trained = data.train.wearers
        tested = data.test.wearers
        if not self._home.simulated_nodes:  # its wearer goes by its name, and the settings show its side
            is_held = fold(device.name) in map(fold, settings.holdout_devices)
            own = (device.name,) * (settings.dataset == "recordings" and not device.is_site)
            trained = own * (not is_held)
            tested = own * (is_held or not settings.holdout_devices)
        layout = shared_layout([each.layout for each in device.participants()])
        if hides_classes(settings, is_real=not self._home.simulated_nodes):
            layout = layout.model_copy(update={"classes": ()})
        return DeviceProfile(
            device=device.name,
            layout=layout,
            train_count=0,
            test_count=0,
            class_counts=(0,) * len(layout.classes),
            data_digest=SEALED_DATA,
            split_digest=self.token(),
            units=data.units,
            held_out=data.held_out,
            train_wearers=trained,
            test_wearers=tested,
            simulated_nodes=self._home.simulated_nodes,
            is_site=device.is_site,
            participant_count=len(device.versions),
        )

    def taking_part(self, request: RecordDict) -> list[list[Loader]]:
        return [self._device.loaders()]

    def seal(self, step: Step, phase: str, request: RecordDict, work: Work) -> RecordDict:
        settings = self._settings
        if phase == REPORT:  # the few bits that are not hidden
            if settings.dp_unit or not self._policy.report_diagnosis:
                raise FedsenseError("it keeps its diagnosis to itself.")
            return PlainSealer(self._device, 1, None).seal(step, phase, request, work)
        ask = Ask.read(request)
        is_free = phase in (INSPECT, NAMES)
        if (is_free and settings.dp_unit) or bool(ask.terms.rho) != bool(settings.dp_unit):
            raise BadPayloadError("it asks for more than the run's settings allow")
        if ask.terms.makers > masking.noise_makers(len(set(ask.pool)) if settings.secure_sum else 1):
            raise BadPayloadError("it asks for too little noise")
        check_step(step, settings)
        return self._reply(step, phase, ask, request, work)

    def _reply(self, step: Step, phase: str, ask: Ask, request: RecordDict, work: Work) -> RecordDict:
        arrays = read_arrays(request, step.down(), is_shared=True)
        return self._packed(*self._sealed(step, phase, ask, arrays, work))

    def _sealed(self, step: Step, phase: str, ask: Ask, arrays: Arrays, work: Work) -> tuple[Codec, Arrays]:
        started = time.thread_time()
        codec = Codec(step, ask.terms, arrays, self._settings.dp_unit)
        uploads = work(arrays, lambda upload, name: checked_upload(step, upload, arrays, name))
        vector = codec.seal(uploads, lambda: time.thread_time() - started)
        if self._ledger:
            self._ledger.charge(self._run_id, self.token(), phase, ask.terms.rho, self._windows_in_a_unit)
        return codec, vector

    def _packed(self, codec: Codec, vector: Arrays) -> RecordDict:
        return RecordDict({"arrays": ArrayRecord({SEALED: FlowerArray(codec.pack(vector))})})


class RunSecrets(BaseModel):
    """What a device keeps for one run. `units` are what it adds, which is settled at its first sum."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    secret: bytes
    card: str
    cards: dict[str, str] = {}  # its peers', once checked
    known: Known = Known()  # as at the roll call
    own_groups: list[Added] = []
    own_groups_before: str = ""
    units: list[Added] | None = None


class MaskingSealer(PrivateSealer):
    """Adds only what its group may, under masks from a key that it has made for this run."""

    def __init__(self, device: Device, settings: Settings, run_id: str, policy: Policy, home: Home) -> None:
        super().__init__(device, settings, run_id, policy, home)
        self._folder = home.folder / "runs" / digest(run_id)[:16]
        self._memory = GroupMemory(home.folder, device, self._tokens_in_modes, self._corrects)
        # A simulation keeps no total from its user, so a site's people are regrouped as soon as one has left.
        self._removals = len(device.withdrawn) if home.simulated_nodes else 0

    def _tokens_in_modes(self, data: DeviceData) -> list[Tokens]:
        if self._settings.dp_unit:  # under which even whether it has labels is a secret
            return [(data.data_digest,) * len(KINDS)] * len(MODES)
        prints = self._fingerprints(data)
        return [tokens_of(in_mode(data, mode), *prints) for mode in MODES]

    def _corrects(self, earlier: DeviceData, today: DeviceData) -> bool:
        if self._settings.dp_unit:
            return False
        before, after = (np.concatenate(self._fingerprints(data)) for data in (earlier, today))
        return is_corrected(before, after, len(earlier.layout.classes))

    def _fingerprints(self, data: DeviceData) -> list[Array]:
        return [fingerprints(data, split, Cache(self._home.cache)) for split in (data.train, data.test)]

    @cached_property
    def _identity(self) -> Identity:
        home = self._home
        return simulated_identity(home.device) if home.simulated_nodes else Identity.enrolled(home)

    @cached_property
    def _secrets(self) -> RunSecrets:
        path = self._folder / "secrets.json"
        if not path.exists():
            raise FedsenseError("it has no keys for this run. Resume the run, or start a new one.")
        return RunSecrets.model_validate_json(path.read_bytes())

    def _save(self, secrets: RunSecrets) -> None:
        write_atomically(self._folder / "secrets.json", secrets.model_dump_json())

    def enrol(self, roster: bytes) -> None:
        if roster:
            self._removals = keep_roster(roster, self._home.folder, self._home.authority).removals

    def profile(self) -> DeviceProfile:
        profile = super().profile()
        with self._memory.lock:
            if not (self._folder / "secrets.json").exists():
                self._save(self._new_secrets())
        self._folder.touch()
        for old in sorted(self._folder.parent.iterdir(), key=os.path.getmtime)[:-KEPT_RUNS]:
            shutil.rmtree(old, ignore_errors=True)
        return profile.model_copy(update={"card": self._secrets.card})

    def _new_secrets(self) -> RunSecrets:
        policy = self._policy
        least = policy.least_peers + 1
        remembered = self._memory.read()
        if remembered.removals < self._removals and policy.regroup != "never":
            remembered = Remembered()
        if policy.regroup == "always" and remembered.own_groups:
            remembered.own_groups = []
        remembered.removals = self._removals
        self._memory.write(remembered)
        is_with_others = any(past.id for past in remembered.pasts)
        own = [] if is_with_others else self._memory.own_groups(remembered, least)
        pasts = [] if own else self._memory.pasts(remembered)
        if pasts and pasts[0].id and policy.regroup == "always":
            pasts = [*self._memory.pasts(Remembered()), *pasts]
        secret = os.urandom(32)
        card = Card(
            key=masking.public_key(secret),
            nonce=remembered.nonce,
            least=least,
            regroup=policy.regroup,
            pasts=pasts,
            own_groups=[standing for _, standing in own],
        )
        groups = [added for added, _ in own]
        return RunSecrets(
            secret=secret,
            card=self._signed(card),
            known=Known() if own else self._memory.known,
            own_groups=groups,
            own_groups_before=_ids(remembered),
        )

    def _signed(self, card: Card) -> str:
        return card.model_copy(
            update={"signed": self._identity.sign("card", self._run_id, card.text)}
        ).to_json()

    def _cards(self, ask: Ask) -> dict[str, Card]:
        """Return its own card and those of its peers, with any new ones checked and kept."""
        secrets = self._secrets
        new = {peer: text for peer, text in ask.cards.items() if secrets.cards.get(peer) != text}
        for peer, card in zip(new, map(card_of, new.values()), strict=True):
            if not (
                card.signed and self._identity.trusts(peer, card.signed, "card", self._run_id, card.text)
            ):
                raise BadPayloadError("its list of devices is not that of the signed roster")
        if new:
            secrets.cards |= new
            self._save(secrets)
        return {
            peer: card_of(text) for peer, text in (secrets.cards | {self._device.name: secrets.card}).items()
        }

    def taking_part(self, request: RecordDict) -> list[list[Loader]]:
        is_verdict = RECORD not in request
        units = self._secrets.units if is_verdict else self._units(Ask.read(request))
        if units is None:
            return super().taking_part(request)

        def load(added: Added, participant: str) -> DeviceData:
            data = in_mode(self._device.load(participant, added.versions[participant]), MODES[added.mode])
            # Under noise, one window must not decide which others are added.
            if added.corrections and not self._settings.dp_unit:
                data = with_some_left_out(data, added.corrections)
            return replace(data, has_labelled_peers=added.has_labels)

        found: list[list[Loader]] = [
            [partial(load, added, name) for name in added.versions] for added in units
        ]
        if is_verdict:  # one whose sensor was stuck throughout has no window, and so no group
            placed = {name for added in units for name in added.versions}
            others = (
                own
                for name, own in zip(self._device.versions, self._device.loaders(), strict=True)
                if name not in placed
            )
            found.append([own for own in others if not (len(own().train) or len(own().test))])
        return found

    def _units(self, ask: Ask) -> list[Added]:
        """Return what it adds with the group that it is asked to, or refuse that group."""
        secrets = self._secrets
        name = self._device.name
        cards = self._cards(ask)
        if secrets.units is not None and not is_loose(
            ask.group, {m: cards.get(m, cards[name]) for m in ask.group}
        ):
            if set(ask.group) != (secrets.units[0].members.keys() or {name}):
                raise BadPayloadError("it is not asked with its group")
            return secrets.units
        with self._memory.lock:
            remembered = self._memory.read()
            if secrets.own_groups:
                return self._own_units(remembered)
            plan = plan_for(ask.group, cards) if name in ask.group else None
            if not (plan and plan.admission):
                raise BadPayloadError(
                    "it is not asked with its group, or that group has too few participants"
                )
            self._memory.known = secrets.known
            marks = {member: cards[member].mark for member in plan.offers}
            added = self._memory.planned(remembered, plan, marks, self._run_id)
            if is_loose(ask.group, cards):
                return [added]
            if remembered.nonce != cards[name].nonce or (
                added.id != plan.base
                and not all(cards[name].past(p.id) or p.id == added.id for p in remembered.pasts)
            ):
                raise FedsenseError(OVERTAKEN)
            self._memory.commit(remembered, plan.base, added)
        secrets.units = [added]
        self._save(secrets)
        return secrets.units

    def _own_units(self, remembered: Remembered) -> list[Added]:
        secrets = self._secrets
        card = card_of(secrets.card)
        after = remembered.model_copy(
            update={"own_groups": [each for each in secrets.own_groups if each.versions]}
        )
        if remembered.nonce != card.nonce or _ids(remembered) not in (secrets.own_groups_before, _ids(after)):
            raise FedsenseError(OVERTAKEN)
        self._memory.write(after)
        pairs = zip(secrets.own_groups, card.own_groups, strict=True)
        secrets.units = [added if standing.participants else Added() for added, standing in pairs]
        self._save(secrets)
        return secrets.units

    def _reply(self, step: Step, phase: str, ask: Ask, request: RecordDict, work: Work) -> RecordDict:
        name = self._device.name
        arrays = read_arrays(request, step.down(), is_shared=True)
        cards = self._cards(ask)
        is_sound = len(set(ask.pool)) == len(ask.pool) and {name} <= set(ask.group) <= set(ask.pool)
        peers = masking.peers_of(name, ask.group, ask.pool) if is_sound else set()
        if not (is_sound and peers <= cards.keys() and all(map(self._identity.node_key_of, ask.pool))):
            raise BadPayloadError("its list of devices is not that of the signed roster")
        records = request.config_records
        run = np.frombuffer(cast(bytes, records["run-config"]["packed"]), np.uint8)
        place = [records["step-config"][key] for key in ("round", "index", "is-last", "part")]
        sent = (np.asarray(array, np.float64) for array in arrays.values())
        context = digest(run, phase, place, ask.model_dump(exclude={"group", "cards"}), *sent)

        def masked() -> RecordDict:
            codec, vector = self._sealed(step, phase, ask, arrays, work)
            masking.mask(
                vector, name, self._secrets.secret, {peer: cards[peer].key for peer in peers}, context
            )
            return self._packed(codec, vector)

        return reply_once(self._folder, context, masked)


def _ids(remembered: Remembered) -> str:
    return digest([added.tokens for added in remembered.own_groups])
