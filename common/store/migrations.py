"""Bringing what an earlier release stored up to today's format."""

from typing import Any

from common.arrays import Arrays
from common.data.recordings.loggers import FORMAT_1
from common.lineage import UNRECORDED, Lineage
from common.names import fold
from common.options import AUTO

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


def migrated(
    kind: str, version: int, arrays: Arrays, document: dict[str, Any]
) -> tuple[Arrays, dict[str, Any]]:
    """Return a file's content as today's release would have written it."""
    if version < 2 and kind == "model":
        form = FORMS_OF_FORMAT_1.get(document["settings"]["strategy"], ("network", "softmax", True))
        document |= dict(zip(("features", "head", "is-classifier"), form, strict=True))
    if version < 2 and kind == "checkpoint":
        # The global arrays and the strategy's own are now one state.
        renamed = {name: name.replace("global/", "state/").replace("strategy/", "state/") for name in arrays}
        arrays = {renamed[name]: array for name, array in arrays.items()}
        # Recordings are now read better, but a run must go on with the windows that it began with.
        # Likewise, a split by person now keeps a test person's samples together.
        if document["settings"]["dataset"] == "recordings" or document["settings"]["partition"] == "subject":
            document["settings"]["logger"] = FORMAT_1
    if version < 3 and kind == "model":
        document["lineage"] = UNRECORDED.model_dump()
    if version < 3 and kind == "checkpoint":
        is_continued = document["settings"].get("init-model", AUTO) != AUTO
        document["inherited"] = Lineage(is_complete=not is_continued).model_dump()
        if document["settings"]["dataset"] == "recordings":
            document["profiles"] = [
                _with_wearers(each, document["settings"]) for each in document["profiles"]
            ]
    return arrays, document
