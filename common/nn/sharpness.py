"""Taking the gradient at a nearby point, as sharpness-aware methods do."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor


@contextmanager
def shifted(weights: Tensor, direction: Tensor, length: float) -> Iterator[None]:
    """Move `weights` by `length` along `direction` for the block. A zero direction moves nothing."""
    norm = float(direction.norm())
    if norm < 1e-12:
        yield
        return
    # Subtracting the shift again would not restore the weights exactly.
    original = weights.clone()
    weights.add_(direction, alpha=length / norm)
    try:
        yield
    finally:
        weights.copy_(original)
