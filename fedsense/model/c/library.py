"""A model as a folder of C, which is an Arduino library too."""

from string import Template
from typing import NamedTuple, TypeVar

import numpy as np

from common.errors import FedsenseError
from common.limits import MAX_VALUE
from common.models.heads import COSINE_SHARPNESS
from common.options import Overrides, given
from common.store.model_file import StoredModel
from fedsense.model import stages
from fedsense.model.assembly import stages_of
from fedsense.model.c.answers import add_clusters, add_head, add_time
from fedsense.model.c.features import add_features
from fedsense.model.c.source import CSource, definitions, template
from fedsense.model.over_time import Pace, states_of
from fedsense.model.prediction import UNKNOWN_LABEL
from fedsense.model.reading import reading_settings
from fedsense.recordings.wear import NOT_WORN

COVERED = ("fixed-1", "fixed-1+sphere", "hypervectors")
ADJUSTABLE_KEYS = ("stride", "sample-rate")
# Allowances for what only a compiler can count. `make test-slow` holds them to a Cortex-M4F's.
CODE_BYTES, STACK_BYTES = 10_000, 1_000
AnyStage = TypeVar("AnyStage", bound=stages.Stage)


class Library(NamedTuple):
    """The text of each file, by its path in the folder, and the bytes that the model needs on a device."""

    files: dict[str, str]
    flash: int
    ram: int
    rate: float | None


def _require_covered(stored: StoredModel) -> None:
    strategy = stored.settings.strategy
    if "network" in stored.features:
        raise FedsenseError(
            f"This {strategy} model has a network, which is not written as C. Train with strategy=pooled, "
            "which is about as accurate on sensor windows, or export this one with --format onnx."
        )
    if stored.features not in COVERED or stored.federation.layout.kind == "images":
        raise FedsenseError(
            f"C is written for pooled and feduhd models of windows or vectors, not for this {strategy} model "
            f"of {stored.federation.layout.kind}. Try --format onnx."
        )


def c_library(stored: StoredModel, overrides: Overrides) -> Library:
    """Return a model as C. `overrides` may set the stride, and a rate that the model does not know."""
    _require_covered(stored)
    if other := [key for key in given(overrides) if key not in ADJUSTABLE_KEYS]:
        raise FedsenseError(f"{other[0]} is fixed by the model. You can set: {', '.join(ADJUSTABLE_KEYS)}.")
    layout, source = stored.federation.layout, CSource()
    settings = reading_settings(stored, overrides) if layout.kind == "windows" or overrides else None
    rate = settings.sample_rate if settings else None
    if layout.sample_rate not in (None, rate):
        raise FedsenseError(f"The model takes {layout.sample_rate:g} Hz, and its C does not resample.")

    channels, steps = (*layout.shape, 1)[:2]
    labels = [*states_of(stored), NOT_WORN]
    public = {
        "FEDSENSE_CHANNELS": channels,
        "FEDSENSE_WINDOW": steps,
        "FEDSENSE_STRIDE": settings.hop if settings else 1,
        **({"FEDSENSE_SAMPLE_RATE": rate} if rate else {}),
        "FEDSENSE_LABELS": len(labels),
        "FEDSENSE_UNKNOWN": labels.index(UNKNOWN_LABEL),
        "FEDSENSE_NOT_WORN": len(labels) - 1,
    }
    outputs = len(stored.labels)
    source.define(CHANNELS=channels, STEPS=steps, OUTPUTS=outputs, IS_CLASSIFIER=stored.is_classifier)
    source.define(COSINE_SHARPNESS=COSINE_SHARPNESS, MAX_VALUE=float(MAX_VALUE))
    source.texts("fedsense_channels", layout.channels or [f"channel-{number}" for number in range(channels)])
    source.texts("fedsense_labels", labels)
    source.tables(label_of=np.array([labels.index(label) for label in stored.labels]))
    source.buffers(window=(channels, steps), logits=(outputs,), probabilities=(outputs,))
    _add_stages(source, stored)
    if settings and rate:
        add_time(source, stored, Pace.of(stored, settings, rate))

    files = {
        "fedsense.h": Template(template("fedsense.h")).substitute(definitions=definitions(**public)),
        "fedsense.c": source.text(),
        "example.c": template("example.c"),
        "library.properties": template("library.properties"),
        "examples/Activity/Activity.ino": template("Activity.ino"),
    }
    return Library(files, source.flash + CODE_BYTES, source.ram + STACK_BYTES, rate)


def _add_stages(source: CSource, stored: StoredModel) -> None:
    found = stages_of(stored)

    def stage(kind: type[AnyStage]) -> AnyStage | None:
        return next((each for each in found if isinstance(each, kind)), None)

    doubt = stage(stages.DoubtOfClasses)
    add_features(source, stored, doubt.familiarity if doubt else None)
    if (encoding := stage(stages.HypervectorStage)) and (nearest := stage(stages.NearestCluster)):
        add_clusters(source, stored, encoding.anchor, nearest.norms)
        return
    add_head(
        source,
        stored,
        doubts_features=bool(stage(stages.DoubtOfFeatures)),
        on_sphere=bool(stage(stages.Sphere)),
    )
    if stage(stages.Flatten):
        source.define(UNKNOWN_FLATTENING=stages.UNKNOWN_FLATTENING)
        source.include("flatten")
        source.call("flatten_unknown()")
