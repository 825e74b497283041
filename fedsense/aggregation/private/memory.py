"""What a device remembers of its groups, and of the data that they have added. It never leaves the device."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel, Field, ValidationError

from common.arrays import digest
from common.device_data import DeviceData
from common.errors import FedsenseError, ResumableError
from common.settings import FOLDS
from common.store.atomic import sync_folder, write_atomically
from fedsense.aggregation.private.admission import (
    CORRECTED,
    KINDS,
    LABELLED,
    MODES,
    Admission,
    Offer,
    Tokens,
    admitted,
    letters_of,
)
from fedsense.aggregation.private.groups import GroupPlan, Past, Standing, dealt
from fedsense.data.device import Device

FILE_NAME = "groups.json"
MOST_PASTS = 6
NO_WINDOWS: Tokens = ("",) * len(KINDS)


class Added(BaseModel):
    """What a group adds of this device's participants: a version of each one's data, in one of the MODES.

    `seen` has the tokens of all that each has ever added. `corrections` counts those of the whole group.
    """

    id: str = ""
    members: dict[str, str] = {}
    mode: int = 0
    has_labels: bool = False
    corrections: int = 0
    versions: dict[str, str] = {}
    tokens: dict[str, Tokens] = {}
    seen: dict[str, set[str]] = {}


class Remembered(BaseModel):
    """`pasts` are of its group with other devices, the oldest first. `removals` is the fleet's count then."""

    nonce: str = Field(default_factory=lambda: os.urandom(16).hex())
    removals: int = 0
    pasts: list[Added] = [Added()]
    own_groups: list[Added] = []


class Known(BaseModel):
    """What was worked out of files: a version's tokens, and whether one version corrects another."""

    tokens: dict[str, list[Tokens] | None] = {}
    corrections: dict[str, bool] = {}


