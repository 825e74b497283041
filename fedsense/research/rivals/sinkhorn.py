"""Sharing points out evenly between centres (Cuturi, 2013), for Orchestra and FedAli."""

from torch import Tensor


def sinkhorn(logits: Tensor, steps: int) -> Tensor:
    """Return (points, centres) shares. Each row sums to 1, and the columns' sums approach equality."""
    shares = logits.softmax(dim=1)
    for _ in range(steps):
        shares = shares / shares.sum(dim=0).clamp(min=1e-30)
        shares = shares / shares.sum(dim=1, keepdim=True)
    return shares
