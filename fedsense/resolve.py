"""From what the user typed to a run's settings: `auto` filled in, and a resume held to its run."""

import time
import uuid
from pathlib import Path

from common.data.recordings.layout.label_files import with_label_path
from common.data.sources import source_of
from common.errors import FedsenseError
from common.settings import Overrides, Settings, given, parse_settings
from common.store.run_folder import RunFolder
from fedsense.methods import method_class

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


def resolve_settings(overrides: Overrides) -> Settings:
    """Return the settings of a run on this machine, with its folder chosen."""
    asked = parse_settings(overrides)
    overrides = with_label_path(given(overrides), asked.data_dir)
    settings = _resumed(asked, overrides) if asked.resume else with_defaults(overrides)
    return settings.replace(output_dir=settings.output_dir or fresh_output_dir(settings.strategy))


def with_defaults(overrides: Overrides) -> Settings:
    """Fill each `auto` key from the preset, else from the data set, else from the defaults."""
    asked = parse_settings(overrides)
    method = method_class(asked.strategy)
    return parse_settings(
        {**source_of(asked).defaults, **method.presets[asked.preset], **given(overrides), **method.fixed}
    )


def fresh_output_dir(strategy: str) -> Path:
    """Return a new folder's name under `runs`."""
    return Path("runs", f"{strategy}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}").absolute()


def _resumed(asked: Settings, overrides: Overrides) -> Settings:
    if asked.output_dir is None:
        raise FedsenseError("resume=true needs output-dir, the folder of the run to continue.")
    folder = RunFolder(asked.output_dir)
    stored = folder.stored_settings().flat()
    fixed = method_class(str(stored["strategy"])).fixed
    settings = parse_settings({**stored, **given(overrides), **fixed})
    changed = [
        f"{key}={value} (it was {stored[key]})"
        for key, value in settings.flat().items()
        if key not in OPERATIONAL_KEYS and value != stored[key]
    ]
    if changed and folder.checkpoint.exists():
        raise FedsenseError(
            f"Cannot resume with {', '.join(changed)}. Leave it out, "
            "or start a new run in another output-dir."
        )
    return settings if folder.checkpoint.exists() else with_defaults(settings.flat())
