"""From what the user typed to a run's settings. No other file checks a key, or fills in `auto`."""

import time
import uuid
from itertools import chain
from pathlib import Path

from common.data.recordings.layout.label_files import with_label_path
from common.data.sources import source_named
from common.errors import FedsenseError, did_you_mean
from common.federation import Layout
from common.names import listing
from common.options import AUTO, Options, Overrides, Scalar, given
from common.settings import Settings
from common.store.run_folder import RunFolder
from fedsense.continuing import inherited_settings
from fedsense.private.rules import check_settings
from fedsense.registry import all_options, method_class, own_options

# These may differ when a run is resumed: none changes what a finished round did.
OPERATIONAL_KEYS = (
    "num-rounds",
    "min-clients",
    "round-timeout",
    "join-timeout",
    "evaluate-every",
    "resume",
    "output-dir",
    "data-dir",
    "cache-dir",
    "threads",
    "workers",
    "accelerator",
)
# Only the config.yaml of a run, in any release, gives all of these.
CONFIG_FILE_KEYS = {"dataset", "partition", "alpha", "window", "features", "image-encoder", "max-gap"}


def parse_settings(overrides: Overrides) -> Settings:
    """Check every key and value. Another method's key is checked by its owner, and kept."""
    asked = Settings.parse(overrides)
    own, values = own_options(asked), given(overrides)
    for key in (str(key).replace("_", "-") for key in overrides):
        if key not in Settings.own_keys():
            owner = _owner(key, own)
            values[key] = owner.parse({key: values.get(key)}).flat()[key] if key in values else AUTO
    return Settings.parse(values)


def _owner(key: str, own: list[type[Options]]) -> type[Options]:
    known = list(Settings.own_keys())
    for owner in chain(own, all_options()):
        if key in owner.own_keys():
            return owner
        known += owner.own_keys()
    raise FedsenseError(f"'{key}' is not a setting.{did_you_mean(key, known)}")


def with_defaults(overrides: Overrides) -> Settings:
    """Fill each `auto` key from `init-model`, else the data set, else the preset, else the defaults."""
    if (asked := parse_settings(overrides)).init_model:
        overrides = inherited_settings(asked, overrides) | given(overrides)
        asked = parse_settings(overrides)
    method, source = method_class(asked.strategy), source_named(asked.dataset)
    usual = {
        **method.defaults,
        **method.presets.get(asked.preset, {}),
        **source.defaults,
        **(method.with_noise if asked.dp_epsilon else {}),
    }
    settings = _completed(parse_settings({**usual, **given(overrides), **method.fixed}))
    check_settings(settings, method)
    return settings


def _completed(settings: Settings) -> Settings:
    values = settings.flat()
    for owner in own_options(settings):
        values |= owner.parse(values).flat()
    return Settings.parse(values)


def resolve_settings(overrides: Overrides) -> Settings:
    """Return the settings of a run on this machine, with its folder chosen."""
    asked = parse_settings(overrides)
    overrides = with_label_path(given(overrides), asked.data_dir)
    settings = _resumed(asked, overrides) if asked.resume else with_defaults(overrides)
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


def ignored_keys_warning(overrides: Overrides) -> str | None:
    """Word which of the given keys mean nothing to the chosen method, if any."""
    asked, values = parse_settings(overrides), given(overrides)
    if (asked.resume or asked.init_model) and "strategy" not in values:
        return None
    own = own_options(asked)
    ignored = {k: v for k, v in (asked.model_extra or {}).items() if not any(k in o.own_keys() for o in own)}
    # A run's config.yaml also lists keys that nobody chose.
    if values.keys() >= CONFIG_FILE_KEYS:
        from_data = source_named(asked.dataset).defaults
        ignored = {k: v for k, v in ignored.items() if v not in (default_of(k, asked), from_data.get(k))}
    return f"strategy={asked.strategy} ignores {listing(ignored)}." if ignored else None


def default_of(key: str, settings: Settings) -> Scalar:
    """Return the default of a key of a method or a data set."""
    owner = _owner(key, own_options(settings))
    return owner.model_construct().flat().get(key, AUTO)


def fresh_output_dir(strategy: str) -> Path:
    """Return a new folder's name under `runs`."""
    return Path("runs", f"{strategy}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}").absolute()


def _resumed(asked: Settings, overrides: Overrides) -> Settings:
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
            f"Cannot resume with {', '.join(changed)}. Leave it out, "
            "or start a new run in another output-dir."
        )
    return settings if folder.checkpoint.exists() else with_defaults(settings.flat())
