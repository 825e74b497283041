"""What the roll call establishes: the form of the samples, and who holds how many."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from common import limits
from common.arrays import Array, Arrays
from common.models.xp import like, wide
from common.settings import Units

MAX_NOTES = 5
MAX_NOTE_LENGTH = 500
# In place of digests: that of a device that hides its data, and that of a split which is not to be compared.
SEALED_DATA, ANY_SPLIT = "private", "any"
Name = Annotated[str, Field(min_length=1, max_length=limits.MAX_NAME_LENGTH)]
SampleCount = Annotated[int, Field(ge=0, le=limits.MAX_SAMPLES)]
# What the held-out samples are: of people who are not in training, of the same ones later, or not known.
HeldOut = Literal["people", "later", "samples"]
# How much a device still has of the windows that `init-model` summed; unknown if it has no receipt for them.
Overlap = Literal["all", "some", "none", "unknown"]
Extent = Annotated[int, Field(ge=1, le=limits.MAX_FEATURES)]


class Layout(BaseModel):
    """The form of a sample and the names of the classes.

    `shape` is (features,) for vectors, (channels, steps) for windows and (height, width, colours)
    for images. `extractor` names what turns a sample into the `feature_count` numbers that a
    clustering method sees; it is None when the method takes samples as they are.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    shape: tuple[Extent, ...] = Field(min_length=1, max_length=3)
    channels: tuple[Name, ...] = Field(default=(), max_length=limits.MAX_CHANNELS)
    classes: tuple[Name, ...] = Field(default=(), max_length=limits.MAX_CLASSES)
    sample_rate: float | None = Field(default=None, gt=0)
    extractor: Name | None = None
    feature_count: Extent | None = None
    shares_unit: bool = False  # features on one scale are only centred

    @property
    def kind(self) -> Literal["vectors", "windows", "images"]:
        """What a sample is."""
        return "vectors" if len(self.shape) == 1 else "windows" if len(self.shape) == 2 else "images"

    def as_seen(self) -> "Layout":
        """Return the layout of what the method sees: the features, if there is an extractor."""
        return Layout(shape=(self.feature_count,)) if self.feature_count else self

    @property
    def scaled_count(self) -> int:
        """How many features, channels or colours have a mean and a scale of their own."""
        return self.feature_count or self.shape[-1 if self.kind == "images" else 0]


class DeviceProfile(BaseModel):
    """A device's answer to the roll call. Counts are per class of its own `layout`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    device: Name
    layout: Layout
    train_count: SampleCount
    test_count: SampleCount
    class_counts: tuple[SampleCount, ...]
    data_digest: Name
    split_digest: Name
    notes: tuple[Annotated[str, Field(max_length=MAX_NOTE_LENGTH)], ...] = Field(
        default=(), max_length=MAX_NOTES
    )
    units: Annotated[Units, Field(max_length=4)] = ()
    held_out: HeldOut | None = None
    # Whose samples it trains on and holds out, as far as that is known.
    train_wearers: tuple[Name, ...] = Field(default=(), max_length=limits.MAX_DEVICES)
    test_wearers: tuple[Name, ...] = Field(default=(), max_length=limits.MAX_DEVICES)
    simulated_nodes: int | None = Field(default=None, ge=1, le=limits.MAX_DEVICES)
    overlap: Overlap = "none"
    # A site's participants have no names here. It says which have labels, and how many have withdrawn.
    is_site: bool = False
    participant_count: int = Field(default=1, ge=1, le=limits.MAX_PARTICIPANTS)
    have_labels: tuple[bool, ...] = Field(default=(), max_length=limits.MAX_PARTICIPANTS)
    withdrawals: int = Field(default=0, ge=0)
    tables: dict[Name, SampleCount] = {}  # the earlier ones that it was in, and how many they analysed
    card: str = Field(default="", max_length=2**20)  # for the aggregator alone

    @property
    def is_sealed(self) -> bool:
        """Whether it keeps its counts to itself, so that its zeros mean nothing."""
        return self.data_digest == SEALED_DATA

    def has_data_of(self, earlier: "DeviceProfile") -> bool:
        """Return whether it holds the samples that it held at an earlier roll call."""
        if earlier.split_digest == ANY_SPLIT:
            is_read_alike = self.layout.channels == earlier.layout.channels
            return is_read_alike and earlier.data_digest in (self.data_digest, ANY_SPLIT)
        return self.split_digest == earlier.split_digest

    @model_validator(mode="after")
    def _counts_agree(self) -> Self:
        if len(self.class_counts) != len(self.layout.classes):
            raise ValueError("there must be one count for each class")
        if sum(self.class_counts) > self.train_count:
            raise ValueError("the class counts exceed the number of samples")
        return self


@dataclass(frozen=True)
class Agreement:
    """The layout and the scaling that all devices share."""

    layout: Layout
    mean: Array
    scale: Array

    @classmethod
    def unscaled(cls, layout: Layout) -> "Agreement":
        """Return the federation before its scaling is known."""
        return cls(
            layout, np.zeros(layout.scaled_count, np.float32), np.ones(layout.scaled_count, np.float32)
        )

    def scaled(self, features: Array) -> Array:
        """Centre and scale (n, features) rows, in float64."""
        rows = wide(features)
        scaled: Array = (rows - like(rows, self.mean)) / like(rows, self.scale)
        return scaled

    def parts(self) -> tuple[Arrays, dict[str, Any]]:
        """Split into arrays and JSON, for a file or a message."""
        scaling = {"scaling/mean": self.mean, "scaling/scale": self.scale}
        return scaling, self.layout.model_dump(mode="json")

    @classmethod
    def from_parts(cls, arrays: Arrays, document: dict[str, Any]) -> "Agreement":
        """Undo `parts`."""
        layout = Layout.model_validate(document)
        mean, scale = arrays["scaling/mean"], arrays["scaling/scale"]
        if not mean.shape == scale.shape == (layout.scaled_count,):
            raise ValueError("the scaling does not fit the layout")
        if not (np.isfinite(mean).all() and (scale > 0).all()):
            raise ValueError("the scaling is not finite and positive")
        return cls(layout, mean, scale)
