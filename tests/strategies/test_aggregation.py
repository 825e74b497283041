import math

import numpy as np

from common.payloads import Upload
from common.settings import parse_settings
from common.specs import ArraySpec, CountSpec
from strategies.fedrepa import FedRepa, aggregate_prototypes, model_weights
from strategies.feduhd import aggregate_clusters
from strategies.loop.noisy_link import damaged, over_noisy_link
from strategies.loop.sampling import quorum, sample_devices, sample_size
from tests.helpers import upload


def test_prototypes_and_trust_by_hand():
    local = np.array([[[1.0, 0], [0, 0]], [[0, 1], [0, 0]]])
    counts, trust = np.array([[6, 0], [4, 0]]), np.array([[0.5, 0], [1, 0]])
    prototypes, class_trust = aggregate_prototypes(
        local, counts, trust, np.array([[9, 9], [0, -1]]), np.array([9, 0.3])
    )
    np.testing.assert_allclose(prototypes, [[0.6, 0.8], [0, -1]])  # the unreported class keeps its values
    np.testing.assert_allclose(class_trust, [0.7, 0.3])


def test_model_weights_by_hand():
    counts, trust = np.array([[10, 0], [10, 20]]), np.array([[0.9, 0], [0.3, 0.6]])
    weights = model_weights(np.array([10, 30]), counts, trust, np.array([0.1, 0.2]), beta=2)
    assert math.isclose(weights[0] / weights[1], 10 * math.exp(2 * 0.8) / (30 * math.exp(2 * 0.3)))


def test_beta_zero_is_the_sample_weighted_mean():
    shared = {"prototypes": [[1, 0]], "dispersion": [0], "deviation": [0.4]}
    uploads = [
        upload(1, weights=[0], counts=[1], trust=[1], **shared),
        upload(3, weights=[4], counts=[3], trust=[0.1], **shared),
    ]
    current = {"prototypes": np.zeros((1, 2)), "trust": np.zeros(1)}
    assert FedRepa(parse_settings({"beta": 0})).aggregate(1, current, uploads)["weights"] == [3]
    assert FedRepa(parse_settings({"beta": 1})).aggregate(1, current, uploads)["weights"] < [3]


def test_clusters_by_hand():
    # Cluster 0: one sample at (1, 1), and three with mean (1, -1/3). Nobody reports cluster 1.
    uploads = [
        Upload({"sums": np.array([[1, 1], [0, 0]]), "steps": np.ones(2), "sizes": np.array([1, 0])}, 1, {}),
        Upload({"sums": np.array([[3, -1], [0, 0]]), "steps": np.ones(2), "sizes": np.array([3, 0])}, 3, {}),
    ]
    clusters, sizes = aggregate_clusters(uploads, np.array([[7, 7], [-1, 1]]))
    np.testing.assert_allclose(clusters[0] / sizes[0], 0.25 * np.array([1, 1]) + 0.75 * np.array([1, -1 / 3]))
    assert clusters[1].tolist() == [-1, 1] and sizes.tolist() == [4, 0]


def test_sampling_depends_on_seed_and_round_alone():
    devices = list("abcdefghij")
    chosen = sample_devices(devices, 3, seed=0, server_round=1)
    assert chosen == sorted(set(chosen)) == sample_devices(devices, 3, 0, 1) and len(chosen) == 3
    assert {
        device for server_round in range(30) for device in sample_devices(devices, 3, 0, server_round)
    } == set(devices)


def test_sample_size_and_quorum():
    assert sample_size(10, parse_settings({"fraction-train": 0.3})) == 3
    assert sample_size(10, parse_settings({"fraction-train": 0.01, "min-clients": 4})) == 4
    assert [quorum(count, parse_settings({})) for count in (1, 2, 3, 10)] == [1, 1, 2, 5]


def test_noise_is_a_multiple_of_the_rms():
    noisy = damaged(np.full(100_000, 4.0), noise=0.5, packet_loss=0, rng=np.random.default_rng(0))
    assert abs(noisy.std() - 2) < 0.02 and abs(noisy.mean() - 4) < 0.02


def test_packet_loss_zeroes_whole_kilobytes_and_spares_counts():
    sent = Upload({"weights": np.ones(256 * 1000, "f"), "counts": np.array([5])}, 5, {})
    spec = {"weights": ArraySpec((256_000,), is_model=True), "counts": CountSpec((1,))}
    received = over_noisy_link(
        sent, spec, parse_settings({"packet-loss": 0.3}), np.random.default_rng(0)
    ).arrays
    packets = received["weights"].reshape(1000, 256).mean(axis=1)
    assert set(packets) == {0, 1} and abs(packets.mean() - 0.7) < 0.05
    assert received["counts"].tolist() == [5] and sent.arrays["weights"].all()
