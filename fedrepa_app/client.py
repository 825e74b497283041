"""FedREPA's NumPyClient: local training with the semantic losses, and the upload."""

from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from common.arrays import Array, Arrays, unit_rows
from common.errors import FedsenseError
from common.models.linear import class_means
from common.nn.flat_model import FlatModel
from common.nn.networks import OwnNetwork, parameter_count
from common.nn.sharpness import shifted
from common.nn.supervised_client import SupervisedClient, shareable_counts, shareable_features
from common.nn.training import Batch, Loss
from common.own_arrays import known, own_task
from fedrepa_app.closed_form import ClosedForm, head_loss
from fedrepa_app.losses import Semantics
from fedrepa_app.options import FedRepaOptions
from fedrepa_app.prototypes import class_trust, coverage, dispersion, model_weight


class FedRepaClient(SupervisedClient):
    """Minimises CE + lambda_rel L_rel + lambda_proto L_proto (step 5)."""

    options: FedRepaOptions

    @classmethod
    def from_arrays(
        cls,
        encoder: nn.Module,
        head: nn.Linear,
        x: ArrayLike,
        y: ArrayLike,
        *,
        test: tuple[ArrayLike, ArrayLike] | None = None,
        client_id: object = 0,
        seed: int = 0,
        **options: object,
    ) -> Self:
        """Return the client of a Flower app of your own, as the paper has it unless `options` say otherwise.

        `encoder` turns a batch of `x` into features, and `head` those into a logit for each class. Only their
        parameters are federated, so use no batch statistics. `client_id` and `seed` decide the batches.
        """
        if not isinstance(head, nn.Linear) or head.bias is None:
            raise FedsenseError("head must be a torch.nn.Linear with a bias.")
        task = own_task((x, y), test, head.out_features, client_id, seed, None)

        def build_model(weights: Array) -> FlatModel:
            network = OwnNetwork(encoder, head.in_features, task.federation, head).train()
            if len(weights) != (count := parameter_count(network)):
                raise FedsenseError(
                    f"The server sent {len(weights):,} weights, and this network has {count:,}."
                )
            return FlatModel(network, weights, head.weight.device)

        return cls(FedRepaOptions.parse(known(options, FedRepaOptions)), build_model, task)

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
