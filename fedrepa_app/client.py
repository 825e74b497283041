"""FedREPA's NumPyClient: local training with the semantic losses, and the upload."""

import numpy as np
from flwr.common import NDArrays
from torch import Tensor

from common.arrays import Array, unit_rows
from common.nn.class_means import class_means
from common.nn.flat_model import to_array
from common.nn.sharpness import shifted
from common.nn.supervised_client import SupervisedClient
from common.nn.training import Batch
from fedrepa_app.prototypes import class_trust, dispersion
from fedrepa_app.semantics import Semantics


class FedRepaClient(SupervisedClient):
    """Minimises CE + lambda_rel * L_rel + lambda_proto * L_proto (step 5)."""

    def begin(self, *extras: Array) -> None:
        self.global_prototypes, trust = extras
        self.semantics = Semantics(self.global_prototypes, trust, self.class_counts, self.settings)

    def compute_gradient(self, batch: Batch) -> Tensor:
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

    def _objective_gradient(self, batch: Batch) -> Tensor:
        features = self.model.network.features(batch.x)
        semantic, by_features = self.semantics.objective(
            to_array(features), batch.y.cpu().numpy(), self.settings.lambda_rel, self.settings.lambda_proto
        )
        cross_entropy = self.cross_entropy(features, batch.y)
        self.model.backward(cross_entropy, (features, by_features))
        return cross_entropy.detach() + semantic

    def semantic_gradient(self, batch: Batch) -> Tensor:
        """Return the gradient of L_rel + L_proto, leaving the relation cache as it is."""
        features = self.model.network.features(batch.x)
        _, by_features = self.semantics.objective(
            to_array(features), batch.y.cpu().numpy(), 1, 1, advance=False
        )
        self.model.backward(None, (features, by_features))
        return self.model.gradient

    def upload(self) -> NDArrays:
        counts = self.shareable_counts
        blocks = ((unit_rows(features), labels) for features, labels in self.prototype_features())
        mean_z = class_means(blocks, *self.global_prototypes.shape)
        prototypes = unit_rows(mean_z)
        trust = (counts > 0).astype(np.float32)
        if self.settings.trust:
            trust = class_trust(mean_z, counts, self.global_prototypes, self.settings.trust_support)
        deviation = np.array([self.semantics.deviation(prototypes)], dtype=np.float32)
        return [self.model.export(), prototypes, counts, dispersion(mean_z, counts), trust, deviation]
