"""The server of a private run. It knows who may be added together, and nothing of any one device's data."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import astuple
from typing import Any

import numpy as np

from common.agreement import DeviceProfile
from common.arrays import Arrays
from common.errors import FedsenseError
from common.limits import MAX_SAMPLES
from common.names import fold, listing, natural_key
from common.phases import REPORT
from common.settings import Settings
from common.specs import BadPayloadError
from fedsense.aggregation.aggregator import Aggregator, Holdings, Metrics, OpenSum, Sum, Unit
from fedsense.aggregation.plain import PlainAggregator
from fedsense.aggregation.private import masking
from fedsense.aggregation.private.admission import KINDS
from fedsense.aggregation.private.budget import Budget
from fedsense.aggregation.private.groups import (
    Card,
    Standing,
    card_of,
    dealt,
    is_loose,
    last_past,
    plan_for,
    weight_of,
)
from fedsense.aggregation.private.messages import Ask, Terms
from fedsense.aggregation.private.rules import hides_classes
from fedsense.aggregation.private.sums import Group, MaskedSum, NoisySum, Pool

STUCK = (
    "that group can neither add what it did before, nor has it enough that is new. If somebody has "
    "withdrawn, or a device has lost its state, `fedsense fleet remove` lets the others regroup"
)
IN_THE_CLEAR = (
    "To let the server see each one's numbers, set secure-sum=false, and on a real fleet "
    "require-secure-sum = false in each policy.toml."
)


class NoisyAggregator(Aggregator):
    """It cannot know who holds what, and asks all."""

    sum_class = NoisySum

    def __init__(
        self, profiles: Mapping[str, DeviceProfile], state: Arrays, settings: Settings, budget: Budget | None
    ) -> None:
        super().__init__(profiles)
        self._settings = settings
        self._budget = budget
        self._sample_count = int(state.get("sample-count", [0])[0])
        self._has_forecast = bool(state)
        self.has_budget = budget is not None
        self.needs_sample_count = budget is None
        self.unit: str | None = settings.dp_unit

    def enrol(self, connected: Collection[str]) -> list[str]:
        if self._has_forecast or not self._budget:
            return []
        self._has_forecast = True
        return [self._budget.forecast(len(connected), self.participants(list(connected)))]

    def holdings(self, device: str, classes: tuple[str, ...]) -> Holdings:
        return Holdings(1, 1, 1)

    def units(self, devices: Sequence[str]) -> list[Unit]:
        return [Unit((device,), 0, has_labels=True) for device in devices]

    def state(self) -> Arrays:
        spent = {"spent": np.array(astuple(self._budget.spent))} if self._budget else {}
        return spent | {"sample-count": np.array([self._sample_count])}

    def open(self, wanted: Sum, metrics: Metrics, state: Arrays) -> OpenSum:
        if wanted.phase == REPORT:
            return PlainAggregator(self.profiles).open(wanted, metrics, state)
        return self.sum_class(wanted, metrics, state, self)

    def participants(self, devices: Sequence[str]) -> int:
        return sum(self.profiles[device].participant_count for device in devices)

    def terms(self, wanted: Sum, devices: Sequence[str]) -> Terms:
        return Terms(
            participants=max(self.participants(devices), 1),
            # With room to spare, so that the integers are seldom found too narrow.
            samples=2 ** (2 * self._sample_count).bit_length() if self._sample_count else MAX_SAMPLES,
            rho=self._budget.charge(wanted) if self._budget else 0,
            makers=masking.noise_makers(len(devices) or 1)
            if self._settings.secure_sum and self._budget
            else 1,
        )

    def ask(self, device: str, terms: Terms, pool: Pool) -> Ask:
        return Ask(terms=terms)

    def has_answered(self, device: str) -> None:
        """It has what it was sent."""

    def has_unmasked(self, participants: int) -> None:
        """The server has seen a total of so many."""

    def has_counted(self, samples: int) -> None:
        self._sample_count = self._sample_count or samples
        self.needs_sample_count = False

    def is_too_narrow(self, terms: Terms, count: int) -> bool:
        is_over = terms.samples < count <= terms.participants * MAX_SAMPLES
        if is_over:
            self._sample_count = count  # devices have joined, or hold out far more than they train on
        return is_over


class MaskedAggregator(NoisyAggregator):
    """Adds whole groups. A run's groups stay as they were first found or dealt."""

    sum_class = MaskedSum
    spares_devices = False
    least_folds = 2

    def __init__(
        self, profiles: Mapping[str, DeviceProfile], state: Arrays, settings: Settings, budget: Budget | None
    ) -> None:
        super().__init__(profiles, state, settings, budget)
        noted = json.loads(state["groups"].tobytes()) if "groups" in state else {}
        self._dealt: list[Group] = list(map(tuple, noted.get("groups", ())))
        self._smallest: int | None = noted.get("smallest")
        self._cards: dict[str, Card] = {}
        self._group_of: dict[str, Group] = {}
        self._standings: dict[Group, list[Standing]] = {}
        self._causes: dict[str, str] = {}
        self._introduced: dict[str, dict[str, str]] = {}
        self._offered: dict[str, dict[str, str]] = {}
        self._ring: tuple[str, list[str]] = ("", [])
        is_real = not any(profile.simulated_nodes for profile in profiles.values())
        self.hides_classes = hides_classes(settings, is_real=is_real)

    def enrol(self, connected: Collection[str]) -> list[str]:
        self._cards = {}
        self._causes = {}
        for device in sorted(self.profiles, key=natural_key):
            try:
                card = card_of(self.profiles[device].card)
                self._cards |= {device: card} if card.pasts or card.own_groups else {}
            except BadPayloadError as error:
                self._causes[device] = str(error)
        known = list(self._dealt)
        self._dealt += self._new_groups(connected)
        self._standings = {group: self._standings_of(group) for group in self._dealt}
        self._standings = {group: own for group, own in self._standings.items() if self._admits(group, own)}
        self._group_of = {device: group for group in self._standings for device in group}
        news = [text for group in self._standings if group not in known for text in self._remarks(group)]
        return [*news, *super().enrol(list(self._group_of))]

    def _standings_of(self, group: Group) -> list[Standing]:
        card = self._cards.get(group[0])
        plan = plan_for(group, self._cards)
        return card.own_groups if card and card.own_groups else [plan.standing] if plan else []

    def _too_few_held(self, more: Sequence[str]) -> FedsenseError:
        names = ",".join(dict.fromkeys([*self._settings.holdout_devices, *more]))
        return FedsenseError(f"With secure sums, only whole groups are held out. Set holdout-devices={names}")

    def _admits(self, group: Group, standings: list[Standing]) -> bool:
        held = [device for device in group if fold(device) in map(fold, self._settings.holdout_devices)]
        if 0 < len(held) < len(group):
            raise self._too_few_held(group)
        if not any(standing.participants for standing in standings):
            self._causes |= dict.fromkeys(group, f"it is with {listing(group)}, and {STUCK}")
        return any(standing.participants for standing in standings)

    def _new_groups(self, connected: Collection[str]) -> list[Group]:
        cards = self._cards
        placed = {device for group in self._dealt for device in group}
        groups: dict[Group, None] = {}
        newcomers = []
        for device in (device for device in cards if device not in placed):
            members = (
                ()
                if cards[device].own_groups
                else tuple(sorted(last_past(device, cards).members, key=natural_key))
            )
            absent = [member for member in members if member not in cards]
            if cards[device].own_groups:
                groups[device,] = None
            elif not members or is_loose([member for member in members if member in cards], cards):
                newcomers += [device] * (device in connected)
            elif absent:
                self._causes[device] = f"it is added only together with {listing(absent)}"
            else:
                groups[members] = None
        found = list(groups)
        held = {device for device in newcomers if fold(device) in map(fold, self._settings.holdout_devices)}
        people = sum(len(cards[device].pasts[0].offers) for device in newcomers)
        for device in [
            device for device in newcomers if masking.LEAST_PARTICIPANTS <= people < cards[device].least
        ]:
            newcomers.remove(device)
            self._causes[device] = (
                f"its policy allows it only in sums of at least {cards[device].least} participants"
            )
        least = max((cards[device].least for device in newcomers), default=0)
        offers = {device: cards[device].pasts[0].offers for device in newcomers}
        apart = dealt({device: offers[device] for device in newcomers if device in held}, least)
        others = {device: own for device, own in offers.items() if device not in held}
        if held and not apart and dealt(others, least):
            raise self._too_few_held(list(others)[: max(least - len(held), 1)])
        fresh = [tuple(sorted(group, key=natural_key)) for group in (*apart, *dealt(others, least))]
        waiting = [d for d in newcomers if weight_of(offers[d], *KINDS) and not any(d in g for g in fresh)]
        return [*self._joined(found, waiting), *fresh]

    def _joined(self, groups: list[Group], newcomers: list[str]) -> list[Group]:
        """Add a few newcomers to a group that has enough new data to hide theirs, if there is one."""
        for group in sorted(groups, key=len) if newcomers else ():
            larger = tuple(sorted([*group, *newcomers], key=natural_key))
            before, after = (plan_for(own, self._cards) for own in (group, larger))
            joining = sum(len(self._cards[device].pasts[0].offers) for device in newcomers)
            if before and after and after.standing.participants >= before.standing.participants + joining:
                return [larger if own == group else own for own in groups]
        why = "it is new, and waits until at least three participants have something new to add"
        self._causes |= dict.fromkeys(newcomers, why)
        return groups

    def _remarks(self, group: Group) -> list[str]:
        standings = self._standings[group]
        waiting = sum(standing.waiting for standing in standings if standing.participants)
        stuck = sum(standing.waiting for standing in standings if not standing.participants)
        texts = [f"Warning: {stuck} participants of {listing(group)} are left out, since {STUCK}."] * bool(
            stuck
        )
        if waiting:
            texts.append(
                f"Warning: what is new from {waiting} of the participants of {listing(group)} waits, until "
                "at least three of one group have something new."
            )
        if any(standing.withholds_labels for standing in standings):
            texts.append(
                f"Warning: the labels of {listing(group)} wait, until at least three of one group have some."
            )
        return texts

    def whole(self, devices: Sequence[str]) -> list[Group]:
        present = set(devices)
        groups = dict.fromkeys(self._group_of[device] for device in devices if device in self._group_of)
        found = [group for group in groups if present.issuperset(group)]
        # Those whose owners allow it go on without a member who is away.
        loose = [group for group in groups if self._cards[group[0]].pasts and is_loose(group, self._cards)]
        if all(present.issuperset(group) for group in loose):
            return found
        together = tuple(device for group in loose for device in group if device in present)
        plan = plan_for(together, self._cards)
        return [group for group in found if group not in loose] + [together] * bool(plan and plan.admission)

    def is_placed(self, device: str) -> bool:
        return device in self._group_of

    def why_left_out(self, device: str) -> str | None:
        if device in self._group_of:
            return (
                f"it is added only together with {listing(d for d in self._group_of[device] if d != device)}"
            )
        return self._causes.get(device)

    def advice(self) -> str:
        people = sum(profile.participant_count for profile in self.profiles.values())
        least = max((card.least for card in self._cards.values()), default=masking.LEAST_PARTICIPANTS)
        lack = f"there are {people}" if people < least else "no whole group has so many with samples to add"
        return f"secure-sum needs at least {least} participants in each sum, and {lack}. {IN_THE_CLEAR}"

    def holdings(self, device: str, classes: tuple[str, ...]) -> Holdings:
        standings = self._standings.get(self._group_of.get(device, ()), [])
        return Holdings(
            *(
                int(any(getattr(own, key) for own in standings))
                for key in ("trains", "has_labels", "holds_out")
            )
        )

    def units(self, devices: Sequence[str]) -> list[Unit]:
        found = []
        for group in self.whole(devices):
            standings = self._standings.get(group) or self._standings_of(group)
            found += [Unit(group, at, own.has_labels) for at, own in enumerate(standings) if own.participants]
        return found

    def participants(self, devices: Sequence[str]) -> int:
        groups = self.whole(devices)
        return sum(
            own.participants for g in groups for own in self._standings.get(g) or self._standings_of(g)
        )

    def _mates(self, device: str, pool: Pool) -> Group:
        """Return those with whom a device shares masks, beside its neighbours on the ring."""
        return next(group for group in pool.groups if device in group)

    def ask(self, device: str, terms: Terms, pool: Pool) -> Ask:
        cards = self._cards
        if self._ring[0] != pool.nonce:
            self._ring = (pool.nonce, sorted(pool.devices, key=lambda member: cards[member].key))
        ring = self._ring[1]
        group = self._mates(device, pool)
        relatives = {other for member in group for past in cards[member].pasts for other in past.members}
        peers = masking.peers_of(device, group, ring) | (relatives & cards.keys() - {device})
        known = self._introduced.get(device, {})
        self._offered[device] = {peer: self.profiles[peer].card for peer in (device, *sorted(peers))}
        is_known = known.get(device) == self.profiles[device].card
        new = {
            p: card
            for p, card in self._offered[device].items()
            if p != device and not (is_known and known.get(p) == card)
        }
        return Ask(terms=terms, nonce=pool.nonce, pool=ring, group=list(group), cards=new)

    def has_answered(self, device: str) -> None:
        self._introduced[device] = self._introduced.get(device, {}) | self._offered.pop(device, {})

    def has_unmasked(self, participants: int) -> None:
        if participants:
            self._smallest = min(participants, self._smallest or participants)

    def state(self) -> Arrays:
        noted = json.dumps({"groups": self._dealt, "smallest": self._smallest})
        return super().state() | {"groups": np.frombuffer(noted.encode(), np.uint8)}

    def describe(self) -> dict[str, Any]:
        sizes = [
            own.participants
            for standings in self._standings.values()
            for own in standings
            if own.participants
        ]
        return {
            "participant_count": sum(sizes),
            "groups": {
                "count": len(sizes),
                "smallest": min(sizes, default=None),
                "smallest_total": self._smallest,
                "regroup": sorted({self._cards[device].regroup for device in self._group_of}),
                "devices": [list(group) for group in self._standings],
            },
        }
