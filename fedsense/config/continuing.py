"""`init-model`: what a new run takes from a saved model."""

from dataclasses import replace

from common.errors import FedsenseError
from common.federation import Federation, Layout
from common.method import cannot_continue
from common.names import distinct_labels, label_key, listing
from common.options import Overrides, given
from common.settings import Settings
from common.store.model_file import StoredModel
from fedsense.data.layouts import difference
from fedsense.recordings.device import READING_KEYS
from fedsense.registry import method_class
from fedsense.store.run_folder import open_model

# Another value of these would make other samples.
SAMPLE_KEYS = ("window", "sample-rate", "orientation", "triads", "scaling")
NOISE_KEYS = ("dp-epsilon", "dp-delta", "dp-unit")


def inherited_settings(asked: Settings, overrides: Overrides) -> dict[str, object]:
    """Return the model's values for the keys that were not given. One that it fixes may not be changed."""
    assert asked.init_model is not None
    previous, chosen = open_model(asked.init_model), given(overrides)
    stored = previous.settings.flat()
    usual = {key: stored[key] for key in ("strategy", "preset", "stride", "secure-sum", "min-count")}
    if asked.dp_epsilon or "dp-epsilon" not in chosen:  # protection ends only when it is turned off by name
        usual |= {key: stored[key] for key in NOISE_KEYS}
        if previous.settings.dp_epsilon or asked.dp_epsilon:
            usual["classes"] = ",".join(previous.federation.layout.classes)
    if (
        chosen.get("dataset", stored["dataset"]) == stored["dataset"]
    ):  # more of the same, so read in the same way
        keys = ("dataset", "file-pattern", *READING_KEYS)
        usual |= {key: stored[key] for key in keys if key != "label-file"}
    method = method_class(str(chosen.get("strategy", stored["strategy"])))
    if method.supervised != previous.is_classifier:
        raise cannot_continue(str(chosen["strategy"]), previous)
    fixed = {key: stored[key] for key in SAMPLE_KEYS} | dict(method.inherited(previous))
    if not method.supervised:
        usual["num-clusters"] = len(previous.names)
    for key, value in asked.flat().items():
        if key in chosen and key in given(fixed) and value != fixed[key]:
            raise FedsenseError(
                f"init-model was trained with {key}={fixed[key]}, so it cannot go on with {key}={value}. "
                "Leave that out, or train afresh without init-model."
            )
    return given(usual | fixed)


def continued_federation(previous: StoredModel, layout: Layout, *, keeps_classes: bool) -> Federation:
    """Return the earlier scaling with today's classes, or refuse other samples than the model takes."""
    earlier = previous.federation.layout
    if cause := difference(layout, earlier, "the model's"):
        raise FedsenseError(f"The data does not fit init-model: {cause}. Train afresh without it.")
    classes = layout.classes
    if keeps_classes and lost_classes(previous, layout):
        classes = distinct_labels([*classes, *earlier.classes])
    return replace(previous.federation, layout=layout.model_copy(update={"classes": classes}))


def lost_classes(previous: StoredModel, layout: Layout) -> list[str]:
    """Return the model's classes that the layout lacks."""
    present = set(map(label_key, layout.classes))
    return [name for name in previous.federation.layout.classes if label_key(name) not in present]


def loss_warning(lost: list[str]) -> str:
    """Word the loss of classes."""
    return (
        f"Warning: no device has {listing(lost)} any longer, so the new model loses "
        f"{'them' if lost[1:] else 'it'}. With strategy=pooled, a model keeps such classes."
    )
