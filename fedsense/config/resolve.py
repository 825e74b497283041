"""From what the user typed to a run's settings. No other file checks a key, or fills in `auto`."""

import time
import uuid
from itertools import chain
from pathlib import Path

from common.agreement import Layout
from common.errors import FedsenseError, did_you_mean
from common.options import AUTO, Options, Overrides, Scalar, given
from common.settings import TABLE_KEY, Settings
from fedsense.aggregation.private.rules import check_classes, check_settings
from fedsense.config.continuing import inherited_settings
from fedsense.config.keys import all_options, own_options
from fedsense.data.npz import holds_only_arrays
from fedsense.data.sources import SIMULATED_ONLY, source_named
from fedsense.recordings import loggers
from fedsense.recordings.layout.label_files import with_label_path
from fedsense.registry import method_class
from fedsense.store.run_folder import RunFolder

# These may differ when a run is resumed: none changes what a finished round did.
OPERATIONAL_KEYS = (
    "num-rounds",
    "min-clients",
    "round-timeout",
    "join-timeout",
    "collect-for",
    "evaluate-every",
    "resume",
    "output-dir",
    "data-dir",
    "cache-dir",
    "threads",
    "workers",
    "accelerator",
)


def parse_settings(overrides: Overrides) -> Settings:
    """Check every key and value. Another method's key is checked by its owner, and kept."""
    asked = Settings.parse(overrides)
    own, values = own_options(asked), given(overrides)
    for key in (str(key).replace("_", "-") for key in overrides):
        if key not in (*Settings.own_keys(), TABLE_KEY):
            owner = _owner(key, own)
            values[key] = owner.parse({key: values.get(key)}).flat()[key] if key in values else AUTO
    return Settings.parse(values | {"logger": asked.logger and loggers.choice_of(asked.logger)})


def _owner(key: str, own: list[type[Options]]) -> type[Options]:
    known = list(Settings.own_keys())
    for owner in chain(own, all_options()):
        if key in owner.own_keys():
            return owner
        known += owner.own_keys()
    raise FedsenseError(f"'{key}' is not a setting.{did_you_mean(key, known)}")


def with_defaults(overrides: Overrides, *, on_fleet: bool = False) -> Settings:
    """Fill each `auto` key from `init-model`, else the data set, else the preset, else the defaults."""
    asked, chosen = parse_settings(overrides), given(overrides)
    inherited = inherited_settings(asked, overrides) if asked.init_model else {}
    dataset = chosen.get("dataset") or _dataset(asked, inherited.get("dataset"), on_fleet=on_fleet)
    chosen = inherited | ({"secure-sum": True} if on_fleet else {}) | chosen | {"dataset": dataset}
    asked = parse_settings(chosen)
    if asked.dataset == "watch" and asked.data_dir:
        raise FedsenseError(
            "dataset=watch comes with fedsense, and would not read data-dir. To train on that folder, set "
            "dataset=auto."
        )
    method = method_class(asked.strategy)
    settings = _completed(parse_settings({**usual_values(asked), **chosen, **method.fixed}))
    if settings.cross_validate and not _can_cross_validate(settings):
        raise FedsenseError(
            "cross-validate is for strategy=pooled on recordings, without holdout-devices, holdout-fold, "
            "evaluate-on or dp-epsilon."
        )
    if not {"cross-validate", "holdout-fraction"} & set(chosen) and settings.preset == "best":
        settings = settings.replace(cross_validate=_can_cross_validate(settings))
    check_settings(settings, method)
    check_classes(settings, method, is_real=on_fleet)
    return settings


def _can_cross_validate(settings: Settings) -> bool:
    is_held_out = settings.holdout_devices or settings.holdout_fold or settings.evaluate_on != "test"
    is_barred = is_held_out or settings.dp_epsilon
    return (
        method_class(settings.strategy).cross_validates and settings.dataset == "recordings" and not is_barred
    )


def _dataset(asked: Settings, inherited: object, *, on_fleet: bool) -> object:
    """Return the data set of a run that names none. One that has a folder or real devices trains on those."""
    if on_fleet:
        return inherited if inherited and inherited not in SIMULATED_ONLY else "recordings"
    if asked.data_dir and inherited in (None, "watch", "arrays", "recordings"):
        return "arrays" if holds_only_arrays(asked.data_dir) else "recordings"
    return inherited or asked.dataset


def usual_values(settings: Settings) -> dict[str, object]:
    """Return what the method, its preset and the data set give the keys that are left at `auto`."""
    method = method_class(settings.strategy)
    return {
        **method.defaults,
        **method.presets.get(settings.preset, {}),
        **source_named(settings.dataset).defaults,
        **(method.with_noise if settings.dp_epsilon else {}),
        **method.fixed,
    }


def _completed(settings: Settings) -> Settings:
    values = settings.flat()
    for owner in own_options(settings):
        values |= owner.parse(values).flat()
    return Settings.parse(values)


def resolve_settings(overrides: Overrides, *, on_fleet: bool = False) -> Settings:
    """Return the settings of a run on this machine, with its folder chosen."""
    asked = parse_settings(overrides)
    overrides = with_label_path(given(overrides), asked.data_dir)
    settings = (
        _resumed(asked, overrides, on_fleet) if asked.resume else with_defaults(overrides, on_fleet=on_fleet)
    )
    return settings.replace(output_dir=settings.output_dir or fresh_output_dir(settings.strategy))


def settle(settings: Settings, layout: Layout, simulated_nodes: int) -> Settings:
    """Fill in what only the roll call can tell."""
    settings = settings.replace(
        sample_rate=settings.sample_rate or layout.sample_rate,
        num_clients=simulated_nodes or settings.num_clients,
    )
    return Settings.parse(
        settings.flat()
        | given(method_class(settings.strategy).auto(settings, layout))
        | given(settings.flat())
    )


def default_of(key: str, settings: Settings) -> Scalar:
    """Return a key's declared default."""
    owner = _owner(key, [Settings, *own_options(settings)])
    return owner.model_construct().flat().get(key, AUTO)


def fresh_output_dir(strategy: str) -> Path:
    """Return a new folder's name under `runs`."""
    return Path("runs", f"{strategy}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}").absolute()


def _resumed(asked: Settings, overrides: Overrides, on_fleet: bool) -> Settings:
    if asked.output_dir is None:
        raise FedsenseError("resume=true needs output-dir, the folder of the run to continue.")
    folder = RunFolder(asked.output_dir)
    stored = _completed(folder.stored_settings())
    settings = parse_settings({**stored.flat(), **given(overrides), **method_class(stored.strategy).fixed})
    before, after = stored.flat(), settings.flat()
    keys = chain(Settings.own_keys(), *(owner.own_keys() for owner in own_options(stored)))
    # The budget was divided by the number of rounds.
    free = set(OPERATIONAL_KEYS) - ({"num-rounds"} if stored.dp_epsilon else set())
    changed = [
        f"{key}={after[key]} (it was {before.get(key, AUTO)})"
        for key in keys
        if key not in free and after.get(key) != before.get(key)
    ]
    if changed and folder.checkpoint.exists():
        raise FedsenseError(
            f"Cannot resume with {', '.join(changed)}. Leave it out, or start a new run in another "
            "output-dir."
        )
    return settings if folder.checkpoint.exists() else with_defaults(settings.flat(), on_fleet=on_fleet)
