"""The server's whole state after a round: enough to go on exactly."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from common.arrays import Arrays
from common.federation import DeviceProfile, Federation
from common.lineage import Lineage
from common.settings import Settings
from common.store import tensor_file

RoundRecord = dict[str, Any]
STATE = "state/"


@dataclass
class Checkpoint:
    """A run so far. `state` is its method's, and `history` has a record for each finished round."""

    run_id: str
    settings: Settings
    federation: Federation
    state: Arrays
    profiles: dict[str, DeviceProfile]
    accepted_rounds: dict[str, int] = field(default_factory=dict)
    history: list[RoundRecord] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # Each device that was inspected, with its likely fault if it is suspect.
    verdicts: dict[str, str | None] = field(default_factory=dict)
    # In a private run, which knows no device's count: the sum of them.
    sample_count: int = 0
    # That of `init-model`.
    inherited: Lineage = field(default_factory=Lineage)

    @property
    def lineage(self) -> Lineage:
        """Whom the run's model has learnt from."""
        is_blind = self.settings.is_private  # to who holds any samples
        trainers = [
            p
            for p in self.profiles.values()
            if p.train_count or p.train_wearers or (is_blind and not p.test_wearers)
        ]
        wearers = [wearer for profile in trainers for wearer in profile.train_wearers]
        is_pooled = self.settings.dataset == "recordings" and len(self.profiles) == 1 and wearers
        return self.inherited + Lineage(
            devices=tuple(wearers if is_pooled else [profile.device for profile in trainers]),
            wearers=tuple(wearers),
            is_complete=all(profile.train_wearers for profile in trainers),
        )

    @property
    def training_samples(self) -> int:
        return self.sample_count or sum(profile.train_count for profile in self.profiles.values())

    def save(self, path: Path) -> None:
        """Write the checkpoint atomically."""
        scaling, layout = self.federation.parts()
        arrays = scaling | {STATE + name: array for name, array in self.state.items()}
        document = {
            "run-id": self.run_id,
            "settings": self.settings.flat(),
            "layout": layout,
            "profiles": [profile.model_dump(mode="json") for profile in self.profiles.values()],
            "accepted-rounds": self.accepted_rounds,
            "history": self.history,
            "warnings": self.warnings,
            "verdicts": self.verdicts,
            "sample-count": self.sample_count,
            "inherited": self.inherited.model_dump(mode="json"),
        }
        tensor_file.save(path, "checkpoint", arrays, document)

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        """Read a checkpoint."""
        arrays, document = tensor_file.load(path, "checkpoint")
        profiles = [DeviceProfile.model_validate(profile) for profile in document["profiles"]]
        return cls(
            run_id=document["run-id"],
            settings=Settings.parse(document["settings"]),
            federation=Federation.from_parts(arrays, document["layout"]),
            state={name.removeprefix(STATE): a for name, a in arrays.items() if name.startswith(STATE)},
            profiles={profile.device: profile for profile in profiles},
            accepted_rounds=document["accepted-rounds"],
            history=document["history"],
            warnings=document.get("warnings", []),
            verdicts=document.get("verdicts", {}),
            sample_count=document.get("sample-count", 0),
            inherited=Lineage.model_validate(document["inherited"]),
        )
