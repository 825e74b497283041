"""Each rival against its published update rule, written out here on plain autograd."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

from common.steps import Total, Upload
from fedsense.baselines.feddyn import FedDyn
from fedsense.baselines.fedgps_core import FedGps
from fedsense.baselines.fedproto import FedProto
from fedsense.baselines.fedtgp import FedTgp, adaptive_margin, margin_loss
from fedsense.baselines.moon import model_contrast
from fedsense.baselines.scaffold import Scaffold
from fedsense.baselines.simclr import nt_xent
from fedsense.resolve import parse_settings
from tests.helpers import (
    assert_same_model,
    differ,
    method_and_client,
    method_and_task,
    model_arrays,
    total,
    train,
)

X = np.random.default_rng(0).normal(size=(6, 5)).astype("f")
Y = torch.tensor([0, 0, 0, 0, 0, 1])
RATE = 0.1
PLAIN_SGD = {"momentum": 0, "clip_norm": 0, "learning_rate": RATE, "local_epochs": 2}


def forward(w):
    """The `mlp` network from a flat vector: its features and its logits."""
    w1, b1, w2, b2, w3, b3 = w.split([256 * 5, 256, 128 * 256, 128, 3 * 128, 3])
    hidden = (torch.tensor(X) @ w1.view(256, 5).T + b1).relu()
    features = (hidden @ w2.view(128, 256).T + b2).relu()
    return features, features @ w3.view(3, 128).T + b3


def cross_entropy(w):
    return functional.cross_entropy(forward(w)[1], Y)


def gradient(loss, w):
    leaf = w.clone().requires_grad_()
    return torch.autograd.grad(loss(leaf), leaf)[0]


def two_steps(w, direction):
    for _ in range(2):
        w = w - RATE * direction(w)
    return w


def fit(strategy, *extras, start=None, server_round=1, **settings):
    """Return the starting weights, and what the client uploads after two full-batch steps."""
    method, client = method_and_client(
        strategy, X, Y, server_round=server_round, accepted=server_round - 1, **PLAIN_SGD | settings
    )
    start = torch.tensor(method.init()["weights"]) if start is None else start
    sent = dict(zip(method.sent(), (start.numpy(), *(extra.numpy() for extra in extras)), strict=True))
    change, *others = (torch.tensor(array) for array in client.train(sent).arrays.values())
    return start, start + change / len(X), *others


def close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=2e-6, rtol=1e-4)


def noise(seed, size=34_819):
    return 0.01 * torch.randn(size, generator=torch.Generator().manual_seed(seed))


def test_the_shared_loop_is_torchs_sgd_with_momentum_clipping_and_decay():
    start, weights = fit("fedavg", momentum=0.9, weight_decay=0.01, clip_norm=0.5, local_epochs=3)
    leaf = start.clone().requires_grad_()
    optimiser = torch.optim.SGD([leaf], lr=RATE, momentum=0.9, weight_decay=0.01)
    for _ in range(3):
        leaf.grad = gradient(cross_entropy, leaf.detach())
        torch.nn.utils.clip_grad_norm_(leaf, 0.5)
        optimiser.step()
    close(weights, leaf.detach())


def test_logit_adjustment():
    start, weights = fit("fedavg", logit_adjustment=True)
    offsets = torch.tensor([5.1, 1.1, 0.1]).log()
    close(
        weights,
        two_steps(
            start, lambda w: gradient(lambda v: functional.cross_entropy(forward(v)[1] + offsets, Y), w)
        ),
    )


def test_fedprox():
    start, weights = fit("fedprox", proximal_mu=2)
    close(
        weights,
        two_steps(
            start, lambda w: gradient(lambda v: cross_entropy(v) + 2 / 2 * (v - start).square().sum(), w)
        ),
    )


def test_fedsam():
    def direction(w):
        first = gradient(cross_entropy, w)
        return gradient(cross_entropy, w + 0.05 * first / first.norm())

    start, weights = fit("fedsam")
    close(weights, two_steps(start, direction))


def test_fedlc():
    start, weights = fit("fedlc", calibration_tau=2)

    def loss(w):  # a class with no samples drops out of the softmax
        return functional.cross_entropy(forward(w)[1][:, :2] - 2 * torch.tensor([5.0, 1.0]) ** -0.25, Y)

    close(weights, two_steps(start, lambda w: gradient(loss, w)))


def test_scaffold_client_over_two_rounds():
    own = torch.zeros_like(noise(0))
    for server_round in (1, 2):
        control = noise(server_round)
        start, weights, weighted = fit("scaffold", control, server_round=server_round)
        change = weighted / len(X)
        close(weights, two_steps(start, lambda w, shift=control - own: gradient(cross_entropy, w) + shift))
        close(own + change, own - control + (start - weights) / (2 * RATE))  # option II
        own = own + change


def test_scaffold_server_scales_by_the_share_that_took_part():
    sums = total(2, all_count=4, change=[1 + 3], control_change=[2 + 6])
    result = Scaffold().update({"weights": np.zeros(1), "control": np.array([10.0])}, sums)
    assert result["weights"] == [2] and result["control"] == [10 + (2 + 6) / 4]


def test_feddyn_client_over_two_rounds():
    linear = torch.zeros_like(noise(0))
    for server_round in (1, 2):
        start, weights = fit("feddyn", dyn_alpha=3, server_round=server_round)

        def loss(w, linear=linear, start=start):
            return cross_entropy(w) - linear @ w + 3 / 2 * (w - start).square().sum()

        close(weights, two_steps(start, lambda w, loss=loss: gradient(loss, w)))
        linear = linear - 3 * (weights - start)


def test_feddyn_server():
    state = FedDyn(0.5).update({"weights": np.ones(1)}, total(2, all_count=4, change=[1 + 3]))
    assert state["h"] == [-0.5 * (1 + 3) / 4] and state["weights"] == [3 + 1]
    state = FedDyn(0.5).update(state, total(2, all_count=4, change=[-2 + 0]))
    assert state["h"] == [-0.5 + 0.25] and state["weights"] == [3 + 0.5]


def test_moon():
    east, north = torch.tensor([[2.0, 0]]), torch.tensor([[0, 3.0]])
    assert model_contrast(east, east, north) == pytest.approx(-math.log(math.exp(2) / (math.exp(2) + 1)))
    first, previous = fit("moon")
    close(previous, two_steps(first, lambda w: gradient(cross_entropy, w)))
    start, weights = fit("moon", start=first + noise(1), server_round=2, moon_mu=5)

    def loss(w):
        cosines = [
            functional.cosine_similarity(forward(w)[0], forward(other)[0]) for other in (start, previous)
        ]
        return cross_entropy(w) - 5 * (torch.stack(cosines) / 0.5).log_softmax(0)[0].mean()

    close(weights, two_steps(start, lambda w: gradient(loss, w)))


def test_fedproto():
    prototypes = 100 * noise(0, (3, 128))
    start, weights, local, counts = fit("fedproto", prototypes, prototype_weight=2)

    def loss(w):
        return cross_entropy(w) + 2 * functional.mse_loss(forward(w)[0], prototypes[Y])

    close(weights, two_steps(start, lambda w: gradient(loss, w)))
    close(local[0].float() / 5, forward(weights)[0][:5].mean(0))
    assert counts.tolist() == [5, 1, 0]
    sums = total(4, change=[0], prototypes=[[3 * 1 + 5], [0]], counts=[4, 0])
    merged = FedProto().update({"weights": np.zeros(1), "prototypes": np.array([[9], [7]])}, sums)
    assert merged["prototypes"].tolist() == [[2], [7]]


def test_fedtgp_margin_and_loss_by_hand():
    points, labels = torch.tensor([[-1.0], [1], [3], [10]]), torch.tensor([0, 0, 1, 2])
    assert adaptive_margin(points, labels) == 7  # the class means are 0, 3 and 10
    loss = margin_loss(torch.tensor([[0.0], [3]]), points[1:2], labels[1:2], margin=4)
    assert loss == pytest.approx(-math.log(math.exp(-5) / (math.exp(-5) + math.exp(-2))))


def test_fedtgp_learns_prototypes_that_separate_the_classes():
    strategy, local = FedTgp(parse_settings({})), 3 * np.eye(3, 16)[None]
    state = {"weights": np.zeros(1), "prototypes": np.zeros((3, 16), "f")}
    own = Upload({"prototypes": local[0], "counts": np.array([1, 1, 0])}, 2)
    for _ in range(3):
        state = strategy.update(state, replace(total(2, change=[0]), each=(own,)))
    prototypes = state["prototypes"]
    distances = np.linalg.norm(local[0, :2, None] - prototypes[:2], axis=2)
    assert distances.argmin(axis=1).tolist() == [0, 1] and not prototypes[2].any()


def test_fedgps_shifts_along_the_others_update():
    first, trained, _ = fit("fedgps-core", torch.zeros_like(noise(0)))
    close(trained, two_steps(first, lambda w: gradient(cross_entropy, w)))
    others = noise(1)
    start, weights, _ = fit("fedgps-core", others + (trained - first), server_round=2)
    close(weights, two_steps(start, lambda w: gradient(cross_entropy, w + 0.5 * others / others.norm())))
    result = FedGps().update({"weights": np.ones(1)}, total(4, change=[1 + 3 * 5], update=[1 + 5]))
    assert result["weights"] == [5] and result["update-sum"] == [6]


def test_fedadam(windows):
    one_round = {"preset": "paper", "num-rounds": 1}
    adam, mean = (
        model_arrays(train(windows, one_round, strategy=s))["weights"] for s in ("fedadam", "fedavg")
    )
    start = method_and_client("fedavg", np.zeros((1, 3, 32), "f"), [0], classes=4)[0].init()["weights"]
    change = mean - start
    rate = 0.01 * math.sqrt(1 - 0.99**2) / (1 - 0.9**2)  # Flower's bias correction counts rounds from 2
    np.testing.assert_allclose(
        adam, start + rate * 0.1 * change / (np.sqrt(0.01 * change**2) + 1e-3), atol=1e-6
    )


def test_kmeans_steps_by_hand():
    points = np.array([[0], [2], [10]], "f")
    method, task = method_and_task("kmeans", points, [0, 0, 1], local_steps=2, num_clusters=3)
    (step,), state = method.steps(1), {"centres": np.array([[0], [3], [99]], "f")}
    sums = step.local(state, task).arrays
    assert sums["sums"].tolist() == [[2], [10], [0]]  # 2 changes sides in the second step
    merged = step.update(state, Total(sums, 3))
    assert merged["centres"].tolist() == [[1], [10], [99]]


def test_nt_xent_by_hand():
    views = torch.eye(2)
    assert nt_xent(views, 3 * views, temperature=0.5) == pytest.approx(
        -math.log(math.exp(2) / (math.exp(2) + 2))
    )


def test_central_is_fedavg_with_one_client(windows):
    assert_same_model(train(windows, strategy="central"), train(windows, strategy="fedavg", num_clients=1))


def test_local_only_sends_nothing(windows):
    summary = train(windows, strategy="local-only")
    assert summary["bytes_up"] == summary["bytes_down"] == 0 and summary["evaluated"] == 40


@pytest.mark.parametrize("strategy", ["fedavg", "fedrepa", "feduhd", "kmeans"])
@pytest.mark.parametrize("link", [{"link-noise": 0.5}, {"packet-loss": 0.5}])
def test_the_noisy_link_damages_any_method_repeatably(windows, strategy, link):
    noisy = train(windows, link, strategy=strategy)
    assert differ(noisy, train(windows, strategy=strategy))
    assert_same_model(noisy, train(windows, link, strategy=strategy))
