"""Bringing what an earlier release stored up to today's format."""

import re
from pathlib import PurePath
from typing import Any

import numpy as np

from common.agreement import ANY_SPLIT
from common.arrays import Arrays
from common.lineage import UNRECORDED, Lineage
from common.names import fold
from common.options import AUTO
from common.sensors import AS_RECORDED

# Format 2 gave this logger to the runs of format 1 that it resumed.
RETIRED_READER = "format-1"
UNDERSTATED = "This run began under fedsense 0.2, which understated epsilon. The true figure is higher."
# Format 1 left it to the method to say what its model's arrays are: (features, head, whether a classifier).
FORMS_OF_FORMAT_1 = {
    "feduhd": ("hypervectors", "cosines", False),
    "kmeans": ("scaled", "centres", False),
    "simclr": ("network", "cosines", False),
    "local-only": ("none", "none", True),
}


def _with_wearers(profile: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """A device of recordings is one wearer, unless it stands for all. A private one gave no counts."""
    own = [profile["device"]] * (settings["num-clients"] != 1 or profile["device"] != "all")
    trains, tests = bool(profile["train_count"]), bool(profile["test_count"])
    if profile["data_digest"] == "private" and settings["holdout-fold"] == AUTO:
        tests = fold(profile["device"]) in map(fold, settings["holdout-devices"].split(","))
        trains, tests = not tests, tests or not settings["holdout-devices"]
    return profile | {"train_wearers": own * trains, "test_wearers": own * tests}


def _to_format_2(kind: str, arrays: Arrays, document: dict[str, Any]) -> Arrays:
    if kind == "model":
        form = FORMS_OF_FORMAT_1.get(document["settings"]["strategy"], ("network", "softmax", True))
        document |= dict(zip(("features", "head", "is-classifier"), form, strict=True))
        return arrays
    document["settings"]["logger"] = RETIRED_READER
    # The global arrays and the strategy's own are now one state.
    return {re.sub("^(global|strategy)/", "state/", name): array for name, array in arrays.items()}


def _to_format_3(kind: str, arrays: Arrays, document: dict[str, Any]) -> Arrays:
    settings = document["settings"]
    if is_of_format_1 := settings.get("logger") == RETIRED_READER:
        del settings["logger"]
    if settings["dataset"] == "recordings":
        settings["units"] = AS_RECORDED
    if kind == "model":
        document |= {"lineage": UNRECORDED.model_dump(), "timing": {}}
        return arrays
    for profile in document["profiles"]:
        profile.pop("acceleration_unit", None)
    document["inherited"] = Lineage(is_complete=settings.get("init-model", AUTO) == AUTO).model_dump()
    if settings["dataset"] == "recordings":
        document["profiles"] = [_with_wearers(each, settings) for each in document["profiles"]]
    elif is_of_format_1 and settings["partition"] == "subject":
        # Its test samples were dealt out at random, and now stay together by person. Training is the same.
        document["profiles"] = [each | {"split_digest": ANY_SPLIT} for each in document["profiles"]]
    if settings.get("dp-epsilon", AUTO) != AUTO:
        arrays = arrays | {"aggregator/rounds-done": np.array([len(document["history"])])}
        settings["classes"] = ",".join(document["layout"]["classes"])
        # It goes on with windows that are cut by the clock.
        document["profiles"] = [each | {"split_digest": ANY_SPLIT} for each in document["profiles"]]
        document["warnings"] = [*document.get("warnings", []), UNDERSTATED]
    count = document.pop("sample-count", 0)
    return arrays | ({"aggregator/sample-count": np.array([count])} if count else {})


def _to_format_4(kind: str, arrays: Arrays, document: dict[str, Any]) -> Arrays:
    if kind == "roll call":  # its replies name other windows, and have no cards
        document["is-outdated"] = True
    if kind == "checkpoint" and document["settings"]["dataset"] == "recordings":
        # Still time is no longer a gap, and files that meet are one signal, so the windows may be others.
        anew = {"split_digest": ANY_SPLIT}
        if PurePath(document["settings"]["data-dir"]).name.startswith("fedsense-"):  # a DataFrame's files
            anew["data_digest"] = ANY_SPLIT
        document["profiles"] = [each | anew for each in document["profiles"]]
    return arrays


def migrated(
    kind: str, version: int, arrays: Arrays, document: dict[str, Any]
) -> tuple[Arrays, dict[str, Any]]:
    """Return a file's content as today's release would have written it."""
    migrations = (
        (_to_format_2, _to_format_3, _to_format_4) if kind in ("model", "checkpoint", "roll call") else ()
    )
    for migration in migrations[version - 1 :]:
        arrays = migration(kind, arrays, document)
    return arrays, document
