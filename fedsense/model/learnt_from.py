"""Whether a person is new to a model, as far as that can be known where the model lies."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from common.lineage import Lineage
from fedsense.recordings.files import Person
from fedsense.recordings.layout.participants import person_key


@dataclass(frozen=True)
class LearntFrom:
    """`added` has the participants of the sites whose own records are at hand."""

    lineage: Lineage
    added: Mapping[str, Collection[str]] = field(default_factory=dict)
    has_every_run: bool = False

    def is_new(self, person: Person) -> bool | None:
        sites = {person_key(site): set(map(person_key, names)) for site, names in self.added.items()}
        own_site = sites.get(person_key(person.device))
        known = own_site if own_site is not None else set[str]().union(*sites.values())
        if person_key(person.name) in known or self.lineage.known_among([person.name]):
            return False
        if not person.participant and person_key(person.device) in map(person_key, self.lineage.withdrawals):
            return None  # a whole site, taken as one person
        if not self.lineage.runs:
            # A device of the model that now proves to hold several people.
            return None if self.lineage.known_among([person.device]) else self.lineage.is_complete or None
        return (self.has_every_run and bool(sites)) or None
