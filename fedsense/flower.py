"""FedREPA and FedUHD for a Flower app of your own: docs/research/flower.md.

The names in `__all__` are public.
"""

from typing import TYPE_CHECKING

from common.errors import require_extra
from feduhd_app.client import FedUhdClient
from strategies.fedrepa import FedRepa
from strategies.feduhd import FedUhd

if TYPE_CHECKING:
    from fedrepa_app.client import FedRepaClient

__all__ = ["FedRepa", "FedRepaClient", "FedUhd", "FedUhdClient"]


def __getattr__(name: str) -> object:
    """Only FedREPA's client needs PyTorch."""
    if name != "FedRepaClient":
        raise AttributeError(f"module 'fedsense.flower' has no attribute '{name}'")
    require_extra("torch", name, "torch")
    from fedrepa_app.client import FedRepaClient

    return FedRepaClient
