import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from common.arrays import unit_rows
from common.settings import Settings, parse_settings
from fedrepa_app import relations
from fedrepa_app.prototypes import class_trust, coverage, dispersion
from fedrepa_app.semantics import Semantics

# Class 0 is at right angles to class 1, and opposite class 2.
COMPASS = np.array([[1.0, 0], [0, 1], [-1, 0]])
NEAR = 1 / (1 + math.exp(-2))


def test_relation_prior_by_hand():
    expected = [[0, NEAR, 1 - NEAR], [0.5, 0, 0.5], [1 - NEAR, NEAR, 0]]
    np.testing.assert_allclose(np.exp(relations.log_relations(COMPASS, 0.5)), expected)


def test_cache_moves_a_tenth_of_the_way_and_absent_classes_stay():
    semantics = Semantics(COMPASS, np.ones(3), np.array([2, 0, 0]), Settings())
    semantics.objective(np.array([[0.0, 3], [0, 5]]), np.array([0, 0]), 1, 1)
    np.testing.assert_allclose(semantics.cache, [np.array([0.9, 0.1]) / math.sqrt(0.82), [0, 1], [-1, 0]])


def test_relation_loss_by_hand_masks_rows_not_columns():
    moved = np.array([[0.0, 1], [0, 1], [0, 1]])  # every row of R' is (1/2, 1/2)
    prior = relations.log_relations(COMPASS, 0.5)

    def entropy(p):
        return -p * math.log(p) - (1 - p) * math.log(1 - p)

    divergence = entropy((NEAR + 0.5) / 2) - (entropy(NEAR) + entropy(0.5)) / 2
    for held, expected in (([1, 0, 0], divergence), ([0, 1, 0], 0), ([0.5, 0.5, 0], divergence / 2)):
        loss, _ = relations.relation_loss(moved, prior, np.array(held)[:, None], 0.5)
        assert loss == pytest.approx(expected, abs=1e-12)


def test_negative_weights_by_hand():
    prior = relations.log_relations(COMPASS, 0.5)
    weights = np.exp(relations.log_negative_weights(prior, np.array([0.8, 1.0, 0.0]), floor=0.2))
    np.testing.assert_allclose(weights[1], [1.6, 1, 0.4])


def test_contrast_by_hand():
    log_weights = np.log([[1, 1.5, 0.5]] * 3)
    loss, _ = relations.contrast_loss(COMPASS[:1], np.array([[1.0], [0], [0]]), COMPASS, log_weights, 0.2)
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
    semantics = Semantics(COMPASS, np.ones(3), np.array([5, 0, 0]), Settings())
    assert semantics.deviation(COMPASS * [[1], [0], [0]]) == pytest.approx(0, abs=1e-12)
    # Moved opposite class 1, class 0 swaps its two relations.
    swapped = math.log(2) + NEAR * math.log(NEAR) + (1 - NEAR) * math.log(1 - NEAR)
    assert semantics.deviation(np.array([[0, -1.0], [0, 0], [0, 0]])) == pytest.approx(swapped / math.log(2))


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
def test_losses_and_gradients_equal_autograd(seed, lambdas, one_is_unknown):
    rng = np.random.default_rng(seed)
    prototypes, trust = unit_rows(rng.normal(size=(5, 4))), rng.random(5)
    prototypes[1] *= not one_is_unknown
    features, labels = rng.normal(size=(7, 4)), np.append(0, rng.integers(3, size=6))
    semantics = Semantics(prototypes, trust, np.array([9, 9, 9, 9, 0]), Settings())
    loss, gradient = semantics.objective(features, labels, *lambdas)

    leaf = torch.tensor(features, requires_grad=True)
    expected = autograd_objective(
        leaf, labels, torch.tensor(prototypes), torch.tensor(trust), range(4), *lambdas
    )
    expected.backward()
    assert loss == pytest.approx(expected.item())
    np.testing.assert_allclose(gradient, leaf.grad, atol=1e-10)


def test_a_missing_class_is_a_negative_but_has_no_row():
    features, labels, counts = np.array([[1.0, 0.5]]), np.array([0]), np.array([4, 0, 0])
    with_it = Semantics(COMPASS, np.ones(3), counts, Settings())
    without_it = Semantics(COMPASS * [[1], [0], [1]], np.ones(3), counts, Settings())
    assert (
        with_it.objective(features, labels, 0, 1, advance=False)[0]
        > 100 * without_it.objective(features, labels, 0, 1)[0]
    )

    relation, _ = with_it.objective(features, labels, 1, 0)
    prior = relations.log_relations(COMPASS, 0.5)
    rows = [relations.relation_loss(with_it.cache, prior, np.eye(3)[:, [c]], 0.5)[0] for c in range(3)]
    assert relation == pytest.approx(rows[0]) and rows[1] > rows[0] / 10


@pytest.mark.parametrize(
    ("known", "has_relation", "has_contrast"), [(0, 0, 0), (1, 0, 0), (2, 0, 1), (3, 1, 1)]
)
def test_losses_need_enough_known_classes(known, has_relation, has_contrast):
    prototypes = COMPASS * (np.arange(3) < known)[:, None]
    semantics = Semantics(prototypes, np.ones(3), np.array([1, 1, 1]), parse_settings({}))
    batch = np.array([[1.0, 1], [2, 1]]), np.array([0, 2])
    assert (semantics.objective(*batch, 1, 0)[0] > 0) == has_relation
    assert (semantics.objective(*batch, 0, 1)[0] > 0) == has_contrast
