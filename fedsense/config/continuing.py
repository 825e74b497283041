"""`init-model`: what a new run takes from a saved model."""

from common.errors import FedsenseError
from common.method import cannot_continue
from common.options import Overrides, given
from common.settings import Settings
from fedsense.recordings.signal import READING_KEYS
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
