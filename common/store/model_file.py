"""The model file: all that prediction needs."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict

from common.agreement import Agreement
from common.arrays import Array, Arrays, digest
from common.limits import MAX_MODEL_BYTES
from common.lineage import UNRECORDED, Lineage
from common.settings import Settings
from common.specs import BadPayloadError
from common.store import tensor_file
from common.store.atomic import write_atomically

MODEL_FILE = "model.safetensors"
OWN = "own-"  # begins the name of features whose encoder only the model's method can build
# Paths mean nothing on the machine that a model is copied to.
LOCAL_KEYS = (
    "data-dir",
    "cache-dir",
    "output-dir",
    "resume",
    "workers",
    "accelerator",
    "encoder-weights",
    "init-model",
)


def model_file(path: Path) -> Path:
    """Return the model file that `path` is, or that it holds if it is a run folder."""
    return path / MODEL_FILE if path.is_dir() else path


class Timing(BaseModel):
    """What a model knows of time, by class.

    `minutes_off` is how far each scored wearer's total was off, as a share of the true totals.
    `minutes_range` has the ratios to the true total between which most lay, `taken_for` the usual mistake.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    bout_seconds: dict[str, float] = {}
    minutes_off: dict[str, float] = {}
    minutes_range: dict[str, tuple[float, float]] = {}
    taken_for: dict[str, str] = {}
    wearers_were_new: bool | None = None


@dataclass(frozen=True)
class StoredModel:
    """A trained model: `features` turn a sample into numbers, and `head` those into an output, by `arrays`.

    `names` gives each output, a class or a cluster, its name if it has one.
    """

    settings: Settings
    federation: Agreement
    features: str
    head: str
    arrays: Arrays
    names: tuple[str | None, ...]
    is_classifier: bool
    lineage: Lineage = UNRECORDED
    timing: Timing = field(default_factory=Timing)

    @property
    def labels(self) -> tuple[str, ...]:
        """Each output's name, or its number as a cluster."""
        return tuple(name or f"cluster-{number}" for number, name in enumerate(self.names))

    @property
    def triads(self) -> Array:
        """The triads as training found them, which later rules for names must not change."""
        return self.arrays.get("triads", np.empty((0, 4), np.int64))

    @property
    def digest(self) -> str:
        """Identifies the arrays, whatever their outputs are called."""
        return digest(*(self.arrays[name] for name in sorted(self.arrays)))

    def pack(self) -> bytes:
        """Serialise as the content of a model file."""
        scaling, layout = self.federation.parts()
        settings = {k: v for k, v in self.settings.flat().items() if k not in LOCAL_KEYS}
        if Path(self.settings.label_file or "").is_absolute():
            del settings["label-file"]
        document = {
            "settings": settings,
            "layout": layout,
            "features": self.features,
            "head": self.head,
            "names": list(self.names),
            "is-classifier": self.is_classifier,
            "lineage": self.lineage.model_dump(mode="json"),
            "timing": self.timing.model_dump(mode="json"),
        }
        return tensor_file.pack("model", self.arrays | scaling, document)

    @classmethod
    def unpack(cls, content: bytes, source: object) -> "StoredModel":
        """Undo `pack`."""
        return cls._from_parts(*tensor_file.unpack("model", content, source))

    @classmethod
    def load(cls, path: Path) -> "StoredModel":
        """Read a model file."""
        return cls._from_parts(*tensor_file.load(path, "model"))

    @classmethod
    def _from_parts(cls, arrays: Arrays, document: tensor_file.Document) -> "StoredModel":
        federation = Agreement.from_parts(arrays, document["layout"])
        own = {name: array for name, array in arrays.items() if name not in federation.parts()[0]}
        return cls(
            Settings.parse(document["settings"]),
            federation,
            document["features"],
            document["head"],
            own,
            tuple(document["names"]),
            document["is-classifier"],
            Lineage.model_validate(document["lineage"]),
            Timing.model_validate(document["timing"]),
        )


def install_model(content: object, path: Path) -> None:
    """Check a model file that arrived over the network and store it, keeping the one that it replaces."""
    if not isinstance(content, bytes) or len(content) > MAX_MODEL_BYTES:
        raise BadPayloadError(f"the model is over the limit of {MAX_MODEL_BYTES // 2**20} MiB")
    StoredModel.unpack(content, "The server's model")
    if path.exists() and (previous := path.read_bytes()) != content:
        write_atomically(path.with_suffix(".previous.safetensors"), previous)
    write_atomically(path, content)
