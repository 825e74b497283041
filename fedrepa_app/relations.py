"""How classes relate to each other, and the two losses built on it (steps 1 to 4).

Each loss returns its gradient too: the arrays are so small that autograd's bookkeeping would cost
far more than the arithmetic. The tests hold these gradients to autograd's. Every function sees only
the classes that have a global prototype, and prototypes have unit length.
"""

import math

import numpy as np

from common.arrays import Array

MIN_CLASSES_FOR_RELATIONS = 3
MIN_CLASSES_FOR_CONTRAST = 2
# Stands in for log 0 on the diagonal. Infinity would give 0 * inf in the divergence.
EXCLUDED = -1e9


def log_softmax(logits: Array) -> Array:
    """Normalise each row in log space."""
    return np.asarray(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))


def normalised(rows: Array) -> tuple[Array, Array]:
    """Return the rows at unit length, and their lengths as a column."""
    lengths = np.sqrt(np.vecdot(rows, rows) + 1e-24)[:, None]
    return rows / lengths, lengths


def through_normalisation(gradient: Array, units: Array, lengths: Array) -> Array:
    """Turn a gradient with respect to unit rows into one with respect to the rows before `normalised`."""
    return np.asarray((gradient - units * np.vecdot(units, gradient)[:, None]) / lengths)


def log_relations(prototypes: Array, temperature: float) -> Array:
    """Return log R, where R_cn = softmax over n != c of cos(P_c, P_n) / temperature."""
    # In float64, since the divergence of near-equal rows is a small difference of logarithms.
    similarities = (prototypes @ prototypes.T).astype(np.float64) / temperature
    similarities.flat[:: len(prototypes) + 1] = EXCLUDED
    return log_softmax(similarities)


def batch_shares(members: Array, momentum: float) -> Array:
    """Return S such that the cache becomes unit(momentum * Q + S z).

    `members` is the (classes, batch) indicator. A class that is not in the batch has a zero row,
    so it keeps its direction.
    """
    return np.asarray(members * ((1 - momentum) / np.maximum(members.sum(axis=1, keepdims=True), 1)))


def relation_loss(
    cache: Array, log_prior: Array, row_weights: Array, temperature: float
) -> tuple[float, Array]:
    """Return sum_c row_weights_c * JS(R'_c, R_c), R' being the cache's relations, and its gradient.

    The weights are a column: 1 / |S_k| for a held class, else 0. So rows are masked, never columns.
    """
    log_local = log_relations(cache, temperature)
    log_middle = np.logaddexp(log_local, log_prior) - math.log(2)
    local, halves = np.exp(log_local), row_weights / 2
    local_terms = local * (log_local - log_middle) * halves
    loss = local_terms.sum() + (np.exp(log_prior) * (log_prior - log_middle) * halves).sum()
    by_similarity = (local_terms - local * local_terms.sum(axis=1, keepdims=True)) / temperature
    return float(loss), (by_similarity + by_similarity.T).astype(cache.dtype) @ cache


def log_negative_weights(log_prior: Array, trust: Array, floor: float) -> Array:
    """Return log w, with w_yn proportional to R_yn * max(T_n, floor), and w_yy = 1.

    The weights of a row's negatives sum to their number, so equal weights give plain InfoNCE.
    """
    log_weights = log_softmax(log_prior + np.log(np.maximum(trust, floor))) + math.log(len(trust) - 1)
    np.fill_diagonal(log_weights, 0)
    return log_weights


def contrast_loss(
    z: Array, members: Array, prototypes: Array, log_weights: Array, temperature: float
) -> tuple[float, Array]:
    """Return the mean of -log(e^s_y / (e^s_y + sum_n w_yn e^s_n)), with s_n = z . P_n / temperature,
    and its gradient.
    """
    log_shares = log_softmax(z @ prototypes.T / temperature + members.T @ log_weights)
    by_logit = (np.exp(log_shares) - members.T) / (temperature * len(z))
    return -float(np.vdot(log_shares, members.T)) / len(z), by_logit.astype(z.dtype) @ prototypes
