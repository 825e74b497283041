"""All above the encoder with its gradients by hand, for the CPU. The tests hold them to autograd's.

The arrays are so small that autograd's bookkeeping costs far more than the arithmetic.
"""

import math

import numpy as np

from common.arrays import Array
from fedrepa_app.losses import EXCLUDED, Semantics


def _log_softmax(logits: Array) -> Array:
    return np.asarray(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))


def _normalised(rows: Array) -> tuple[Array, Array]:
    lengths = np.sqrt(np.vecdot(rows, rows) + 1e-24)[:, None]
    return rows / lengths, lengths


def _through_normalisation(gradient: Array, units: Array, lengths: Array) -> Array:
    return np.asarray((gradient - units * np.vecdot(units, gradient)[:, None]) / lengths)


def head_loss(features: Array, labels: Array, head: Array, offsets: Array) -> tuple[float, Array, Array]:
    """Return a flat linear head's cross-entropy, and its gradients by the features and by that head."""
    weights, rows = head[: -len(offsets)].reshape(len(offsets), -1), np.arange(len(labels))
    log_shares = _log_softmax(features @ weights.T + (head[-len(offsets) :] + offsets))
    by_logit = np.exp(log_shares)
    by_logit[rows, labels] -= 1
    by_logit /= len(labels)
    by_head = np.concatenate([(by_logit.T @ features).ravel(), by_logit.sum(axis=0)])
    return -float(log_shares[rows, labels].sum()) / len(labels), by_logit @ weights, by_head


class ClosedForm:
    """Stands in for `Semantics.loss` and its backward pass, and moves the same cache."""

    def __init__(self, semantics: Semantics) -> None:
        self._semantics, self._options = semantics, semantics.options
        self._known, self._prototypes = semantics.known.numpy(), semantics.prototypes.numpy()
        self._log_prior, self._log_weights = semantics.log_prior.numpy(), semantics.log_weights.numpy()
        self._halves = semantics.is_held.numpy()[:, None] / (2 * int(semantics.is_held.sum()))
        semantics.cache = semantics.cache.clone()
        self._cache = semantics.cache.numpy()

    def __call__(self, features: Array, labels: Array) -> tuple[float, Array]:
        """Return lambda_rel L_rel + lambda_proto L_proto on a batch, and its gradient by the features."""
        semantics, options, momentum = self._semantics, self._options, self._semantics.momentum
        z, lengths = _normalised(features)
        members = (self._known[:, None] == labels).astype(z.dtype)
        total, by_z = 0.0, np.zeros_like(z)
        if semantics.uses_relations:
            shares = members * ((1 - momentum) / np.maximum(members.sum(axis=1, keepdims=True), 1))
            self._cache[:], cache_lengths = _normalised(momentum * self._cache + shares @ z)
            loss, by_cache = self._relation_loss(self._cache)
            total += options.lambda_rel * loss
            by_z += shares.T @ _through_normalisation(
                options.lambda_rel * by_cache, self._cache, cache_lengths
            )
        if semantics.uses_contrast and (count := int(members.sum())):
            rows = slice(None) if count == len(z) else members.any(axis=0)
            loss, by_rows = self._contrast_loss(z[rows], members[:, rows].T)
            total += options.lambda_proto * loss
            by_z[rows] += options.lambda_proto * by_rows
        return total, _through_normalisation(by_z, z, lengths)

    def _relation_loss(self, cache: Array) -> tuple[float, Array]:
        temperature, log_prior = self._options.relation_temperature, self._log_prior
        similarities = (cache @ cache.T).astype(np.float64) / temperature
        similarities.flat[:: len(cache) + 1] = EXCLUDED
        log_local = _log_softmax(similarities)
        log_middle, local = np.logaddexp(log_local, log_prior) - math.log(2), np.exp(log_local)
        local_terms = local * (log_local - log_middle) * self._halves
        loss = local_terms.sum() + (np.exp(log_prior) * (log_prior - log_middle) * self._halves).sum()
        by_similarity = (local_terms - local * local_terms.sum(axis=1, keepdims=True)) / temperature
        return float(loss), (by_similarity + by_similarity.T).astype(cache.dtype) @ cache

    def _contrast_loss(self, z: Array, one_hot: Array) -> tuple[float, Array]:
        temperature = self._options.contrast_temperature
        log_shares = _log_softmax(z @ self._prototypes.T / temperature + one_hot @ self._log_weights)
        by_logit = (np.exp(log_shares) - one_hot) / (temperature * len(z))
        return -float(np.vdot(log_shares, one_hot)) / len(z), by_logit.astype(z.dtype) @ self._prototypes
