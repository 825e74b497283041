"""FedREPA's NumPyClient: local training with the semantic losses, and the upload."""

import numpy as np
import torch
from torch import Tensor

from common.arrays import Arrays, unit_rows
from common.models.linear import class_means
from common.nn.sharpness import shifted
from common.nn.supervised_client import SupervisedClient, shareable_counts, shareable_features
from common.nn.training import Batch, Loss
from fedrepa_app.closed_form import ClosedForm, head_loss
from fedrepa_app.losses import Semantics
from fedrepa_app.options import FedRepaOptions
from fedrepa_app.prototypes import class_trust, coverage, dispersion, model_weight


class FedRepaClient(SupervisedClient):
    """Minimises CE + lambda_rel L_rel + lambda_proto L_proto (step 5)."""

    options: FedRepaOptions

    def begin(self, arrays: Arrays) -> None:
        self.global_prototypes = arrays["prototypes"]
        prototypes, trust = self.model.tensor(arrays["prototypes"]), self.model.tensor(arrays["trust"])
        self.semantics = Semantics(prototypes, trust, self.model.tensor(self.class_counts), self.options)
        is_faster = self.semantics.is_active and self.model.device.type == "cpu"
        self.closed_form = ClosedForm(self.semantics) if is_faster else None

    def penalty(self, features: Tensor, batch: Batch) -> Tensor | float:
        if not self.semantics.is_active:
            return 0.0
        return self.semantics.loss(features, batch.y, self.options.lambda_rel, self.options.lambda_proto)

    def compute_gradient(self, batch: Batch) -> Loss:
        """Semantic SAM (step 8): take the gradient after a shift along that of L_rel + L_proto."""
        # Neither loss involves the head, so on that scope the shift is zero and not worth computing.
        if self.options.sam != "encoder" or not self.semantics.is_active:
            return self._objective_gradient(batch)
        encoder = self.model.scopes["encoder"]
        with shifted(
            self.model.weights[encoder], self.semantic_gradient(batch)[encoder], self.options.sam_rho
        ):
            return self._objective_gradient(batch)

    def semantic_gradient(self, batch: Batch) -> Tensor:
        """Return the gradient of L_rel + L_proto, leaving the relation cache as it is."""
        self.model.backward(
            self.semantics.loss(self.model.network.features(batch.x), batch.y, 1, 1, advance=False)
        )
        return self.model.gradient

    def _objective_gradient(self, batch: Batch) -> Loss:
        if self.closed_form is None:
            return super().compute_gradient(batch)
        model, encoded = self.model, self.model.network.features(batch.x)
        features, labels, head = encoded.detach().numpy(), batch.y.numpy(), model.scopes["head"]
        semantic, by_semantic = self.closed_form(features, labels)
        loss, by_features, by_head = head_loss(
            features, labels, model.weights.numpy()[head], self.logit_offsets.numpy()
        )
        # Handing `backward` the gradient would be slower, and make a new process import SymPy.
        model.backward((encoded * torch.from_numpy(by_features + by_semantic)).sum())
        model.gradient.numpy()[head] = by_head
        return loss + semantic

    def upload(self) -> Arrays:
        """Step 6, with each value weighted as step 7 will weigh it, so that the server need only add."""
        options, counts = self.options, shareable_counts(self.task)
        blocks = shareable_features(self.model, self.task, options.prototype_samples)
        mean_z = class_means(((unit_rows(z), labels) for z, labels in blocks), *self.global_prototypes.shape)
        prototypes, trust = unit_rows(mean_z), (counts > 0).astype(np.float32)
        if options.trust:
            trust = class_trust(mean_z, counts, self.global_prototypes, options.trust_support)
            trust *= coverage(counts) ** options.trust_coverage
        deviation = self.semantics.deviation(self.model.tensor(prototypes))
        weight = model_weight(
            len(self.trainable), counts, trust, options.deviation_scale * deviation, options.strength
        )
        return {
            "change": np.float64(weight) * self.change,
            "weight": np.array([weight]),
            "prototypes": (counts * trust)[:, None] * prototypes,
            "trust": counts * trust,
            "counts": counts,
            "dispersion": np.array([counts @ dispersion(mean_z, counts)]),
            "deviation": np.array([deviation]),
        }
