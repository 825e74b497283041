"""What a device holds: one wearer's samples or, at a site, those of many participants."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from common.device_data import DeviceData
from common.errors import FedsenseError

SOLE = ""  # the name of a device's only wearer
HELD_IN_MEMORY = 16  # participants


@dataclass(frozen=True)
class Device:
    """Each participant's data has a version, a text from which `load` reads it for as long as it is there.

    A site has a `digest` of all its files, and `notes` on those that it cannot use. `clock_ratio` is the
    time by its files' own clocks over that by the run's settings, or None if those leave the clocks alone.
    """

    name: str
    versions: Mapping[str, str]
    load: Callable[[str, str], DeviceData]
    digest: str | None = None
    notes: tuple[str, ...] = ()
    withdrawn: tuple[str, ...] = ()
    clock_ratio: Callable[[], float | None] = lambda: None

    @classmethod
    def of(cls, data: DeviceData) -> "Device":
        """Return a device that has only these samples."""

        def load(_: str, version: str) -> DeviceData:
            if version != data.data_digest:
                raise FedsenseError("its earlier data is no longer there.")
            return data

        return cls(data.device, {SOLE: data.data_digest}, load)

    @property
    def is_site(self) -> bool:
        return self.digest is not None

    @property
    def first(self) -> DeviceData:
        return next(self.participants())

    @property
    def split_digest(self) -> str:
        """Identifies exactly its samples and labels, under one run's settings."""
        return self.digest or self.first.split_digest

    def loaders(self) -> list[Callable[[], DeviceData]]:
        return [partial(self.load, participant, version) for participant, version in self.versions.items()]

    def participants(self) -> Iterator[DeviceData]:
        return (load() for load in self.loaders())

    def all_notes(self) -> list[str]:
        """Return the warnings about its files, and its participants'."""
        return [*self.notes, *(text for data in self.participants() for text in data.notes)]

    def changed_by(self, change: Callable[[DeviceData], DeviceData]) -> "Device":
        """Return the device with a change to each participant's data, made once if they are few."""

        @lru_cache(maxsize=HELD_IN_MEMORY)
        def load(participant: str, version: str) -> DeviceData:
            return change(self.load(participant, version))

        return replace(self, load=load)


DeviceLoader = Callable[[], Device]
