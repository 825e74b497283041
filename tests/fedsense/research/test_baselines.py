"""Each rival against its published update rule, written out here on plain autograd."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

import fedsense
from common.steps import Total, Upload
from fedsense.config.resolve import parse_settings
from fedsense.research.rivals.fedali import Alignment, FedAli
from fedsense.research.rivals.feddpa import FedDpa, adaptive_pull
from fedsense.research.rivals.feddyn import FedDyn
from fedsense.research.rivals.fedgps_core import FedGps
from fedsense.research.rivals.fedproto import FedProto
from fedsense.research.rivals.fedtgp import FedTgp, adaptive_margin, margin_loss
from fedsense.research.rivals.moon import model_contrast
from fedsense.research.rivals.options import FedAliOptions
from fedsense.research.rivals.scaffold import Scaffold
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
SIZES = [256 * 5, 256, 128 * 256, 128, 3 * 128, 3]
PLAIN_SGD = {"momentum": 0, "weight_decay": 0, "clip_norm": 0, "learning_rate": RATE, "local_epochs": 2}


def forward(w):
    """The `mlp` network from a flat vector: its features and its logits."""
    w1, b1, w2, b2, w3, b3 = w.split(SIZES)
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


@pytest.mark.parametrize(
    ("name", "reference", "own"),
    [("sgd", torch.optim.SGD, {"momentum": 0.8}), ("adam", torch.optim.Adam, {"betas": (0.8, 0.999)})],
)
def test_the_shared_loop_is_torchs_optimiser_with_clipping_and_decay(name, reference, own):
    shared = {"momentum": 0.8, "weight_decay": 0.01, "clip_norm": 0.5, "local_epochs": 3}
    start, weights = fit("fedavg", optimiser=name, learning_rate=0.002, **shared)
    leaf = start.clone().requires_grad_()
    optimiser = reference([leaf], lr=0.002, weight_decay=0.01, **own)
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

    def loss(w):  # a class with no samples counts as having one
        return functional.cross_entropy(forward(w)[1] - 2 * torch.tensor([5.0, 1, 1]) ** -0.25, Y)

    close(weights, two_steps(start, lambda w: gradient(loss, w)))


@pytest.mark.parametrize("step", [1, 0.1])
def test_scaffold_client_over_two_rounds(step):
    own = torch.zeros_like(noise(0))
    for server_round in (1, 2):
        control = noise(server_round)
        start, weights, weighted = fit("scaffold", control, server_round=server_round, control_step=step)
        change = weighted / len(X)
        close(weights, two_steps(start, lambda w, shift=control - own: gradient(cross_entropy, w) + shift))
        close(change, step * ((start - weights) / (2 * RATE) - control))  # option II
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
    first, previous = fit("moon", projection_size=0)
    close(previous, two_steps(first, lambda w: gradient(cross_entropy, w)))
    start, weights = fit("moon", start=first + noise(1), server_round=2, moon_mu=5, projection_size=0)

    def loss(w):
        cosines = [
            functional.cosine_similarity(forward(w)[0], forward(other)[0]) for other in (start, previous)
        ]
        return cross_entropy(w) - 5 * (torch.stack(cosines) / 0.5).log_softmax(0)[0].mean()

    close(weights, two_steps(start, lambda w: gradient(loss, w)))


def test_moons_projection_head_lies_under_its_classifier():
    method, _ = method_and_task("moon", X, Y)
    network = method.build_model(method.init()["weights"]).network
    assert network.features(torch.tensor(X)).shape == (6, 256) and network.head.in_features == 256
    assert method.weights_spec.shape == (34_819 + 129 * 128 + 129 * 256 + 3 * 128,)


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
    first, trained = fit("fedgps-core", torch.zeros_like(noise(0)))
    close(trained, two_steps(first, lambda w: gradient(cross_entropy, w)))
    others = noise(1)
    start, weights = fit("fedgps-core", others + len(X) * (trained - first), server_round=2)
    norms = sum(part.norm() for part in others.split(SIZES))
    close(weights, two_steps(start, lambda w: gradient(cross_entropy, w + 0.02 * others / norms)))
    result = FedGps().update({"weights": np.ones(1)}, total(4, change=[1 + 3 * 5]))
    assert result["weights"] == [5] and result["update-sum"] == [16]


def test_fedadam(windows):
    one_round = {"preset": "paper", "num-rounds": 1, "momentum": 0, "learning-rate": 0.05}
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


def test_central_is_fedavg_with_one_client(windows):
    assert_same_model(train(windows, strategy="central"), train(windows, strategy="fedavg", num_clients=1))


def test_local_only_sends_nothing(windows):
    summary = train(windows, strategy="local-only")
    assert summary["bytes_up"] == summary["bytes_down"] == 0 and summary["evaluated"] == 40


@pytest.mark.parametrize("strategy", ["feduhd", "kmeans", "fedavg", "fedrepa"])
@pytest.mark.parametrize("link", [{"link-noise": 0.5}, {"packet-loss": 0.5}, {"bit-flips": 0.01}])
@pytest.mark.slow
def test_the_noisy_link_damages_any_method_repeatably(windows, strategy, link):
    noisy = train(windows, link, strategy=strategy)
    assert differ(noisy, train(windows, strategy=strategy))
    assert_same_model(noisy, train(windows, link, strategy=strategy))


def test_feddpa_pulls_harder_on_a_class_that_has_drifted():
    features, prototypes = torch.tensor([[3.0], [5], [1], [9]]), torch.tensor([[2.0], [1], [0]])
    # The first class's mean is off by its prototype's length, the second's is not, and the third has none.
    assert adaptive_pull(features, torch.tensor([0, 0, 1, 2]), prototypes) == (2 * (1 + 9) + 0 + 0) / 4


def test_feddpa_counts_each_group_once_and_turns_the_prototypes_apart():
    local = [([[1, 0], [0, 0]], [1, 0]), ([[2, 0], [0, 0]], [3, 0]), ([[9, 0], [3, 3]], [50, 1])]
    each = tuple(Upload({"prototypes": np.array(p, "f"), "counts": np.array(n)}, 1) for p, n in local)
    state, sums = {"weights": np.zeros(1), "prototypes": np.zeros((2, 2), "f")}, total(3, change=[0])
    plain, turned = (FedDpa(rate).update(state, replace(sums, each=each))["prototypes"] for rate in (0, 0.1))
    np.testing.assert_allclose(plain, [[((1 + 3 * 2) / 4 + 9) / 2, 0], [3, 3]], rtol=1e-6)
    np.testing.assert_allclose(*np.linalg.norm([plain, turned], axis=2), rtol=1e-6)
    assert turned[0, 1] < 0 and turned[1, 1] > turned[1, 0]


def test_fedali_aligns_a_token_with_a_global_prototype_and_moves_the_local_one():
    layer = Alignment(2, FedAliOptions.parse({"bank-decay": 0.9}))
    layer.gate.weight.data, layer.gate.bias.data = torch.eye(4, 2), torch.zeros(4)  # GLU(p) = p / 2
    tokens, bank = torch.tensor([[[1.0, 0], [0, 2]]]), torch.tensor([[2.0, 8], [8, 2]])
    expected = functional.normalize(torch.tensor([[[0.8 + 0.8, 0.2], [0.2, 1.6 + 0.8]]]), dim=2)
    close(layer(tokens, bank), expected)
    layer.local_bank = torch.tensor([[3.0, 0], [0, 3]])
    close(layer(tokens, bank), expected)
    close(layer.local_bank, torch.tensor([[2.7 + 0.1, 0], [0, 2.7 + 0.2]]))


def test_fedalis_server_clusters_the_banks_from_their_mean():
    banks = ([[0], [10]], [[10], [1]], [[2], [13]])  # the second device has its two the other way round
    each = tuple(Upload({"banks": np.array([bank], "f")}, 1) for bank in banks)
    state = FedAli().update({"weights": np.zeros(3)}, replace(total(3, change=[0, 0, 6]), each=each))
    assert state["weights"].tolist() == [1, 11, 2]


@pytest.mark.parametrize("strategy", ["fedali", "moon"])
def test_a_model_with_its_own_encoder_adapts_and_continues_only_with_its_method(windows, strategy):
    first = train(windows, strategy=strategy, num_rounds=1)["output_dir"]
    with np.load(windows["data-dir"]) as data:
        x, y = data["x_test"], data["y_test"]
    assert (fedsense.load_model(first).adapt(x).predict_index(x) == y).mean() > 0.9
    assert train(windows, init_model=first, num_rounds=1)["accuracy"] > 0.9
    with pytest.raises(fedsense.FedsenseError, match="cannot start from this model"):
        train(windows, init_model=first, strategy="fedavg")
