"""Groups: the participants who are added together or not at all (So et al., AAAI 2023).

A device says on a signed card which groups it remembers, and what it can add. From the cards, the server and
every member of a group work out the same thing, so no device takes the server's word.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from common.arrays import digest
from fedsense.aggregation.private.admission import (
    FRESH,
    HELD_OUT,
    KINDS,
    LABELLED,
    MODES,
    TRAINING,
    Admission,
    Offer,
    admitted,
)
from fedsense.aggregation.private.masking import LEAST_PARTICIPANTS
from fedsense.aggregation.private.messages import Key, Packet, Signature

Regroup = Literal["on-removal", "never", "always"]
_HELD = Annotated[str, Field(pattern=f"^([-=+~0]{{{len(KINDS)}}}!?)?$")]
_Offer = Annotated[list[_HELD], Field(min_length=2 * len(MODES), max_length=2 * len(MODES))]


class Standing(Packet):
    """What a group adds in a run. `waiting` counts those whose new data it does not."""

    participants: int = Field(default=0, ge=0)
    trains: bool = False
    has_labels: bool = False
    holds_out: bool = False
    withholds_labels: bool = False
    waiting: int = Field(default=0, ge=0)

    @classmethod
    def of(cls, admission: Admission | None, offers: Sequence[Offer]) -> "Standing":
        if admission is None:
            return cls(waiting=len(offers))
        have_labels = any(offer[len(MODES)][LABELLED] in "=+~" for offer in offers)
        return cls(
            participants=admission.holders(*KINDS),
            trains=bool(admission.holders(TRAINING)),
            has_labels=bool(admission.holders(LABELLED)),
            holds_out=bool(admission.holders(HELD_OUT)),
            withholds_labels=have_labels and MODES[admission.mode].labels == "withheld",
            waiting=admission.moves.count(False),
        )


class Past(Packet):
    """Something that a device has added with a group, and its participants' offers from there on.

    `members` has the mark of each one's memory at the time. Before any group, the `id` is empty.
    """

    id: str = ""
    members: dict[str, str] = {}
    offers: list[_Offer] = []


class Card(Packet):
    """A device's word for one run. `pasts` has the oldest first. A site has groups of its own instead."""

    key: Key
    nonce: str
    least: int = Field(ge=LEAST_PARTICIPANTS)
    regroup: Regroup
    pasts: list[Past] = []
    own_groups: list[Standing] = []
    signed: Signature | None = None

    @property
    def text(self) -> str:
        """What is signed."""
        return self.model_dump_json(exclude={"signed"})

    @property
    def mark(self) -> str:
        """Changes when the device forgets its groups, and when another poses as it."""
        return digest(self.nonce, self.signed and self.signed.identity.hex())[:16]

    def past(self, name: str) -> Past | None:
        return next((past for past in self.pasts if past.id == name), None)


card_of = lru_cache(maxsize=2**14)(Card.from_json)


def last_past(device: str, cards: Mapping[str, Card]) -> Past:
    """Return the last that may have been unmasked. One that a member never took part in cannot have been."""
    pasts = cards[device].pasts
    for past in reversed(pasts[1:]):
        known = (
            cards[member]
            for member, mark in past.members.items()
            if member in cards and cards[member].mark == mark
        )
        if all(card.past(past.id) for card in known):
            return past
    return pasts[0]


class GroupPlan(NamedTuple):
    """What some devices add as one group, going on from the past `base`. `offers` has each member's."""

    base: str
    offers: dict[str, list[Offer]]
    admission: Admission | None

    @property
    def standing(self) -> Standing:
        return Standing.of(self.admission, [offer for own in self.offers.values() for offer in own])


def is_loose(members: Sequence[str], cards: Mapping[str, Card]) -> bool:
    """Return whether all of some devices' owners let them be grouped afresh for every sum."""
    return all(cards[member].regroup == "always" for member in members)


def plan_for(members: Sequence[str], cards: Mapping[str, Card]) -> GroupPlan | None:
    """Return None unless the members are all of one group, and any newcomers whose data it can add now."""
    members = sorted(members)
    if not all(member in cards and cards[member].pasts for member in members):
        return None
    if is_loose(members, cards):
        pasts = {member: cards[member].pasts[0] for member in members}
    else:
        pasts = {member: last_past(member, cards) for member in members}
    base = max(pasts.values(), key=lambda past: past.id)
    if {member: cards[member].mark for member, past in pasts.items() if past.id} != base.members:
        return None
    if any(past.id not in ("", base.id) for past in pasts.values()):
        return None
    offers = {member: past.offers for member, past in pasts.items()}
    if not all(all(offer[len(MODES) :]) for own in offers.values() for offer in own):
        return None
    least = max(cards[member].least for member in members)
    return GroupPlan(base.id, offers, admitted([offer for own in offers.values() for offer in own], least))


def weight_of(offers: Sequence[Offer], *kinds: int) -> int:
    """Count the newcomers who have windows of some kinds."""
    return sum(any(offer[len(MODES)][kind : kind + 1] == FRESH for kind in kinds) for offer in offers)


def dealt(
    offers: Mapping[str, Sequence[Offer]], least: int, most_groups: int | None = None
) -> list[list[str]]:
    """Deal newcomers into groups of at least `least` participants; into none if they are too few.

    Those with labels go together, since a group adds labels only if enough of it have some.
    """
    labelled = {name: weight_of(own, LABELLED) for name, own in offers.items() if weight_of(own, LABELLED)}
    everybody = {name: weight_of(own, *KINDS) for name, own in offers.items() if weight_of(own, *KINDS)}
    groups = _filled(labelled, least, most_groups)
    if not groups:
        return _filled(everybody, least, most_groups)
    others = {name: weight for name, weight in everybody.items() if name not in labelled}
    own_groups = [] if most_groups else _filled(others, least, None)
    for number, name in enumerate(() if own_groups else others):
        groups[-1 - number % len(groups)].append(name)
    return groups + own_groups


def _filled(weights: Mapping[str, int], least: int, most_groups: int | None) -> list[list[str]]:
    if set(weights.values()) == {1}:  # in turn, as folds are dealt without groups
        count = min(len(weights) // least, most_groups or len(weights))
        return [list(weights)[at::count] for at in range(count)]
    groups: list[list[str]] = []
    rest: list[str] = []
    for name in weights:
        rest.append(name)
        if len(groups) != most_groups and sum(weights[each] for each in rest) >= least:
            groups.append(rest)
            rest = []
    for number, name in enumerate(rest if groups else ()):
        groups[number % len(groups)].append(name)
    return groups
