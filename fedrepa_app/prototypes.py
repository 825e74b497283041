"""A device's class prototypes, and how far each is to be trusted (step 6)."""

import math

import numpy as np

from common.arrays import Array, unit_rows

MAX_EXPONENT = 300  # of a_k, which must stay within float64


def dispersion(mean_z: Array, counts: Array) -> Array:
    """Return 1 - |mean z_c|: 0 when a class's unit features coincide. Zero for a missing class."""
    return np.asarray((1 - np.linalg.norm(mean_z, axis=1)).clip(0, 1) * (counts > 0))


def class_trust(mean_z: Array, counts: Array, global_prototypes: Array, support: float) -> Array:
    """Return t_c = (1 + cos(p_c, P_c)) / 2 * exp(-dispersion_c) * n_c / (n_c + support).

    The first factor, the agreement, is 1 while P_c is unknown.
    """
    cosine = (unit_rows(mean_z) * global_prototypes).sum(axis=1).clip(-1, 1)
    agreement = np.where(global_prototypes.any(axis=1), (1 + cosine) / 2, 1)
    backing = counts / np.maximum(counts + support, 1)
    return np.asarray(agreement * np.exp(-dispersion(mean_z, counts)) * backing, dtype=np.float32)


def coverage(counts: Array) -> float:
    """Return the effective number of classes held, exp(entropy), as a share of all classes."""
    shares = counts[counts > 0] / counts.sum()
    return min(float(np.exp(-(shares * np.log(shares)).sum())) / len(counts), 1.0)


def model_weight(size: int, counts: Array, trust: Array, deviation: float, beta: float) -> float:
    """Step 7: a_k = n_k exp(beta (t_k - dev_k)), t_k being the count-weighted mean trust."""
    exponent = beta * (float(counts @ trust) / max(int(counts.sum()), 1) - deviation)
    return size * math.exp(min(max(exponent, -MAX_EXPONENT), MAX_EXPONENT))
