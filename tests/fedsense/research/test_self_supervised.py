"""The rivals that learn from views: their rules by hand, their views, and that they do not collapse."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

from common.agreement import Agreement
from common.settings import Settings
from common.steps import Total
from common.store.model_file import StoredModel
from fedsense.methods.networks.views import Views
from fedsense.model.assembly import feature_stages
from fedsense.model.stages import walk
from fedsense.research.datasets import watch
from fedsense.research.rivals.orchestra import cluster_loss, equal_kmeans, transformed
from fedsense.research.rivals.simclr import nt_xent
from fedsense.research.rivals.simsiam import twin_loss
from fedsense.research.rivals.sinkhorn import sinkhorn
from fedsense.research.rivals.specloss import spectral_loss
from tests.helpers import history, method_and_client, method_and_task, sine_windows, train

X = sine_windows(np.arange(8) % 4, np.random.default_rng(0))


def test_simclr_by_hand():
    views = torch.eye(2)
    assert nt_xent(views, 3 * views, 0.5) == pytest.approx(-math.log(math.exp(2) / (math.exp(2) + 2)))


def test_simsiam_by_hand_with_no_gradient_through_the_projections():
    predictions = torch.tensor([[3.0, 4], [0, 2]], requires_grad=True)
    projections = torch.tensor([[0.0, 5], [1, 0]], requires_grad=True)
    (loss := twin_loss(predictions, projections)).backward()
    assert loss.item() == pytest.approx(-(0.6 + 1) / 2) and projections.grad is None


def test_byol_predicts_a_target_that_follows_slowly_and_is_averaged():
    method, client = method_and_client("byol", X, [0] * 8, local_epochs=1, view_strength=0, target_decay=0.75)
    state = method.init()
    online = state["target"]
    state["target"] = np.random.default_rng(0).normal(0, 0.1, online.shape).astype("f")
    upload, expected = client.train(state), 0.75 * state["target"] + 0.25 * online
    merged = method.strategy().update(state, Total(upload.arrays, 8))
    np.testing.assert_allclose(merged["target"], expected, atol=1e-7)

    own, target = (
        method.build_model(np.concatenate([part, state["weights"][len(part) :]])).network
        for part in (online, expected)
    )
    guess = own.head.predictor(own.head.projector(own.features(torch.tensor(X))))
    cosines = functional.cosine_similarity(guess, target.head.projector(target.features(torch.tensor(X))))
    assert upload.diagnostics["loss"] == pytest.approx(-cosines.mean().item(), abs=1e-4)


def test_specloss_by_hand():
    loss = spectral_loss(2 * torch.eye(2), torch.tensor([[3.0, 4], [0, 1]]))
    assert loss == pytest.approx(-2 * (0.6 + 1) / 2 + (0**2 + 0.8**2) / 2)


def test_orchestras_loss_by_hand():
    loss = cluster_loss(torch.tensor([[2.0, 0]]), torch.tensor([[0.0, 3]]), torch.eye(2), 1 / math.log(3))
    assert loss == pytest.approx(-(0.75 * math.log(0.25) + 0.25 * math.log(0.75)))


def test_sinkhorn_gives_each_centre_an_equal_share():
    # The odds between the points stay 9 to 1, and a doubly stochastic matrix has them as (3 / 1)^2.
    shares = sinkhorn(torch.tensor([[9.0, 1], [1, 1]]).log(), 20)
    torch.testing.assert_close(shares, torch.tensor([[0.75, 0.25], [0.25, 0.75]]))


def test_orchestras_clusters_are_equal_where_plain_ones_would_not_be():
    angles = torch.tensor([0, 0.1, 0.5, 0.6, 0.7, 1.6])
    ids = equal_kmeans(torch.stack([angles.cos(), angles.sin()], 1), 2, np.random.default_rng(0)).argmax(1)
    assert (ids == ids[0]).tolist() == [True] * 3 + [False] * 3


def test_orchestras_transforms():
    signals = [each.ravel().tolist() for each in transformed(torch.tensor([[[0.0, 1, 5]]]))]
    assert signals == [[0, 1, 5], [5, 1, 0], [4, 3, -1], [-1, 3, 4]]
    corners = [each[0, 0, 0, 0] for each in transformed(torch.arange(4.0).view(1, 2, 2, 1))]
    assert corners == [0, 1, 3, 2]


@pytest.mark.parametrize(("strength", "radians"), [(0.5, 0.075), (1, 0.15), (3, 0.15)])
def test_a_view_of_a_window_turns_its_sensors_and_keeps_their_size(strength, radians):
    still = np.tile(np.array([0, 0, 9.81], "f")[:, None], (200, 1, 32))
    method, task = method_and_task("simclr", still, [0] * 200, view_strength=strength)
    layout = task.federation.layout.model_copy(update={"channels": ("acc_x", "acc_y", "acc_z")})
    task = replace(task, federation=Agreement(layout, np.zeros(3, "f"), np.full(3, 1e-6, "f")))
    view = Views(task, method.options)(torch.tensor(still)).numpy()
    np.testing.assert_allclose(np.linalg.norm(view, axis=1), 9.81, rtol=1e-4)
    assert view[:, 0].std() == pytest.approx(radians * 9.81, rel=0.2)


@pytest.mark.parametrize("shape", [(3, 32), (6, 8, 3)])
def test_views_differ_and_at_strength_0_are_the_sample_or_its_mirror(shape):
    x = torch.rand(4, *shape, generator=torch.Generator().manual_seed(0))
    for strength in (0, 1):
        method, task = method_and_task("simclr", x.numpy(), [0] * 4, view_strength=strength)
        view = Views(task, method.options)(x)
        gaps = torch.minimum(*((view - each).abs().flatten(1).amax(1) for each in (x, x.flip(2))))
        assert (gaps > 0.1).all() if strength else (gaps < 1e-5).all()


@pytest.mark.parametrize("strategy", ["simclr", "simsiam", "byol", "specloss", "orchestra"])
@pytest.mark.slow
def test_learns_from_real_windows_and_does_not_collapse(strategy):
    summary = train(
        strategy=strategy,
        preset="paper",
        num_rounds=2,
        local_epochs=1,
        batch_size=64,
        learning_rate=0.03,
        num_clients=2,
        alpha=10,
    )
    stored = StoredModel.load(Path(summary["output_dir"], "model.safetensors"))
    embeddings = walk(feature_stages(stored), watch.load(Settings(), for_features=False).test.x)["features"]
    variances = np.linalg.eigvalsh(np.cov(embeddings.T))
    first, last = (record["loss"] for record in history(summary))
    assert stored.federation.layout.extractor is None and last < first
    assert variances.sum() ** 2 / np.square(variances).sum() > 2.5  # the number of directions in use
    assert summary["accuracy"] > 0.45  # chance is 1 in 7
