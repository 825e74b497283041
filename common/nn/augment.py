"""Random changes to a training batch that leave its labels true."""

import numpy as np

from common.agreement import Agreement
from common.arrays import Array


def augment(batch: Array, federation: Agreement, strength: float, rng: np.random.Generator) -> Array:
    """Return a changed copy of `batch`. Feature vectors have no known invariance and stay as they are."""
    if federation.layout.kind == "windows":
        return _vary_windows(batch, federation.scale, strength, rng)
    if federation.layout.kind == "images":
        return np.where(rng.random((len(batch), 1, 1, 1)) < 0.5, batch[:, :, ::-1], batch)
    return batch


def _vary_windows(batch: Array, scale: Array, strength: float, rng: np.random.Generator) -> Array:
    """Mimic another wearer: each channel moves more or less, about a slightly different level."""
    shape = (*batch.shape[:2], 1)
    level = batch.mean(axis=2, keepdims=True)
    gain = np.exp(strength * rng.standard_normal(shape, dtype=np.float32))
    offset = 0.5 * strength * scale[:, None] * rng.standard_normal(shape, dtype=np.float32)
    return np.asarray((batch - level) * gain + (level + offset))
