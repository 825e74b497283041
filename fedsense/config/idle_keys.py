"""Which of the keys that a user has set can have no effect on a run, and why."""

from collections.abc import Iterator

from common.agreement import Layout
from common.method import Method
from common.names import listing
from common.options import AUTO, Overrides, given
from common.settings import RecordingOptions, Settings
from fedsense.config.keys import own_options
from fedsense.config.resolve import default_of, parse_settings, usual_values
from fedsense.registry import method_class

# The cause, and the keys that it leaves without effect.
Idle = Iterator[tuple[str, tuple[str, ...]]]
SPLIT_KEYS = ("partition", "alpha")
ENCODER_KEYS = ("image-encoder", "image-size", "encoder-weights")
CUT_HERE = ("watch", "pamap2", "recordings")  # the others come as windows, vectors or images


def idle_keys_warning(settings: Settings, layout: Layout, *, is_simulated: bool) -> str | None:
    """Word which keys differ from their defaults and change nothing, if any. Call it before `settle`."""
    method, values, usual = method_class(settings.strategy), settings.flat(), usual_values(settings)
    own = {*Settings.own_keys(), *(key for owner in own_options(settings) for key in owner.own_keys())}
    causes = [
        (f"strategy={settings.strategy}", tuple(key for key in values if key not in own)),
        *_by_data(settings, layout, method, is_simulated=is_simulated),
        *method.idle_keys(settings, layout),
    ]

    def is_chosen(key: str) -> bool:
        default = default_of(key, settings) if key in own else AUTO
        return key in given(values) and values[key] != usual.get(key, default)

    sentences, named = [], set[str]()
    for cause, keys in causes:
        if idle := [key for key in keys if key not in named and is_chosen(key)]:
            named.update(idle)
            sentences.append(f"{cause} ignores {listing(idle, 20)}.")
    return " ".join(sentences) or None


def _by_data(settings: Settings, layout: Layout, method: type[Method], *, is_simulated: bool) -> Idle:
    dataset, takes_features = f"dataset={settings.dataset}", method.takes_features(settings)
    if not is_simulated:
        yield "A real fleet", (*SPLIT_KEYS, "data-dir", "workers")
    if settings.dataset == "recordings":
        yield dataset, SPLIT_KEYS
        if (settings.holdout_devices or settings.holdout_fold) and settings.evaluate_on == "test":
            yield "Holding out whole devices", ("holdout-fraction",)
    else:
        read = ("max-gap", "holdout-fraction") if settings.dataset == "pamap2" else ()
        yield dataset, tuple(key for key in RecordingOptions.own_keys() if key not in read)
    if "partition" in method.fixed or settings.num_clients == 1:
        yield "A single client", ("alpha", "fraction-train")
    if not settings.partition.endswith("dirichlet"):
        yield f"partition={settings.partition}", ("alpha",)
    # Of windows that are already cut, these two still say how far they overlap.
    needs_overlap = settings.flat().get("directions") and layout.extractor
    if settings.dataset not in CUT_HERE and not (needs_overlap and layout.kind != "images"):
        yield dataset, ("window", "stride")
    elif settings.dataset not in CUT_HERE and not settings.stride:
        yield f"{dataset} with no stride", ("window",)
    if settings.dataset != "uci-har" or not takes_features:
        yield dataset if takes_features else f"strategy={settings.strategy}", ("features",)
    if layout.kind != "images" or not takes_features:
        yield "A run that clusters no images", ENCODER_KEYS
    if layout.kind != "windows":
        yield f"Data of {layout.kind}", ("triads",)
    if settings.dp_unit == "window" and settings.dataset == "recordings":
        yield "dp-unit=window", ("stride",)
    if settings.dp_epsilon:
        yield "A run with dp-epsilon", ("evaluate-every",)
    elif settings.collect_for:
        yield "A run with collect-for", ("evaluate-every", "join-timeout")
    elif settings.num_rounds <= method.scored_rounds:
        yield "A run whose every round is scored", ("evaluate-every",)
    if not settings.dp_epsilon:
        yield "A run without dp-epsilon", ("dp-delta",)


def overruled_warning(overrides: Overrides) -> str | None:
    """Word which of a user's keys the method replaces with its own values, if any."""
    asked = parse_settings(overrides)
    if "strategy" not in given(overrides):  # the default overrules nothing, and need not be imported
        return None
    fixed = method_class(asked.strategy).fixed
    values = asked.flat()
    keys = [key for key in given(overrides) if key in fixed and values[key] != fixed[key]]
    return f"strategy={asked.strategy} ignores {listing(keys, 20)}." if keys else None
