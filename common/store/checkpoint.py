"""The server's whole state after a round: enough to go on exactly."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from common.arrays import Arrays
from common.federation import DeviceProfile, Federation
from common.settings import Settings, parse_settings
from common.store import tensor_file

RoundRecord = dict[str, Any]


@dataclass
class Checkpoint:
    """A run's state. `history` has a record for each finished round."""

    run_id: str
    settings: Settings
    federation: Federation
    arrays: Arrays
    profiles: dict[str, DeviceProfile]
    strategy_state: Arrays = field(default_factory=dict)
    accepted_rounds: dict[str, int] = field(default_factory=dict)
    history: list[RoundRecord] = field(default_factory=list)

    def save(self, path: Path) -> None:
        """Write the checkpoint atomically."""
        scaling, layout = self.federation.parts()
        arrays = scaling | _prefixed("global/", self.arrays) | _prefixed("strategy/", self.strategy_state)
        document = {
            "run-id": self.run_id,
            "settings": self.settings.flat(),
            "layout": layout,
            "profiles": [profile.model_dump(mode="json") for profile in self.profiles.values()],
            "accepted-rounds": self.accepted_rounds,
            "history": self.history,
        }
        tensor_file.save(path, "checkpoint", arrays, document)

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        """Read a checkpoint."""
        arrays, document = tensor_file.load(path, "checkpoint")
        profiles = [DeviceProfile.model_validate(profile) for profile in document["profiles"]]
        return cls(
            run_id=document["run-id"],
            settings=parse_settings(document["settings"]),
            federation=Federation.from_parts(arrays, document["layout"]),
            arrays=_under("global/", arrays),
            profiles={profile.device: profile for profile in profiles},
            strategy_state=_under("strategy/", arrays),
            accepted_rounds=document["accepted-rounds"],
            history=document["history"],
        )


def _prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {prefix + name: array for name, array in arrays.items()}


def _under(prefix: str, arrays: Arrays) -> Arrays:
    return {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}