class GroupMemory:
    """`tokens_in` gives some data's tokens in each of the MODES."""

    def __init__(
        self,
        folder: Path,
        device: Device,
        tokens_in: Callable[[DeviceData], list[Tokens]],
        corrects: Callable[[DeviceData, DeviceData], bool],
    ) -> None:
        self._corrects = corrects
        self._path = folder / FILE_NAME
        self._device = device
        self._tokens_in = tokens_in
        self.known = Known()
        self.lock = FileLock(self._path.with_suffix(".lock"))

    def read(self) -> Remembered:
        try:
            return (
                Remembered.model_validate_json(self._path.read_bytes())
                if self._path.exists()
                else Remembered()
            )
        except ValidationError:
            raise FedsenseError(f"its {FILE_NAME} is damaged. Restore it from a copy.") from None

    def write(self, remembered: Remembered) -> None:
        content = remembered.model_dump_json()
        if not self._path.exists() or self._path.read_text("utf-8") != content:
            write_atomically(self._path, content)
            sync_folder(self._path.parent)

    def _tokens(self, participant: str, version: str | None) -> list[Tokens] | None:
        """Return None if the data can no longer be read, or must not be."""
        key = digest(participant, version)
        if key not in self.known.tokens:
            try:
                found = self._tokens_in(self._device.load(participant, version)) if version else None
                self.known.tokens[key] = found or [NO_WINDOWS] * len(MODES)
            except ResumableError:
                raise
            except (FedsenseError, OSError):
                self.known.tokens[key] = None
        return self.known.tokens[key]

    def _is_corrected(self, participant: str, earlier: str | None) -> bool:
        today = self._device.versions.get(participant)
        if earlier is None or earlier == today:
            return False
        if not (today and self._tokens(participant, earlier) and self._tokens(participant, today)):
            return True
        key = digest(participant, earlier, today)
        if key not in self.known.corrections:
            versions = (self._device.load(participant, version) for version in (earlier, today))
            self.known.corrections[key] = self._corrects(*versions)
        return self.known.corrections[key]

    def _choices(self, past: Added, participant: str) -> tuple[Tokens, list[Tokens | None]]:
        """Return a participant's last tokens, and those of each place in their offer."""
        may_stay = participant not in self._device.withdrawn or participant not in past.versions
        held = self._tokens(participant, past.versions.get(participant)) if may_stay else None
        today = self._tokens(participant, self._device.versions.get(participant)) or [NO_WINDOWS] * len(MODES)
        # Read afresh, the last data shows what has changed, whatever the settings were then.
        last = held[past.mode] if held else past.tokens[participant]
        unreadable: list[Tokens | None] = [None] * len(MODES)
        return last, [*(held or unreadable), *today]

    def offers(self, past: Added, participants: Sequence[str]) -> list[Offer]:
        found = []
        for participant in participants:
            last, choices = self._choices(past, participant)
            seen = past.seen.get(participant, ())
            letters = [letters_of(tokens, last, seen) if tokens else "" for tokens in choices]
            mark = CORRECTED * self._is_corrected(participant, past.versions.get(participant))
            found.append([*letters[: len(MODES)], *(own + mark for own in letters[len(MODES) :])])
        return found

    def _after(
        self, past: Added, participants: Sequence[str], moves: Sequence[bool], admission: Admission
    ) -> Added:
        added = Added(mode=admission.mode, has_labels=bool(admission.holders(LABELLED)), seen=dict(past.seen))
        added.corrections = past.corrections + admission.is_correction
        for participant, move in zip(participants, moves, strict=True):
            last, choices = self._choices(past, participant)
            tokens = choices[admission.mode + len(MODES) * move]
            version = (self._device.versions if move else past.versions).get(participant)
            if version and tokens:
                added.versions[participant] = version
                added.tokens[participant] = tokens
                added.seen[participant] = {*added.seen.get(participant, ()), *last, *tokens}
        return added

    def _participants(self, past: Added) -> list[str]:
        return list({**self._device.versions, **past.versions})

    def pasts(self, remembered: Remembered) -> list[Past]:
        """Return what its card says of its group with other devices."""
        return [
            Past(id=past.id, members=past.members, offers=self.offers(past, self._participants(past)))
            for past in remembered.pasts
        ]

    def planned(
        self, remembered: Remembered, plan: GroupPlan, marks: Mapping[str, str], run_id: str
    ) -> Added:
        """Return this device's part of what its group adds."""
        assert plan.admission is not None
        name = self._device.name
        base = next((past for past in remembered.pasts if past.id == plan.base), Added())
        if plan.offers[name] != self.offers(base, self._participants(base)):
            raise FedsenseError("its data, or its group's, has changed since the roll call.")
        first = sum(len(own) for member, own in plan.offers.items() if member < name)
        moves = plan.admission.moves[first : first + len(plan.offers[name])]
        added = self._after(base, self._participants(base), moves, plan.admission)
        is_new = plan.admission.is_change or marks != base.members or added.mode != base.mode
        added.id = digest(plan.base, run_id, marks)[:16] if is_new else base.id
        added.members = dict(marks)
        return added

    def commit(self, remembered: Remembered, base: str, added: Added) -> None:
        """Note what is added, before any of it leaves. What came before `base` will never be asked for."""
        ids = [past.id for past in remembered.pasts]
        first, *later = remembered.pasts[ids.index(base) if base in ids else 0 :]
        if added.id == first.id:
            remembered.pasts = [added, *later]
        else:
            remembered.pasts = [
                first,
                *[past for past in later if past.id != added.id][2 - MOST_PASTS :],
                added,
            ]
        self.write(remembered)

    def own_groups(self, remembered: Remembered, least: int) -> list[tuple[Added, Standing]]:
        """Return a site's groups for a new run. It has as many as there are folds, if it can."""
        groups = [(past, list(past.versions)) for past in remembered.own_groups]
        placed = {name for past in remembered.own_groups for name in past.versions}
        new = {name: self.offers(Added(), [name]) for name in self._device.versions if name not in placed}
        fresh = dealt(new, least, FOLDS - len(groups)) if len(groups) < FOLDS else []
        if groups and not fresh:
            min((members for _, members in groups), key=len).extend(new)
        found = []
        for past, members in [*groups, *((Added(), members) for members in fresh)]:
            offers = self.offers(past, members)
            admission = admitted(offers, least)
            added = self._after(past, members, admission.moves, admission) if admission else past
            found.append((added, Standing.of(admission, offers)))
        return found
