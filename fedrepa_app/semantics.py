"""One round's semantic objective: the prior, the cache and the two losses on a batch."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from common.arrays import Array
from common.settings import Settings
from fedrepa_app import relations


class Semantics:
    """What a device derives from the global prototypes. None of it is ever sent.

    A class that nobody has reported has a zero prototype. It is left out of every softmax, gives no
    row to the relation loss and no samples to the contrast.
    """

    def __init__(
        self, prototypes: Array, trust: Array, class_counts: Array, settings: Settings, device: torch.device
    ) -> None:
        self._settings = settings
        self._known = np.flatnonzero(prototypes.any(axis=1))
        held = np.flatnonzero(class_counts[self._known])
        self._held = torch.tensor(held, device=device)
        self._holds_unknown = len(held) < np.count_nonzero(class_counts)
        positions = np.full(len(prototypes), -1)
        positions[self._known] = np.arange(len(self._known))
        self._positions = torch.tensor(positions, device=device)
        self._rows = torch.arange(len(self._known), device=device)[:, None]

        known_count = len(self._known) if len(held) else 0
        self._has_relations = known_count >= relations.MIN_CLASSES_FOR_RELATIONS
        self._uses_relations = settings.relation_loss and self._has_relations
        self._uses_contrast = settings.contrast_loss and known_count >= relations.MIN_CLASSES_FOR_CONTRAST

        self._prototypes = torch.tensor(prototypes[self._known], device=device)
        self.cache = self._prototypes
        self._log_prior = relations.log_relations(self._prototypes, settings.relation_temperature)
        if self._uses_contrast:
            known_trust = torch.tensor(trust[self._known], device=device)
            self._log_weights = relations.log_negative_weights(
                self._log_prior, known_trust, settings.trust_floor
            )

    @property
    def is_active(self) -> bool:
        """Whether either loss applies this round."""
        return self._uses_relations or self._uses_contrast

    def losses(self, features: Tensor, labels: Tensor, *, advance: bool = True) -> tuple[Tensor, Tensor]:
        """Return L_rel and L_proto on a batch. With `advance`, the cache takes the batch in."""
        settings = self._settings
        relation = contrast = features.new_zeros(())
        z, positions = functional.normalize(features, dim=1), self._positions[labels]
        if self._holds_unknown:
            z, positions = z[positions >= 0], positions[positions >= 0]
        if self._uses_relations:
            members = (self._rows == positions).to(z.dtype)
            cache = relations.updated_cache(self.cache, z, members, settings.cache_momentum)
            relation = self._relation_loss(cache)
            if advance:
                self.cache = cache.detach()
        if self._uses_contrast and len(z):
            contrast = relations.contrast_loss(
                z, positions, self._prototypes, self._log_weights, settings.contrast_temperature
            )
        return relation, contrast

    def deviation(self, local_prototypes: Array) -> float:
        """Return L_rel on the device's final prototypes over ln 2, from 0 to 1.

        Classes without a local prototype stay at the global one, as anchors.
        """
        if not self._has_relations:
            return 0.0
        local = torch.tensor(local_prototypes[self._known], device=self._prototypes.device)
        mixed = torch.where(local.any(dim=1, keepdim=True), local, self._prototypes)
        return min(max(float(self._relation_loss(mixed)) / math.log(2), 0.0), 1.0)

    def _relation_loss(self, prototypes: Tensor) -> Tensor:
        log_local = relations.log_relations(prototypes, self._settings.relation_temperature)
        return relations.relation_loss(log_local, self._log_prior, self._held)
