"""FedREPA's NumPyClient: local training with the semantic losses, and the upload."""

import numpy as np
import torch
from flwr.common import NDArrays
from torch import Tensor

from common.arrays import Array, unit_rows
from common.nn.class_means import class_means
from common.nn.flat_model import to_array
from common.nn.sharpness import shifted
from common.nn.supervised_client import SupervisedClient
from common.nn.training import Batch, Loss
from fedrepa_app.head import head_cross_entropy
from fedrepa_app.prototypes import class_trust, coverage, dispersion
from fedrepa_app.semantics import Semantics


class FedRepaClient(SupervisedClient):
    """Minimises CE + lambda_rel * L_rel + lambda_proto * L_proto (step 5)."""

    def begin(self, *extras: Array) -> None:
        self.global_prototypes, trust = extras
        self.semantics = Semantics(self.global_prototypes, trust, self.class_counts, self.settings)
        head = self.model.scopes["head"]
        self._head, self._head_gradient = self.model.weights[head], self.model.gradient[head]
        self._offsets = to_array(self.logit_offsets)

    def compute_gradient(self, batch: Batch) -> Loss:
        """Semantic SAM (step 8): take the gradient after a shift along that of L_rel + L_proto."""
        if not self.semantics.is_active:
            return super().compute_gradient(batch)
        # Neither loss involves the head, so on that scope the shift is zero and not worth computing.
        if self.settings.sam != "encoder":
            return self._objective_gradient(batch)
        encoder = self.model.scopes["encoder"]
        with shifted(
            self.model.weights[encoder], self.semantic_gradient(batch)[encoder], self.settings.sam_rho
        ):
            return self._objective_gradient(batch)

    def _objective_gradient(self, batch: Batch) -> float:
        model, settings = self.model, self.settings
        features = model.network.features(batch.x)
        values, labels = features.numpy(force=True), batch.y.numpy(force=True)
        semantic, by_semantic = self.semantics.objective(
            values, labels, settings.lambda_rel, settings.lambda_proto
        )
        cross_entropy, by_features, by_head = head_cross_entropy(
            values, labels, self._head.numpy(force=True), self._offsets
        )
        model.backward(features, by_features + by_semantic)
        self._head_gradient.copy_(torch.from_numpy(by_head))
        return cross_entropy + semantic

    def semantic_gradient(self, batch: Batch) -> Tensor:
        """Return the gradient of L_rel + L_proto, leaving the relation cache as it is."""
        features = self.model.network.features(batch.x)
        _, by_features = self.semantics.objective(
            to_array(features), batch.y.cpu().numpy(), 1, 1, advance=False
        )
        self.model.backward(features, by_features)
        return self.model.gradient

    def upload(self) -> NDArrays:
        counts = self.shareable_counts
        blocks = ((unit_rows(features), labels) for features, labels in self.prototype_features())
        mean_z = class_means(blocks, *self.global_prototypes.shape)
        prototypes = unit_rows(mean_z)
        trust = (counts > 0).astype(np.float32)
        if self.settings.trust:
            trust = class_trust(mean_z, counts, self.global_prototypes, self.settings.trust_support)
            trust *= coverage(counts) ** self.settings.trust_coverage
        deviation = np.array([self.semantics.deviation(prototypes)], dtype=np.float32)
        return [self.model.export(), prototypes, counts, dispersion(mean_z, counts), trust, deviation]
