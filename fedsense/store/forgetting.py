"""Deleting what a run folder holds about one device alone. Its name stays among the contributors."""

import re
from dataclasses import replace
from typing import Any

from common.lineage import Lineage
from fedsense.store.run_folder import RunFolder

# The entries of a summary and of a round's record that go by device, and those that may speak of one.
BY_DEVICE = ("devices", "device_accuracy", "device_evaluated", "suspect_devices", "missed_rounds", "absent")
TEXTS = ("warnings", "installed_on", "init_model_knew")


def _without(document: dict[str, Any], device: str) -> dict[str, Any]:
    names_it = re.compile(rf"(?<![\w-]){re.escape(device)}(?![\w-])").search
    kept = dict(document)
    for key, value in document.items():
        if key in BY_DEVICE and isinstance(value, dict):
            kept[key] = {name: own for name, own in value.items() if name != device}
        elif key in TEXTS:
            kept[key] = [text for text in value if not names_it(text)]
        elif key == "evaluation":
            kept[key] = _without(value, device)
        elif key == "error" and names_it(value):
            kept[key] = "The cause concerned a device that has been removed."
    return kept


def forget_device(folder: RunFolder, device: str) -> bool:
    """Return whether the run has learnt from the device. The caller must hold the folder's lock."""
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
            history=[_without(record, device) for record in run.history],
            warnings=_without({"warnings": run.warnings}, device)["warnings"],
        )
        run.save(folder.checkpoint)
        folder.write_metrics(run.history)
    folder.write_summary(_without(folder.read_summary(), device))
    return has_learnt
