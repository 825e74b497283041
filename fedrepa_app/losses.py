"""How classes relate to each other, and the two losses built on it (steps 1 to 4), as the formulas read."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from fedrepa_app.options import FedRepaOptions

MIN_CLASSES_FOR_RELATIONS = 3
MIN_CLASSES_FOR_CONTRAST = 2
# Stands in for log 0 on the diagonal. Infinity would give 0 * inf in the divergence.
EXCLUDED = -1e9


def log_relations(prototypes: Tensor, temperature: float) -> Tensor:
    """Step 1: log R, where R_cn = softmax over n != c of cos(P_c, P_n) / tau_r."""
    # In float64, since the divergence of near-equal rows is a small difference of logarithms.
    return ((prototypes @ prototypes.T).double() / temperature).fill_diagonal_(EXCLUDED).log_softmax(dim=1)


def updated_cache(cache: Tensor, z: Tensor, members: Tensor, momentum: float) -> Tensor:
    """Step 2: Q_c = unit(mu Q_c + (1 - mu) mean z_c). A class not in the batch keeps its direction."""
    means = members @ z / members.sum(dim=1, keepdim=True).clamp(min=1)
    return functional.normalize(momentum * cache + (1 - momentum) * means, dim=1)


def relation_loss(log_local: Tensor, log_prior: Tensor, is_held: Tensor) -> Tensor:
    """Step 3: the mean over held classes of JS(R'_c, R_c). Rows are masked, never columns."""
    log_middle = torch.logaddexp(log_local, log_prior) - math.log(2)
    terms = log_local.exp() * (log_local - log_middle) + log_prior.exp() * (log_prior - log_middle)
    return (terms.sum(dim=1) / 2)[is_held].mean()


def log_negative_weights(log_prior: Tensor, trust: Tensor, floor: float) -> Tensor:
    """Step 4: log w, with w_yn proportional to R_yn max(T_n, floor), and w_yy = 1.

    The weights of a row's negatives sum to their number, so equal weights give plain InfoNCE.
    """
    log_shares = (log_prior + trust.clamp(min=floor).log()).log_softmax(dim=1)
    return (log_shares + math.log(len(trust) - 1)).fill_diagonal_(0)


def contrast_loss(
    z: Tensor, y: Tensor, prototypes: Tensor, log_weights: Tensor, temperature: float
) -> Tensor:
    """Step 4: the mean of -log(e^s_y / (e^s_y + sum_n w_yn e^s_n)), with s_n = z . P_n / tau."""
    return functional.cross_entropy(z @ prototypes.T / temperature + log_weights[y], y)


class Semantics:
    """What a device derives from the global prototypes in one round. None of it is ever sent.

    A class that nobody has reported has a zero prototype. It is left out of every softmax, gives no
    row to the relation loss and no samples to the contrast.
    """

    def __init__(
        self, prototypes: Tensor, trust: Tensor, class_counts: Tensor, options: FedRepaOptions
    ) -> None:
        self.options, self.known = options, prototypes.any(dim=1).nonzero()[:, 0]
        self.prototypes = self.cache = prototypes[self.known]
        self.is_held = class_counts[self.known] > 0
        self.momentum = max(options.cache_momentum, 1e-6)  # at 0, absent classes would lose their rows
        count = len(self.known) if self.is_held.any() else 0
        self._has_relations = count >= MIN_CLASSES_FOR_RELATIONS
        self.uses_relations = options.relation_loss and self._has_relations
        self.uses_contrast = options.contrast_loss and count >= MIN_CLASSES_FOR_CONTRAST
        if count >= MIN_CLASSES_FOR_CONTRAST:
            self.log_prior = log_relations(self.prototypes, options.relation_temperature)
            self.log_weights = log_negative_weights(self.log_prior, trust[self.known], options.trust_floor)

    @property
    def is_active(self) -> bool:
        """Whether either loss applies this round."""
        return self.uses_relations or self.uses_contrast

    def loss(
        self,
        features: Tensor,
        labels: Tensor,
        lambda_rel: float,
        lambda_proto: float,
        *,
        advance: bool = True,
    ) -> Tensor:
        """Return lambda_rel L_rel + lambda_proto L_proto. With `advance`, the cache takes the batch in."""
        z, members = functional.normalize(features, dim=1), self.known[:, None] == labels
        total = 0 * z.sum()
        if self.uses_relations:
            cache = updated_cache(self.cache, z, members.to(z.dtype), self.momentum)
            total = total + lambda_rel * self._relation_loss(cache)
            self.cache = cache.detach() if advance else self.cache  # gradient flows through this batch only
        if self.uses_contrast and members.any():
            y, rows = members.nonzero().T
            temperature = self.options.contrast_temperature
            total = total + lambda_proto * contrast_loss(
                z[rows], y, self.prototypes, self.log_weights, temperature
            )
        return total

    def deviation(self, local_prototypes: Tensor) -> float:
        """Step 6: L_rel on the device's final prototypes, over ln 2. A class without one has the global."""
        if not self._has_relations:
            return 0.0
        local = local_prototypes[self.known]
        loss = self._relation_loss(torch.where(local.any(dim=1, keepdim=True), local, self.prototypes))
        return float((loss / math.log(2)).clamp(0, 1))

    def _relation_loss(self, cache: Tensor) -> Tensor:
        return relation_loss(
            log_relations(cache, self.options.relation_temperature), self.log_prior, self.is_held
        )
