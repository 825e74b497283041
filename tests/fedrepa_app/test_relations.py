import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from common.arrays import unit_rows
from fedrepa_app import losses
from fedrepa_app.closed_form import ClosedForm
from fedrepa_app.losses import Semantics
from fedrepa_app.options import FedRepaOptions
from fedrepa_app.prototypes import class_trust, coverage, dispersion

# Class 0 is at right angles to class 1, and opposite class 2.
COMPASS = torch.tensor([[1.0, 0], [0, 1], [-1, 0]], dtype=torch.float64)
NEAR = 1 / (1 + math.exp(-2))


def tensor(values):
    return torch.tensor(np.asarray(values))


def semantics_of(prototypes, counts, trust=(1.0, 1, 1), **options):
    return Semantics(tensor(prototypes), tensor(trust), tensor(counts), FedRepaOptions.parse(options))


def test_relation_prior_by_hand():
    expected = [[0, NEAR, 1 - NEAR], [0.5, 0, 0.5], [1 - NEAR, NEAR, 0]]
    np.testing.assert_allclose(losses.log_relations(COMPASS, 0.5).exp(), expected)


def test_cache_moves_a_tenth_of_the_way_and_absent_classes_stay():
    semantics = semantics_of(COMPASS, np.array([2, 0, 0]))
    semantics.loss(tensor([[0.0, 3], [0, 5]]), tensor([0, 0]), 1, 1)
    np.testing.assert_allclose(semantics.cache, [np.array([0.9, 0.1]) / math.sqrt(0.82), [0, 1], [-1, 0]])


def test_relation_loss_by_hand_masks_rows_not_columns():
    moved = losses.log_relations(tensor([[0.0, 1]] * 3), 0.5)  # every row of R' is (1/2, 1/2)
    prior = losses.log_relations(COMPASS, 0.5)

    def entropy(p):
        return -p * math.log(p) - (1 - p) * math.log(1 - p)

    divergence = entropy((NEAR + 0.5) / 2) - (entropy(NEAR) + entropy(0.5)) / 2
    for held, expected in (([1, 0, 0], divergence), ([0, 1, 0], 0), ([1, 1, 0], divergence / 2)):
        loss = losses.relation_loss(moved, prior, tensor(held) > 0)
        assert loss == pytest.approx(expected, abs=1e-12)


def test_negative_weights_by_hand():
    prior = losses.log_relations(COMPASS, 0.5)
    weights = losses.log_negative_weights(prior, tensor([0.8, 1.0, 0.0]), floor=0.2).exp()
    np.testing.assert_allclose(weights[1], [1.6, 1, 0.4])


def test_contrast_by_hand():
    log_weights = tensor([[1, 1.5, 0.5]] * 3).log()
    loss = losses.contrast_loss(COMPASS[:1], tensor([0]), COMPASS, log_weights, 0.2)
    assert loss == pytest.approx(-math.log(math.exp(5) / (math.exp(5) + 1.5 + 0.5 * math.exp(-5))))


def test_trust_by_hand():
    mean_z, counts = np.array([[0, 0.8], [0.6, 0], [0, 0]]), np.array([10, 30, 0])
    global_prototypes = np.array([[1.0, 0], [0, 0], [0, 1]])
    np.testing.assert_allclose(dispersion(mean_z, counts), [0.2, 0.4, 0])
    expected = [0.5 * math.exp(-0.2) * 0.5, 1 * math.exp(-0.4) * 0.75, 0]
    np.testing.assert_allclose(class_trust(mean_z, counts, global_prototypes, 10), expected, rtol=1e-6)


@pytest.mark.parametrize(("counts", "share"), [([9, 0, 0, 0], 0.25), ([3, 3, 0, 0], 0.5), ([2, 2, 2, 2], 1)])
def test_coverage_by_hand(counts, share):
    assert coverage(np.array(counts)) == pytest.approx(share)


def test_deviation_is_the_relation_loss_over_ln_2():
    semantics = semantics_of(COMPASS, np.array([5, 0, 0]))
    assert semantics.deviation(COMPASS * tensor([[1], [0], [0]])) == pytest.approx(0, abs=1e-12)
    # Moved opposite class 1, class 0 swaps its two relations.
    swapped = math.log(2) + NEAR * math.log(NEAR) + (1 - NEAR) * math.log(1 - NEAR)
    assert semantics.deviation(tensor([[0, -1.0], [0, 0], [0, 0]])) == pytest.approx(swapped / math.log(2))


