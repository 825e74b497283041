"""One round's semantic objective: the prior, the cache and the two losses on a batch."""

import math

import numpy as np

from common.arrays import Array
from common.settings import Settings
from fedrepa_app import relations


class Semantics:
    """What a device derives from the global prototypes. None of it is ever sent.

    A class that nobody has reported has a zero prototype. It is left out of every softmax, gives no
    row to the relation loss and no samples to the contrast.
    """

    def __init__(self, prototypes: Array, trust: Array, class_counts: Array, settings: Settings) -> None:
        self._settings = settings
        self._known = np.flatnonzero(prototypes.any(axis=1))
        self._prototypes = self.cache = prototypes[self._known]
        is_held = class_counts[self._known] > 0
        self._holds_unknown = is_held.sum() < np.count_nonzero(class_counts)
        self._row_weights = is_held[:, None] / max(is_held.sum(), 1)

        known_count = len(self._known) if is_held.any() else 0
        self._has_relations = known_count >= relations.MIN_CLASSES_FOR_RELATIONS
        self._uses_relations = settings.relation_loss and self._has_relations
        self._uses_contrast = settings.contrast_loss and known_count >= relations.MIN_CLASSES_FOR_CONTRAST
        if known_count >= relations.MIN_CLASSES_FOR_CONTRAST:
            self._log_prior = relations.log_relations(self._prototypes, settings.relation_temperature)
            self._log_weights = relations.log_negative_weights(
                self._log_prior, trust[self._known], settings.trust_floor
            )

    @property
    def is_active(self) -> bool:
        """Whether either loss applies this round."""
        return self._uses_relations or self._uses_contrast

    def objective(
        self, features: Array, labels: Array, lambda_rel: float, lambda_proto: float, *, advance: bool = True
    ) -> tuple[float, Array]:
        """Return lambda_rel * L_rel + lambda_proto * L_proto on a batch, and its gradient by the features.

        With `advance`, the cache takes the batch in. Gradient flows through this batch only.
        """
        settings = self._settings
        z, lengths = relations.normalised(features)
        members = (self._known[:, None] == labels).astype(z.dtype)
        total, by_z = 0.0, np.zeros_like(z)
        if self._uses_relations:
            momentum = max(settings.cache_momentum, 1e-6)  # at 0, absent classes would lose their rows
            shares = relations.batch_shares(members, momentum)
            cache, cache_lengths = relations.normalised(momentum * self.cache + shares @ z)
            loss, by_cache = self._relation_loss(cache)
            total += lambda_rel * loss
            by_z += shares.T @ relations.through_normalisation(lambda_rel * by_cache, cache, cache_lengths)
            if advance:
                self.cache = cache
        rows = members.any(axis=0) if self._holds_unknown else slice(None)
        if self._uses_contrast and members.any():
            loss, by_rows = relations.contrast_loss(
                z[rows], members[:, rows], self._prototypes, self._log_weights, settings.contrast_temperature
            )
            total += lambda_proto * loss
            by_z[rows] += lambda_proto * by_rows
        return total, relations.through_normalisation(by_z, z, lengths)

    def deviation(self, local_prototypes: Array) -> float:
        """Return L_rel on the device's final prototypes over ln 2, from 0 to 1.

        Classes without a local prototype stay at the global one, as anchors.
        """
        if not self._has_relations:
            return 0.0
        local = local_prototypes[self._known]
        loss, _ = self._relation_loss(np.where(local.any(axis=1, keepdims=True), local, self._prototypes))
        return min(max(loss / math.log(2), 0.0), 1.0)

    def _relation_loss(self, cache: Array) -> tuple[float, Array]:
        return relations.relation_loss(
            cache, self._log_prior, self._row_weights, self._settings.relation_temperature
        )
