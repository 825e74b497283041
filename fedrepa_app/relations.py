"""How classes relate to each other, and the two losses built on it (steps 1 to 4).

Every function sees only the classes that have a global prototype. Prototypes have unit length.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

MIN_CLASSES_FOR_RELATIONS = 3
MIN_CLASSES_FOR_CONTRAST = 2
# Stands in for log 0 on the diagonal. Infinity would give 0 * inf in the divergence.
EXCLUDED = -1e9


def log_relations(prototypes: Tensor, temperature: float) -> Tensor:
    """Return log R, where R_cn = softmax over n != c of cos(P_c, P_n) / temperature."""
    similarities = prototypes @ prototypes.T / temperature
    return similarities.fill_diagonal_(EXCLUDED).log_softmax(dim=1)


def updated_cache(cache: Tensor, z: Tensor, members: Tensor, momentum: float) -> Tensor:
    """Return Q with Q_c = unit(momentum * stopgrad(Q_c) + (1 - momentum) * mean z_c).

    `members` is the (classes, batch) indicator. A class that is not in the batch has a zero mean,
    so its row keeps its direction.
    """
    shares = members * ((1 - momentum) / members.sum(dim=1, keepdim=True).clamp(min=1))
    return functional.normalize(torch.addmm(cache.detach(), shares, z, beta=max(momentum, 1e-6)), dim=1)


def relation_loss(log_local: Tensor, log_prior: Tensor, held: Tensor) -> Tensor:
    """Return the mean over the held classes of JS(R'_c, R_c). Rows are masked, never columns."""
    local, prior = log_local[held], log_prior[held]
    middle = torch.logaddexp(local, prior) - math.log(2)
    return (local.exp() * (local - middle) + prior.exp() * (prior - middle)).sum() / (2 * len(local))


def log_negative_weights(log_prior: Tensor, trust: Tensor, floor: float) -> Tensor:
    """Return log w, with w_yn proportional to R_yn * max(T_n, floor), and w_yy = 1.

    The weights of a row's negatives sum to their number, so equal weights give plain InfoNCE.
    """
    shares = (log_prior + trust.clamp(min=floor).log()).log_softmax(dim=1)
    return (shares + math.log(len(trust) - 1)).fill_diagonal_(0)


def contrast_loss(
    z: Tensor, labels: Tensor, prototypes: Tensor, log_weights: Tensor, temperature: float
) -> Tensor:
    """Return the mean of -log(e^s_y / (e^s_y + sum_n w_yn e^s_n)), with s_n = z . P_n / temperature."""
    logits = torch.addmm(log_weights[labels], z, prototypes.T, alpha=1 / temperature)
    return functional.cross_entropy(logits, labels)
