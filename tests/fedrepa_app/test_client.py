import numpy as np
import pytest
import torch

from common.arrays import unit_rows
from common.nn.training import Batch
from tests.helpers import assert_same_model, differ, method_and_client, model_arrays, sine_windows, train

LABELS = np.array([0, 0, 0, 1, 1, 1])
WINDOWS = sine_windows(LABELS, np.random.default_rng(0))


def prepared(**settings):
    method, client = method_and_client("fedrepa", WINDOWS, LABELS, classes=4, **settings)
    client.model = client.build_model(method.init()["weights"])
    prototypes = unit_rows(np.random.default_rng(1).random((4, 128), dtype="f") ** 4)
    client.begin({"prototypes": prototypes, "trust": np.ones(4, "f")})
    return client, Batch(torch.tensor(WINDOWS), torch.tensor(LABELS))


def gradients(**settings):
    client, batch = prepared(**settings)
    client.compute_gradient(batch)
    return {scope: client.model.gradient[span] for scope, span in client.model.scopes.items()}


@pytest.mark.parametrize("term", ["relation_loss", "contrast_loss"])
def test_each_loss_changes_the_encoders_gradient_and_not_the_heads(term):
    off = {"relation_loss": False, "contrast_loss": False}
    plain, with_term = gradients(**off), gradients(**off | {term: True})
    assert not torch.allclose(plain["encoder"], with_term["encoder"], atol=1e-6)
    torch.testing.assert_close(plain["head"], with_term["head"])


@pytest.mark.parametrize("logit_adjustment", [False, True])
def test_the_cpus_gradient_is_that_of_the_plain_loss(logit_adjustment):
    client, batch = prepared(logit_adjustment=logit_adjustment)
    loss, gradient = client.compute_gradient(batch), client.model.gradient.clone()
    client, _ = prepared(logit_adjustment=logit_adjustment)
    client.model.backward(expected := client.loss(batch))
    assert loss == pytest.approx(expected.item())
    torch.testing.assert_close(gradient, client.model.gradient)


def test_the_semantic_gradient_is_zero_on_the_head():
    client, batch = prepared()
    gradient = client.semantic_gradient(batch)
    assert not gradient[client.model.scopes["head"]].any()
    assert gradient[client.model.scopes["encoder"]].any()


def test_sam_takes_the_gradient_rho_along_the_semantic_one_and_moves_back():
    client, batch = prepared(sam="encoder", sam_rho=0.3)
    before = client.model.weights.clone()
    client.compute_gradient(batch)
    assert torch.equal(client.model.weights, before)

    by_hand, _ = prepared(sam="off")
    direction = by_hand.semantic_gradient(batch)
    by_hand.model.weights += 0.3 * direction / direction.norm()
    by_hand.compute_gradient(batch)
    torch.testing.assert_close(client.model.gradient, by_hand.model.gradient)


def test_sam_on_the_head_changes_nothing_and_on_the_encoder_does(windows):
    off, head, encoder = (train(windows, preset="paper", sam=scope) for scope in ("off", "head", "encoder"))
    assert_same_model(off, head)
    assert differ(off, encoder)


@pytest.mark.parametrize("switch", [{"beta": 0}, {"trust-aggregation": False}])
def test_beta_zero_without_the_losses_is_fedavg(windows, switch):
    plain = train(windows, switch, preset="paper", relation_loss=False, contrast_loss=False)
    assert_same_model(plain, train(windows, preset="paper", strategy="fedavg", network="unit-sensor-cnn"))


@pytest.mark.parametrize("switch", ["relation-loss", "contrast-loss", "trust", "trust-aggregation"])
def test_each_step_switches_off_alone(windows, switch):
    assert differ(train(windows, preset="paper"), train(windows, {switch: False}, preset="paper"))


def test_round_one_trains_on_cross_entropy_alone(windows):
    first_round = {"num-rounds": 1, "beta": 0, "preset": "paper", "network": "unit-sensor-cnn"}
    fedrepa, fedavg = (model_arrays(train(windows, first_round, strategy=s)) for s in ("fedrepa", "fedavg"))
    np.testing.assert_array_equal(fedrepa["weights"], fedavg["weights"])


def test_upload_covers_held_classes_only_and_obeys_min_count():
    method, client = method_and_client(
        "fedrepa", WINDOWS[:4], LABELS[:4], classes=4, min_count=2, trust_coverage=0.5
    )
    upload = client.train(method.init())
    sums = upload.arrays
    assert upload.count == 4 and sums["counts"].tolist() == [3, 0, 0, 0]
    trust = np.exp(-sums["dispersion"][0] / 3) * 3 / 13 / 2
    np.testing.assert_allclose(sums["trust"], [3 * trust, 0, 0, 0], rtol=1e-6)
    np.testing.assert_allclose(np.linalg.norm(sums["prototypes"], axis=1), sums["trust"], rtol=1e-6)
