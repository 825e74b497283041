"""The table of methods, and whose each key is. A method is imported only when it is chosen."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pkgutil import resolve_name
from typing import NamedTuple

from common.data.sources import source_named
from common.errors import FedsenseError, not_a_choice, require_extra
from common.method import Method
from common.models.options import PooledOptions
from common.nn.options import SelfSupervisedOptions, SupervisedOptions, TargetOptions
from common.options import Options
from common.plugins import DATASETS_GROUP, METHODS_GROUP, load_plugin, plugin_names
from common.settings import Settings
from fedrepa_app.options import FedRepaOptions
from fedsense.baselines import options
from feduhd_app.options import FedUhdOptions


class Row(NamedTuple):
    """Where a method's class is, and what can be known without importing it."""

    target: str
    options: type[Options] = SupervisedOptions
    needs_torch: bool = True


METHODS = {
    "fedrepa": Row("fedrepa_app.method:FedRepaMethod", FedRepaOptions),
    "feduhd": Row("feduhd_app.method:FedUhdMethod", FedUhdOptions, needs_torch=False),
    "pooled": Row("strategies.pooled:PooledMethod", PooledOptions, needs_torch=False),
    "fedavg": Row("strategies.networks.supervised:SupervisedMethod"),
    "fedprox": Row("fedsense.baselines.fedprox:FedProxMethod", options.FedProxOptions),
    "fedadam": Row("fedsense.baselines.fedadam:FedAdamMethod", options.FedAdamOptions),
    "scaffold": Row("fedsense.baselines.scaffold:ScaffoldMethod"),
    "feddyn": Row("fedsense.baselines.feddyn:FedDynMethod", options.FedDynOptions),
    "moon": Row("fedsense.baselines.moon:MoonMethod", options.MoonOptions),
    "fedproto": Row("fedsense.baselines.fedproto:FedProtoMethod", options.FedProtoOptions),
    "fedsam": Row("fedsense.baselines.fedsam:FedSamMethod", options.FedSamOptions),
    "fedlc": Row("fedsense.baselines.fedlc:FedLcMethod", options.FedLcOptions),
    "fedgps-core": Row("fedsense.baselines.fedgps_core:FedGpsMethod", options.FedGpsOptions),
    "fedtgp": Row("fedsense.baselines.fedtgp:FedTgpMethod", options.FedProtoOptions),
    "feddpa": Row("fedsense.baselines.feddpa:FedDpaMethod", options.FedDpaOptions),
    "fedali": Row("fedsense.baselines.fedali:FedAliMethod", options.FedAliOptions),
    "fedmedian": Row("fedsense.baselines.robust:FedMedianMethod"),
    "krum": Row("fedsense.baselines.robust:KrumMethod", options.KrumOptions),
    "central": Row("fedsense.baselines.central:CentralMethod"),
    "local-only": Row("fedsense.baselines.local_only:LocalOnlyMethod"),
    "kmeans": Row("fedsense.baselines.kmeans:KMeansMethod", options.KMeansOptions, needs_torch=False),
    "simclr": Row("fedsense.baselines.simclr:SimClrMethod", options.SimClrOptions),
    "simsiam": Row("fedsense.baselines.simsiam:SimSiamMethod", SelfSupervisedOptions),
    "byol": Row("fedsense.baselines.byol:ByolMethod", TargetOptions),
    "specloss": Row("fedsense.baselines.specloss:SpecLossMethod", SelfSupervisedOptions),
    "orchestra": Row("fedsense.baselines.orchestra:OrchestraMethod", options.OrchestraOptions),
}


_ON_TRIAL: dict[str, type[Method]] = {}


@contextmanager
def on_trial(method: type[Method]) -> Iterator[str]:
    """Yield a value of `strategy` that names a class in this process, installed or not."""
    name = method.__name__
    _ON_TRIAL[name] = method
    try:
        yield name
    finally:
        del _ON_TRIAL[name]
        _plugin.cache_clear()


def method_row(strategy: str) -> Row:
    """Return the row that the `strategy` setting names: one of ours, or else a plug-in's."""
    return METHODS.get(strategy) or Row("", _plugin(strategy).Options, needs_torch=False)


@cache
def _plugin(strategy: str) -> type[Method]:
    plugin = _ON_TRIAL.get(strategy) or load_plugin(METHODS_GROUP, strategy, Method)  # type: ignore[type-abstract]
    if plugin is None:
        raise not_a_choice("strategy", strategy, [*METHODS, *plugin_names(METHODS_GROUP)])
    return plugin


def method_class(strategy: str) -> type[Method]:
    """Import the method that the `strategy` setting names."""
    if strategy not in METHODS:
        return _plugin(strategy)
    row = METHODS[strategy]
    if row.needs_torch:
        require_extra("torch", f"strategy={strategy}", "torch")
    found: type[Method] = resolve_name(row.target)
    return found


def own_options(settings: Settings) -> list[type[Options]]:
    """Return the classes of the keys that the chosen method and data set add."""
    chosen = {
        f"strategy={settings.strategy}": method_row(settings.strategy).options,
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
            yield method_row(name).options
    for name in plugin_names(DATASETS_GROUP):
        with suppress(FedsenseError):
            yield source_named(name).options


def built_in_keys() -> list[str]:
    """Return every key that needs no plug-in."""
    owners: list[type[Options]] = [Settings, *(row.options for row in METHODS.values())]
    return list(dict.fromkeys(key for owner in owners for key in owner.own_keys()))
