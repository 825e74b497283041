"""The table of methods. Adding one means adding a row here; each is imported only when chosen."""

from pkgutil import resolve_name
from typing import NamedTuple

from common.errors import not_a_choice, require_extra
from common.method import Method


class Row(NamedTuple):
    """Where a method's class is, and whether it needs PyTorch."""

    target: str
    needs_torch: bool = True


METHODS = {
    "fedrepa": Row("fedrepa_app.method:FedRepaMethod"),
    "feduhd": Row("feduhd_app.method:FedUhdMethod", needs_torch=False),
    "fedavg": Row("fedsense.baselines.fedavg:FedAvgMethod"),
    "fedprox": Row("fedsense.baselines.fedprox:FedProxMethod"),
    "fedadam": Row("fedsense.baselines.fedadam:FedAdamMethod"),
    "scaffold": Row("fedsense.baselines.scaffold:ScaffoldMethod"),
    "feddyn": Row("fedsense.baselines.feddyn:FedDynMethod"),
    "moon": Row("fedsense.baselines.moon:MoonMethod"),
    "fedproto": Row("fedsense.baselines.fedproto:FedProtoMethod"),
    "fedsam": Row("fedsense.baselines.fedsam:FedSamMethod"),
    "fedlc": Row("fedsense.baselines.fedlc:FedLcMethod"),
    "fedgps-core": Row("fedsense.baselines.fedgps_core:FedGpsMethod"),
    "fedtgp": Row("fedsense.baselines.fedtgp:FedTgpMethod"),
    "fedmedian": Row("fedsense.baselines.robust:FedMedianMethod"),
    "krum": Row("fedsense.baselines.robust:KrumMethod"),
    "central": Row("fedsense.baselines.central:CentralMethod"),
    "local-only": Row("fedsense.baselines.local_only:LocalOnlyMethod"),
    "kmeans": Row("fedsense.baselines.kmeans:KMeansMethod", needs_torch=False),
    "simclr": Row("fedsense.baselines.simclr:SimClrMethod"),
}


def method_row(strategy: str) -> Row:
    """Return the row that the `strategy` setting names."""
    if strategy not in METHODS:
        raise not_a_choice("strategy", strategy, METHODS)
    return METHODS[strategy]


def method_class(strategy: str) -> type[Method]:
    """Import the method that the `strategy` setting names."""
    row = method_row(strategy)
    if row.needs_torch:
        require_extra("torch", f"strategy={strategy}", "torch")
    found: type[Method] = resolve_name(row.target)
    return found
