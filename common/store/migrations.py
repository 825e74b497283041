"""Bringing what an earlier release stored up to today's format."""

from typing import Any

from common.arrays import Arrays
from common.data.recordings.loggers import FORMAT_1

# Format 1 left it to the method to say what its model's arrays are: (features, head, whether a classifier).
FORMS_OF_FORMAT_1 = {
    "feduhd": ("hypervectors", "cosines", False),
    "kmeans": ("scaled", "centres", False),
    "simclr": ("network", "cosines", False),
    "local-only": ("none", "none", True),
}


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
    return arrays, document
