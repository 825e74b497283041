"""Whose each key is: every run's, a method's or a data set's."""

from collections.abc import Iterator
from contextlib import suppress

from common.errors import FedsenseError
from common.options import Options
from common.settings import Settings
from fedsense.data.sources import source_named
from fedsense.plugins import DATASETS_GROUP, METHODS_GROUP, plugin_names
from fedsense.registry import METHODS, options_of


def own_options(settings: Settings) -> list[type[Options]]:
    """Return the classes of the keys that the chosen method and data set add."""
    chosen = {
        f"strategy={settings.strategy}": options_of(settings.strategy),
        f"dataset={settings.dataset}": source_named(settings.dataset).options,
    }
    for choice, owner in chosen.items():
        if taken := [key for key in owner.own_keys() if key in Settings.own_keys()]:
            raise FedsenseError(
                f"The plug-in {choice} declares '{taken[0]}', a key that every run has. Rename it."
            )
    return list(chosen.values())


def all_options() -> Iterator[type[Options]]:
    """Yield the options of every method and data set. Plug-ins come last, less the broken ones."""
    yield from (row.options for row in METHODS.values())
    for name in plugin_names(METHODS_GROUP):
        with suppress(FedsenseError):
            yield options_of(name)
    for name in plugin_names(DATASETS_GROUP):
        with suppress(FedsenseError):
            yield source_named(name).options


def built_in_keys() -> list[str]:
    """Return every key that needs no plug-in."""
    owners: list[type[Options]] = [Settings, *(row.options for row in METHODS.values())]
    return list(dict.fromkeys(key for owner in owners for key in owner.own_keys()))
