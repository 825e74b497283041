"""Zero-concentrated differential privacy (zCDP). Releases add up in rho, with no gain from sampling."""

import math

import numpy as np

from common.arrays import Array

ORDERS = 1 + np.geomspace(1e-2, 1e5, 1000)


def _conversion_costs(delta: float) -> Array:
    """epsilon = order * rho + this, at every order (Canonne, Kamath and Steinke, 2020, corollary 13)."""
    return np.asarray(np.log1p(-1 / ORDERS) - np.log(delta * ORDERS) / (ORDERS - 1))


def epsilon_of(rho: float, delta: float) -> float:
    """Return the epsilon that rho gives at delta."""
    return max(float((ORDERS * rho + _conversion_costs(delta)).min()), 0.0) if rho else 0.0


def rho_of(epsilon: float, delta: float) -> float:
    """Return the largest rho that gives (epsilon, delta)."""
    return float(((epsilon - _conversion_costs(delta)) / ORDERS).max())


def summed_noise_rho(sensitivity: float, sigma: float, shares: int, size: int) -> float:
    """Return the rho of an integer vector under the sum of `shares` discrete Gaussians of `sigma` each.

    Such a sum is not quite a discrete Gaussian; tau pays for that (Kairouz, Liu and Steinke, 2021).
    """
    counts = np.arange(1, shares)
    tau = 10 * float(np.exp(-2 * math.pi**2 * sigma**2 * counts / (counts + 1)).sum())
    ratio = sensitivity / (math.sqrt(shares) * sigma)
    return min(ratio**2 + 2 * tau * size, (ratio + tau * math.sqrt(size)) ** 2) / 2


def share_sigma(sensitivity: float, rho: float, shares: int, size: int) -> float:
    """Return the sigma that each of `shares` devices must add for a release to cost at most rho."""
    sigma = max(sensitivity / math.sqrt(2 * rho * shares) * (1 + 1e-9), 0.5)  # the bound holds from a half
    while summed_noise_rho(sensitivity, sigma, shares, size) > rho:
        sigma *= 1.01
    return sigma
