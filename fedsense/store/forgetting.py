"""Deleting what a run folder holds about one device alone, and its totals. The contributors' names stay."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from common.lineage import Lineage
from common.names import natural_key
from fedsense.store.run_folder import RunFolder

# The entries of a summary and of a round's record that go by device, and those that may speak of one.
BY_DEVICE = ("devices", "device_accuracy", "device_evaluated", "suspect_devices", "missed_rounds", "absent")
TEXTS = ("warnings", "installed_on", "init_model_knew")
# Totals by class or by cluster, and counts of everything, which stay only roughly.
TOTALS = ("confusion", "confusion_seconds", "accuracy_counts", "clusters")
COUNTS = ("evaluated", "seconds_scored")


def _without(document: dict[str, Any], device: str) -> dict[str, Any]:
    names_it = re.compile(rf"(?<![\w-]){re.escape(device)}(?![\w-])").search
    kept = dict(document)
    for key, value in document.items():
        if key in BY_DEVICE and isinstance(value, dict):
            kept[key] = {name: own for name, own in value.items() if name != device}
        elif key in TEXTS:
            kept[key] = [text for text in value if not names_it(text)]
        elif key == "groups":
            kept[key] = value | {"devices": [[d for d in own if d != device] for own in value["devices"]]}
        elif key == "evaluation":
            kept[key] = _without(value, device)
        elif key == "error" and names_it(value):
            kept[key] = "The cause concerned a device that has been removed."
    return kept


def contributors(folder: RunFolder) -> set[str]:
    run = folder.load_checkpoint() if folder.checkpoint.exists() else None
    return set(run.lineage.devices if run else folder.read_summary().get("contributors", ()))


def has_groups(folder: RunFolder) -> bool:
    return bool(folder.read_summary().get("privacy", {}).get("secure_sum"))


def totals_in(folder: RunFolder) -> list[Path]:
    return [path for path in (folder.checkpoint, folder.sums, folder.open.path) if path.exists()]


def _without_totals(document: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in document.items() if key not in TOTALS}
    kept |= {key: round(float(f"{kept[key]:.1g}")) for key in COUNTS if kept.get(key)}
    return kept | {key: _without_totals(kept[key]) for key in ["evaluation"] if key in kept}


def forget_totals(folder: RunFolder) -> None:
    """The caller must hold the folder's lock."""
    summary = folder.read_summary() | {"contributors": sorted(contributors(folder), key=natural_key)}
    folder.write_summary(_without_totals(summary))
    folder.write_metrics([_without_totals(record) for record in folder.read_metrics()])
    folder.open.delete()
    folder.sums.unlink(missing_ok=True)
    folder.checkpoint.unlink(missing_ok=True)


def forget_device(folder: RunFolder, device: str) -> None:
    """The caller must hold the folder's lock."""
    has_learnt = folder.open.has_heard(device)
    if has_learnt:
        folder.open.delete()
    if folder.checkpoint.exists() and (run := folder.load_checkpoint()):
        has_learnt |= device in run.lineage.devices
        name = Lineage(devices=(device,), wearers=(device,)) if has_learnt else Lineage()
        for by_device in (run.profiles, run.accepted_rounds, run.verdicts):
            by_device.pop(device, None)
        run = replace(
            run,
            inherited=run.inherited + name,
            sums=_without(run.sums, device),
            history=[_without(record, device) for record in run.history],
            warnings=_without({"warnings": run.warnings}, device)["warnings"],
        )
        run.save(folder.checkpoint)
    folder.write_metrics([_without(record, device) for record in folder.read_metrics()])
    folder.write_summary(_without(folder.read_summary(), device))