def autograd_objective(features, labels, prototypes, trust, held, lambda_rel, lambda_proto):
    """Steps 1 to 4 written straight from their formulas."""
    z, known = (
        torch.nn.functional.normalize(features),
        [c for c in range(len(prototypes)) if prototypes[c].any()],
    )

    def row(vectors, c):
        return torch.stack([vectors[c] @ vectors[n] / 0.5 for n in known if n != c]).softmax(0)

    cache = list(prototypes)
    for c in set(labels) & set(known):
        mixed = 0.9 * prototypes[c] + 0.1 * z[labels == c].mean(0)
        cache[c] = mixed / mixed.norm()
    divergences, contrasts = [], []
    for c in set(held) & set(known):
        p, q = row(cache, c), row(prototypes, c)
        divergences.append((p * (2 * p / (p + q)).log() + q * (2 * q / (p + q)).log()).sum() / 2)
    for sample, y in zip(z, labels, strict=True):
        if y in known:
            negatives = [n for n in known if n != y]
            w = row(prototypes, y) * trust[negatives].clamp(min=0.2)
            e = (prototypes @ sample / 0.2).exp()
            contrasts.append(-(e[y] / (e[y] + (w / w.sum() * len(w) * e[negatives]).sum())).log())
    return lambda_rel * torch.stack(divergences).mean() + lambda_proto * torch.stack(contrasts).mean()


@given(st.integers(0, 1000), st.sampled_from([(1, 0), (0, 1), (300, 2)]), st.booleans())
def test_the_plain_and_the_closed_form_equal_the_formulas(seed, lambdas, one_is_unknown):
    rng = np.random.default_rng(seed)
    prototypes, trust = unit_rows(rng.normal(size=(5, 4))), rng.random(5)
    prototypes[1] *= not one_is_unknown
    features, labels = rng.normal(size=(7, 4)), np.append(0, rng.integers(3, size=6))
    weights = dict(zip(("lambda-rel", "lambda-proto"), lambdas, strict=True))
    plain, closed = (semantics_of(prototypes, [9, 9, 9, 9, 0], trust, **weights) for _ in range(2))

    leaf = torch.tensor(features, requires_grad=True)
    expected = autograd_objective(
        leaf, labels, torch.tensor(prototypes), torch.tensor(trust), range(4), *lambdas
    )
    expected.backward()
    plain_loss = plain.loss(leaf, tensor(labels), *lambdas)
    by_autograd = plain_loss.item(), torch.autograd.grad(plain_loss, leaf)[0]
    for loss, gradient in (by_autograd, ClosedForm(closed)(features, labels)):
        assert loss == pytest.approx(expected.item())
        np.testing.assert_allclose(gradient, leaf.grad, atol=1e-10)
    torch.testing.assert_close(plain.cache, closed.cache)


def test_a_missing_class_is_a_negative_but_has_no_row():
    batch, counts = (tensor([[1.0, 0.5]]), tensor([0])), [4, 0, 0]
    with_it, without_it = (semantics_of(COMPASS * tensor([[1], [kept], [1]]), counts) for kept in (1, 0))
    assert with_it.loss(*batch, 0, 1, advance=False) > 100 * without_it.loss(*batch, 0, 1)

    relation = with_it.loss(*batch, 1, 0)
    local, prior = (losses.log_relations(vectors, 0.5) for vectors in (with_it.cache, COMPASS))
    rows = [losses.relation_loss(local, prior, torch.arange(3) == c).item() for c in range(3)]
    assert relation == pytest.approx(rows[0]) and rows[1] > rows[0] / 10


@pytest.mark.parametrize(
    ("known", "has_relation", "has_contrast"), [(0, 0, 0), (1, 0, 0), (2, 0, 1), (3, 1, 1)]
)
def test_losses_need_enough_known_classes(known, has_relation, has_contrast):
    prototypes = COMPASS * (torch.arange(3) < known)[:, None]
    semantics = semantics_of(prototypes, np.array([1, 1, 1]))
    batch = tensor([[1.0, 1], [2, 1]]), tensor([0, 2])
    assert (semantics.loss(*batch, 1, 0) > 0) == has_relation
    assert (semantics.loss(*batch, 0, 1) > 0) == has_contrast
