"""The server's whole state after a round: enough to go on exactly."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from common.agreement import Agreement, DeviceProfile
from common.arrays import Array, Arrays, with_prefix
from common.device_data import class_numbers
from common.lineage import Lineage
from common.names import natural_key
from common.settings import Settings
from common.store import tensor_file
from fedsense.store.added import run_mark

RoundRecord = dict[str, Any]
STATE, AGGREGATOR = "state/", "aggregator/"


@dataclass
class Checkpoint:
    """A run so far. `state` is its method's, and `history` has a record for each finished round."""

    run_id: str
    settings: Settings
    federation: Agreement
    state: Arrays
    profiles: dict[str, DeviceProfile]
    accepted_rounds: dict[str, int] = field(default_factory=dict)
    history: list[RoundRecord] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # Each device that was inspected, with its likely fault if it is suspect.
    verdicts: dict[str, str | None] = field(default_factory=dict)
    # The aggregator's state, and what it says of the run's sums.
    aggregator: Arrays = field(default_factory=dict)
    sums: dict[str, Any] = field(default_factory=dict)
    # What the devices have sent, in each step's own words, and whether "masked" or "by itself".
    sent: dict[str, str] = field(default_factory=dict)
    # That of `init-model`.
    inherited: Lineage = field(default_factory=Lineage)
    # If the run adds to the sums of `init-model`: by device, the receipt of the windows that are in them.
    counted: dict[str, str] = field(default_factory=dict)
    # The same, whether it adds to them or not.
    earlier_receipts: dict[str, str] = field(default_factory=dict)

    @property
    def is_continued(self) -> bool:
        """A model that holds a withdrawn device is rebuilt, and not continued."""
        return bool(self.settings.init_model) and self.inherited != Lineage()

    @property
    def has_sites(self) -> bool:
        return any(profile.is_site for profile in self.profiles.values())

    @property
    def has_windows_of_init_model(self) -> bool:
        """Whether some devices hold windows that are in those sums already."""
        return bool(self.counted) and any(p.overlap in ("all", "some") for p in self.profiles.values())

    @property
    def lineage(self) -> Lineage:
        """Whom the run's model has learnt from."""
        groups = self.sums.get("groups")
        grouped = {device for group in groups["devices"] for device in group} if groups else self.profiles
        trainers = [
            p
            for p in (self.profiles[device] for device in self.profiles if device in grouped)
            if p.train_count or p.train_wearers or (p.is_sealed and not p.test_wearers)
        ]
        wearers = [wearer for profile in trainers for wearer in profile.train_wearers]
        is_pooled = self.settings.dataset == "recordings" and len(self.profiles) == 1 and wearers
        return self.inherited + Lineage(
            devices=tuple(wearers if is_pooled else [profile.device for profile in trainers]),
            wearers=tuple(wearers),
            is_complete=all(profile.train_wearers for profile in trainers),
            runs=(run_mark(self.run_id),) * self.has_sites,
            withdrawals={profile.device: profile.withdrawals for profile in trainers if profile.is_site},
        )

    @property
    def training_samples(self) -> int:
        """The devices' together. Where they hide their counts, only the aggregator knows."""
        counted = self.aggregator.get("sample-count", [0])[0]
        return int(counted) or sum(profile.train_count for profile in self.profiles.values())

    def save(self, path: Path) -> None:
        """Write the checkpoint atomically."""
        scaling, layout = self.federation.parts()
        arrays = scaling | {STATE + name: array for name, array in self.state.items()}
        arrays |= {AGGREGATOR + name: array for name, array in self.aggregator.items()}
        document = {
            "run-id": self.run_id,
            "settings": self.settings.flat(),
            "layout": layout,
            "profiles": [profile.model_dump(mode="json") for profile in self.profiles.values()],
            "accepted-rounds": self.accepted_rounds,
            "history": self.history,
            "warnings": self.warnings,
            "verdicts": self.verdicts,
            "sent": self.sent,
            "earlier-receipts": self.earlier_receipts,
            "sums": self.sums,
            "inherited": self.inherited.model_dump(mode="json"),
            "counted": self.counted,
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
            federation=Agreement.from_parts(arrays, document["layout"]),
            state=with_prefix(arrays, STATE),
            profiles={profile.device: profile for profile in profiles},
            accepted_rounds=document["accepted-rounds"],
            history=document["history"],
            warnings=document.get("warnings", []),
            verdicts=document.get("verdicts", {}),
            sent=document.get("sent", {}),
            sums=document.get("sums", {}),
            aggregator=with_prefix(arrays, AGGREGATOR),
            inherited=Lineage.model_validate(document["inherited"]),
            counted=document.get("counted", {}),
            earlier_receipts=document.get("earlier-receipts", {}),
        )


def class_counts(run: Checkpoint) -> dict[str, Array]:
    """Return each device's training samples by the federation's classes, in device order."""
    classes = run.federation.layout.classes
    counts = {}
    for device in sorted(run.profiles, key=natural_key):
        profile = run.profiles[device]
        row = np.zeros(len(classes) + 1, dtype=np.int64)  # the last collects unknown classes
        row[class_numbers(profile.layout.classes, classes)] = profile.class_counts
        counts[device] = row[:-1]
    return counts
