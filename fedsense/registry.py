"""The table of methods. It holds only names, so a method is imported only when it is chosen."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pkgutil import resolve_name
from typing import NamedTuple

from common.agreement import Agreement
from common.errors import not_a_choice, require_extra
from common.method import Method
from common.options import Options
from common.settings import Settings
from common.steps import Step
from fedsense.plugins import METHODS_GROUP, load_plugin, plugin_names

SHARED_KEYS, RIVALS = "common.nn.options", "fedsense.research.rivals"


class Row(NamedTuple):
    """Where a method's class is, where its keys are, which need no PyTorch, and any form of it for noise."""

    target: str
    keys: str = f"{SHARED_KEYS}:SupervisedOptions"
    needs_torch: bool = True
    under_noise: str | None = None

    @property
    def options(self) -> type[Options]:
        found: type[Options] = resolve_name(self.keys)
        return found


def _rival(target: str, keys: str | None = None, *, needs_torch: bool = True) -> Row:
    row = Row(f"{RIVALS}.{target}", needs_torch=needs_torch)
    return row._replace(keys=f"{RIVALS}.options:{keys}") if keys else row


METHODS = {
    "fedrepa": Row("fedrepa_app.method:FedRepaMethod", "fedrepa_app.options:FedRepaOptions"),
    "feduhd": Row(
        "feduhd_app.method:FedUhdMethod",
        "feduhd_app.options:FedUhdOptions",
        needs_torch=False,
        under_noise="feduhd_app.noisy:NoisyFedUhd",
    ),
    "pooled": Row(
        "fedsense.methods.pooled:PooledMethod",
        "common.models.options:PooledOptions",
        needs_torch=False,
        under_noise="fedsense.methods.noisy_pooled:NoisyPooled",
    ),
    "fedavg": Row("fedsense.methods.networks.supervised:SupervisedMethod"),
    "fedprox": _rival("fedprox:FedProxMethod", "FedProxOptions"),
    "fedadam": _rival("fedadam:FedAdamMethod", "FedAdamOptions"),
    "scaffold": _rival("scaffold:ScaffoldMethod", "ScaffoldOptions"),
    "feddyn": _rival("feddyn:FedDynMethod", "FedDynOptions"),
    "moon": _rival("moon:MoonMethod", "MoonOptions"),
    "fedproto": _rival("fedproto:FedProtoMethod", "FedProtoOptions"),
    "fedsam": _rival("fedsam:FedSamMethod", "FedSamOptions"),
    "fedlc": _rival("fedlc:FedLcMethod", "FedLcOptions"),
    "fedgps-core": _rival("fedgps_core:FedGpsMethod", "FedGpsOptions"),
    "fedtgp": _rival("fedtgp:FedTgpMethod", "FedProtoOptions"),
    "feddpa": _rival("feddpa:FedDpaMethod", "FedDpaOptions"),
    "fedali": _rival("fedali:FedAliMethod", "FedAliOptions"),
    "fedmedian": _rival("robust:FedMedianMethod"),
    "krum": _rival("robust:KrumMethod", "KrumOptions"),
    "central": _rival("central:CentralMethod"),
    "local-only": _rival("local_only:LocalOnlyMethod"),
    "kmeans": _rival("kmeans:KMeansMethod", "KMeansOptions", needs_torch=False),
    "simclr": _rival("simclr:SimClrMethod", "SimClrOptions"),
    "simsiam": Row(f"{RIVALS}.simsiam:SimSiamMethod", f"{SHARED_KEYS}:SelfSupervisedOptions"),
    "byol": Row(f"{RIVALS}.byol:ByolMethod", f"{SHARED_KEYS}:TargetOptions"),
    "specloss": Row(f"{RIVALS}.specloss:SpecLossMethod", f"{SHARED_KEYS}:SelfSupervisedOptions"),
    "orchestra": _rival("orchestra:OrchestraMethod", "OrchestraOptions"),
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


def options_of(strategy: str) -> type[Options]:
    """Return the keys of the method that the `strategy` setting names: one of ours, or else a plug-in's."""
    return METHODS[strategy].options if strategy in METHODS else _plugin(strategy).Options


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


def bind_method(settings: Settings, federation: Agreement) -> Method:
    """Return a run's method, in its form for noise if it has one."""
    noisy = METHODS[settings.strategy].under_noise if settings.strategy in METHODS else None
    chosen: type[Method] = (
        resolve_name(noisy) if noisy and settings.dp_epsilon else method_class(settings.strategy)
    )
    return chosen(settings, federation)


def over_link(step: Step, settings: Settings, server_round: int) -> Step:
    """Return a round's step behind the simulated noisy link, if the settings ask for one."""
    if settings.link_noise or settings.packet_loss or settings.bit_flips:
        step = resolve_name("fedsense.research.noisy_link:NoisyLink")(step, settings, server_round)
    return step
