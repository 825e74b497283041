import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from common.settings import Settings
from common.specs import ArraySpec, CountSpec
from common.steps import Upload
from fedrepa_app.prototypes import model_weight
from fedsense.aggregation.summing import FixedPointSum
from fedsense.config.resolve import parse_settings
from fedsense.methods.training import Training
from fedsense.research.noisy_link import NoisyLink, damaged, flipped
from fedsense.runtime.sampling import quorum, sample_devices, sample_size
from strategies.fedrepa import FedRepa
from strategies.feduhd import FedUhd
from tests.helpers import total


def test_fedrepa_by_hand():
    # Class 0: six samples at (1, 0) with trust 0.5, and four at (0, 1) with trust 1. Nobody reports class 1.
    sums = total(
        10,
        2,
        change=[6.0],
        weight=[3.0],
        prototypes=[[3.0, 4], [0, 0]],
        trust=[7.0, 0],
        counts=[10, 0],
        dispersion=[2.0],
        deviation=[0.5],
    )
    state = FedRepa().update(
        {"weights": np.ones(1), "prototypes": np.array([[9, 9], [0, -1]]), "trust": np.array([9, 0.3])}, sums
    )
    np.testing.assert_allclose(state["prototypes"], [[0.6, 0.8], [0, -1]])
    np.testing.assert_allclose(state["trust"], [0.7, 0.3])
    assert state["weights"] == [3] and sums.measures == {"trust": 0.7, "dispersion": 0.2, "deviation": 0.25}


def test_a_devices_weight_by_hand():
    known = 30, np.array([10, 20]), np.array([0.3, 0.6]), 0.2
    assert model_weight(*known, beta=2) == pytest.approx(30 * math.exp(2 * 0.3))
    assert model_weight(*known, beta=0) == 30


def test_clusters_by_hand():
    state = FedUhd(2).update(
        {"clusters": np.array([[7, 7], [-1, 1]])}, total(4, sums=[[4, 0], [0, 0]], sizes=[4, 0])
    )
    assert state["clusters"].tolist() == [[4, 0], [-1, 1]]  # the unreported cluster keeps its vector


def summed(values, **spec):
    running = FixedPointSum({"x": ArraySpec((1,), "float64", **spec)})
    for value in values:
        running.add({"x": np.array([value])})
    return running.total()["x"].item()


def test_fixed_point_by_hand():
    assert summed([0.3, 1.1, -0.6], step=0.25) == 0.25 + 1 - 0.5
    assert summed([1e30, 1, -1e30]) == 1  # floats would lose the 1
    assert summed([2.0**16 - 1] * 10_000) == 10_000 * (2**16 - 1)  # the most devices, each with a full word


@given(st.lists(st.floats(-1e18, 1e18), min_size=1, max_size=30), st.randoms())
def test_the_order_of_a_sum_cannot_matter(values, random):
    assert summed(values) == summed(random.sample(values, len(values)))
    assert summed(values) == pytest.approx(math.fsum(values), rel=1e-12, abs=30 * 2**-33)


def test_sampling_depends_on_seed_and_round_alone():
    devices = [(name,) for name in "abcdefghij"]
    chosen = sample_devices(devices, 3, seed=0, server_round=1)
    assert chosen == sample_devices(devices, 3, 0, 1) and len(set(chosen)) == 3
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
    sent = Upload({"weights": np.ones(256 * 1000, "f"), "counts": np.array([5])}, 5)
    spec = {"weights": ArraySpec((256_000,), is_model=True), "counts": CountSpec((1,))}
    link = NoisyLink(Training(None, None, {}, lambda _: spec), Settings.parse({"packet-loss": 0.3}), 1)
    received = link.receive(sent, {}, "ann").arrays
    packets = received["weights"].reshape(1000, 256).mean(axis=1)
    assert set(packets) == {0, 1} and abs(packets.mean() - 0.7) < 0.05
    assert received["counts"].tolist() == [5] and sent.arrays["weights"].all()


def test_a_small_cluster_gets_no_more_noise_than_a_large_one_and_an_unreported_one_none():
    sizes = np.array([1000, 0, 10, 0])
    sent = Upload({"sums": sizes[:3, None] * np.ones(20_000, int), "sizes": sizes}, 1010)
    sums = ArraySpec((4, 20_000), "int", is_model=True, weighted_by="sizes", may_end_early=True)
    step = Training(None, None, {}, lambda _: {"sums": sums, "sizes": CountSpec((4,))})
    received = NoisyLink(step, Settings.parse({"link-noise": 1}), 1).receive(sent, {}, "ann").arrays
    np.testing.assert_allclose(received["sums"].std(axis=1), [1000, 0, 10], rtol=0.02)


def test_bits_flip_within_the_width_that_a_row_travels_in():
    rng, table = np.random.default_rng(0), np.array([[-3, 3] * 5000, [0, 1] * 5000, [7, 7] * 5000])
    changed = (flipped(table, 0.1, rng) != table).mean(axis=1)
    np.testing.assert_allclose(changed, [1 - 0.9**3, 0.1, 0], atol=0.015)
    floats = flipped(np.ones(10_000, "f"), 0.01, rng)
    assert np.isfinite(floats).all() and abs((floats != 1).mean() - (1 - 0.99**32)) < 0.015
