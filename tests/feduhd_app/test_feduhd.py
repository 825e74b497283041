from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays, integer_dtypes

import fedsense
from common.agreement import Agreement, Layout
from common.arrays import unit_rows
from common.models.cluster_moves import coarsen, merge_cheapest
from common.models.hypervectors import starting_clusters
from common.specs import ArraySpec, BadPayloadError
from common.steps import Upload
from fedsense.aggregation import bitplanes
from fedsense.aggregation.payloads import read_arrays, upload_content
from fedsense.aggregation.summing import FixedPointSum
from feduhd_app import hypervectors, novelty
from feduhd_app.encoder import Encoder, make_projection, projection_digest
from feduhd_app.hypervectors import Hypervectors
from feduhd_app.local_kmeans import direct_update, gram_update, local_kmeans
from feduhd_app.naming import name_by_vote
from feduhd_app.removal import surviving_clusters
from strategies.feduhd import FedUhd
from tests.helpers import (
    assert_same_model,
    history,
    method_and_client,
    method_and_task,
    model_arrays,
    total,
    train,
)

EXACT_ONE_STEP = {"strategy": "feduhd", "preset": "paper", "local-steps": 1, "removal": "off"}


def encoder(projection, mean=0):
    size = len(projection)
    return Encoder(np.array(projection), Agreement(Layout(shape=(size,)), np.full(size, mean), np.ones(size)))


def packed(signs):
    return Hypervectors(np.packbits(np.array(signs) > 0, axis=1), len(signs[0]))


def plain_kmeans(signs, clusters, steps):
    """Step 5 as written: assign by cosine, then move each cluster that has members to their sum."""
    clusters = clusters.astype(np.int64)
    for _ in range(steps):
        ids = (signs.astype(np.int64) @ clusters.T / np.sqrt((clusters**2).sum(axis=1))).argmax(axis=1)
        for cluster in set(ids):
            if (total := signs[ids == cluster].sum(axis=0)).any():
                clusters[cluster] = total
    return ids, clusters


def test_encoding_by_hand():
    bits = encoder([[1, -2, 1, -1], [1, 1, -3, 0]], mean=1).encode(np.array([[3.0, 2.0]]))
    assert Hypervectors(bits, 4).signs().tolist() == [[1, -1, -1, -1]]  # the signs of 3, -3, -1 and -2


@pytest.mark.parametrize("angle", [0, 0.3, 1, np.pi / 2, 3])
def test_encoding_preserves_similarity(angle):
    plane = np.linalg.qr(np.random.default_rng(0).normal(size=(20, 2)))[0].T
    pair = np.array([[5, 0], [np.cos(angle), np.sin(angle)]]) @ plane
    first, second = Hypervectors(encoder(make_projection(0, 20, 10_000)).encode(pair), 10_000).signs()
    assert np.mean(first * second) == pytest.approx(1 - 2 * angle / np.pi, abs=0.03)


def test_the_anchor_lets_the_encoding_see_distance():
    near_and_far = np.outer([1, 1000], unit_rows(np.random.default_rng(0).normal(size=20)))
    federation = Agreement(Layout(shape=(20,)), np.zeros(20), np.ones(20))
    bits = Encoder(make_projection(0, 21, 10_000), federation, anchor=3**0.5).encode(near_and_far)
    assert Hypervectors(bits, 10_000).signs().prod(axis=0).mean() == pytest.approx(
        1 / 3, abs=0.03
    )  # 60 degrees


def test_the_projection_is_pinned_and_a_device_with_another_refuses():
    assert projection_digest(make_projection(0, 3, 16)).tobytes().hex() == "a59a20a7d55ee32e"
    method, client = method_and_client("feduhd", np.ones((2, 3), "f"), [0, 0])
    with pytest.raises(fedsense.FedsenseError, match="projection differs"):
        client.train(method.init() | {"projection-digest": np.zeros(8, "int8")})


def test_dot_products_stay_exact_beyond_float32():
    assert packed([[1, 1, -1]]).products(np.array([[2**24, 1, -(2**30)]]))[0].item() == 2**24 + 1 + 2**30


@pytest.mark.parametrize("largest", [1, 3, 4, 127])
@pytest.mark.parametrize("count", [1, 4, 7])
def test_dot_products_are_exact_at_any_width(largest, count):
    rng = np.random.default_rng(0)
    signs = np.vstack([np.ones(1500), -np.ones(1500), rng.choice([-1, 1], (300, 1500))])
    extremes = largest * np.outer([1, -1, -1, 0, 1], np.ones(1500))
    vectors = np.vstack([extremes, rng.integers(-largest, largest + 1, (2, 1500))])[:count].astype("int8")
    np.testing.assert_array_equal(packed(signs).products(vectors)[0], signs @ vectors.T)


def test_sums_count_past_a_byte():
    ids = np.array([2] * 600 + [0])
    sums = packed([[1, -1]] * 601).sums(ids, np.arange(4))
    assert sums.tolist() == [[1, -1], [0, 0], [600, -600], [0, 0]]


def test_removal_by_hand():
    dots, ids = np.array([[9, 9, 0], [8, 8, 1], [0, 7, 8], [1, 0, 9]]), np.array([0, 0, 1, 2])
    assert surviving_clusters(dots, ids, neighbours=2, min_neighbours=1).tolist() == [True, False, True]
    assert surviving_clusters(dots, ids, neighbours=3, min_neighbours=1).all()
    assert surviving_clusters(dots, ids, neighbours=2, min_neighbours=2).tolist() == [True, False, False]
    assert surviving_clusters(dots, None, 2, 1).all() and surviving_clusters(dots, ids, 2, 3).all()


@pytest.mark.parametrize(
    ("removal", "can_return"), [("last-assignment", False), ("nearest-global", True), ("off", True)]
)
def test_a_dropped_cluster_returns_only_in_the_stateless_reading(removal, can_return):
    x = np.array([[1, 0.1], [1, -0.1], [-1, 0]], "f")
    signs = Hypervectors(encoder(make_projection(0, 2, 1000)).encode(x), 1000).signs()
    for server_round, clusters in enumerate(([signs[0], signs[0]], [signs[0], signs[2]]), 1):
        method, client = method_and_client(
            "feduhd",
            x,
            [0] * 3,
            server_round=server_round,
            accepted=server_round - 1,
            removal=removal,
            start="shared",
            local_steps=1,
        )
        sizes = client.train(method.init() | {"clusters": np.array(clusters)}).arrays["sizes"]
    assert sizes.tolist() == ([2, 1] if can_return else [3, 0])


@given(st.integers(0, 1000), st.integers(1, 60), st.sampled_from([9, 64]), st.integers(1, 10))
def test_the_fast_forms_give_the_plain_forms_assignments(seed, count, dimension, steps):
    signs, start = starting_clusters(seed, count, dimension), starting_clusters(seed + 1, 7, dimension)
    samples = packed(signs)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hypervectors, "READ_BITS", 16 * dimension)
        patch.setattr(hypervectors, "BYTE_COUNTS_TO", 2)
        for update in (direct_update(samples, 7), gram_update(samples.gram(), 7)):
            ids = local_kmeans(*samples.products(start), steps, update)
            assert ids.tolist() == plain_kmeans(signs, start, steps)[0].tolist()


@pytest.mark.parametrize(
    "split",
    [
        {"num-clients": 1},
        {"partition": "iid", "num-clients": 7},
        {"partition": "dirichlet", "alpha": 0.01, "num-clients": 30},
    ],
)
def test_one_step_equals_centralised_kmeans_under_any_split(split):
    x = np.random.default_rng(0).integers(-9, 9, (64, 6))
    np.savez("x.npz", x_train=x, y_train=x[:, 0] > 0)
    summary = train(
        EXACT_ONE_STEP,
        split,
        dataset="arrays",
        data_dir="x.npz",
        scaling="centre",
        start="shared",
        dimension=200,
        num_clusters=20,
        num_rounds=4,
    )
    signs = Hypervectors(encoder(make_projection(0, 6, 200), x.mean(axis=0)).encode(x), 200).signs()
    np.testing.assert_array_equal(
        model_arrays(summary)["clusters"], plain_kmeans(signs, starting_clusters(0, 20, 200), 4)[1]
    )


def test_an_empty_cluster_never_moves(windows):
    summary = train(windows, EXACT_ONE_STEP, num_clusters=100)
    unmoved = (model_arrays(summary)["clusters"] == starting_clusters(0, 100, 256)).all(axis=1)
    assert unmoved.any() and not any(summary["clusters"][row]["size"] for row in np.flatnonzero(unmoved))


def test_a_warm_cache_gives_the_cold_result(windows):
    cold, warm = (train(windows, strategy="feduhd", preset="paper", cache_dir="cache") for _ in range(2))
    assert_same_model(cold, warm)
    assert len(list(Path("cache/entries").glob("hypervectors-*"))) == 8


def test_naming_by_vote():
    assert name_by_vote(np.array([[3, 0, 1], [1, 0, 2]]), ["sit", "run"]) == ("sit", None, "run")


def test_limits_of_the_familiar_by_hand():
    similarities = novelty.similarity_histogram(np.array([0.105] + [0.555] * 9 + [0.9] * 90))
    limits = novelty.learn_limits(similarities, novelty.radius_histogram(np.array([0.5, 3.9])), quantile=0.05)
    np.testing.assert_allclose(limits, [0.55, 1.5 * 4])
    assert novelty.is_unknown(np.array([0.5, 0.6, 0.6]), np.array([1, 1, 7]), limits).tolist() == [
        True,
        False,
        True,
    ]


@given(
    arrays(
        integer_dtypes(endianness="=", sizes=(8, 16, 32)), st.tuples(st.integers(1, 4), st.integers(1, 20))
    )
)
def test_bit_planes_lose_nothing(table):
    np.testing.assert_array_equal(bitplanes.unpack(bitplanes.pack(table), table.shape), table)


def test_bit_planes_take_only_the_bits_needed_and_refuse_other_bytes():
    data = bitplanes.pack(np.array([[0] * 80, [-3, 3] * 40]))
    assert len(data) == 2 * 9 + 3 * 10
    for damaged in (data[:-1], data + b"0", data[:17] + b"\xff" + data[18:], b""):
        with pytest.raises(ValueError):
            bitplanes.unpack(damaged, (2, 80))


def test_an_upload_may_leave_off_its_last_rows_and_nothing_else():
    spec = {"sums": ArraySpec((3, 64), "int", may_end_early=True)}

    def sent(*shape):
        return upload_content(Upload({"sums": np.ones(shape, "int8")}, 1))

    short = read_arrays(sent(2, 64), spec)
    for shape in ((4, 64), (2, 65), (0, 64), (3,), ()):
        with pytest.raises(BadPayloadError, match="has shape"):
            read_arrays(sent(*shape), spec)
    running = FixedPointSum(spec)
    running.add(short)
    assert running.total()["sums"][:, 0].tolist() == [1, 1, 0]


def test_coarsening_by_hand():
    levels, steps = coarsen(np.array([[30, -11, 4], [3, -1, 1], [0, 0, 0]]), bits=3)
    assert levels.tolist() == [[3, -1, 0], [3, -1, 1], [0, 0, 0]] and steps.tolist() == [10, 1, 1]


def test_merging_by_hand():
    sums = np.array([[10, 0], [0, 10], [9, 1], [0, -1]])
    assert merge_cheapest(sums, most=3).tolist() == [[19, 1], [0, 10], [0, -1]]
    assert merge_cheapest(sums, most=4, min_loss=2).tolist() == [[19, 0], [0, 10]]


def test_quantised_sums_arrive_within_half_a_step():
    x = np.random.default_rng(0).normal(size=(200, 5)).astype("f")
    (exact, task), (coarse, _) = (
        method_and_task("feduhd", x, [0] * 200, wire_bits=b, removal="off") for b in (0, 3)
    )
    expected, step = exact.steps(1)[0].local(exact.init(), task).arrays["sums"], coarse.steps(1)[0]
    upload = step.local(exact.init(), task)
    errors = np.abs(step.receive(upload, {}, "0").arrays["sums"] - expected).max(axis=1)
    assert np.abs(upload.arrays["sums"]).max() == 3 and errors.any()
    assert (errors <= upload.arrays["sums-steps"] / 2).all()


def test_an_empty_cluster_is_revived_beside_the_loosest():
    tight, loose = 9 * starting_clusters(0, 1, 200)[0], np.random.default_rng(0).integers(-3, 4, 200)
    sums = total(18, server_round=2, sums=[tight, loose, 0 * loose], sizes=[9, 9, 0])
    first, *halves = FedUhd(3, revive=True).update({"clusters": np.ones((3, 200), int)}, sums)["clusters"]
    assert (first == tight).all() and (halves[0] != halves[1]).any()
    assert all(unit_rows(1.0 * half) @ unit_rows(1.0 * loose) > 0.95 for half in halves)


def test_adaptive_merges_and_drops_in_one_round():
    sums = total(
        36,
        server_round=2,
        sums=[[9, 9, 0], [0, 0, 9], [0, 0, 9], [9, -9, 0], [0, 0, 0]],
        sizes=[9, 9, 9, 9, 0],
    )
    clusters = FedUhd(64, cluster_price=0.02).update({"clusters": np.ones((5, 3), int)}, sums)["clusters"]
    assert sorted(clusters[:3].tolist()) == [[0, 0, 18], [9, -9, 0], [9, 9, 0]] and not clusters[3:].any()


def test_adaptive_splits_a_mixed_cluster_from_sums_alone():
    rng = np.random.default_rng(0)
    x = (np.eye(30)[np.arange(90) % 3] + rng.normal(0, 0.1, (90, 30)) + 0.05).astype("f")
    method, task = method_and_task(
        "feduhd", x, [0] * 90, num_clusters="adaptive", local_steps=1, removal="off", cluster_price=0.2
    )
    state = method.init()
    state["clusters"][1:] = 0
    for server_round in range(2, 12):
        (step,) = method.steps(server_round)
        sent, running = step.broadcast(state), FixedPointSum(step.up(90))
        running.add(step.local(sent, task).arrays)
        state = step.update(state, total(90, server_round=server_round, **running.total()))
    assert state["clusters"].any(axis=1).sum() == 3


@pytest.mark.parametrize("groups", [3, 9])
def test_adaptive_finds_the_number_of_well_separated_groups(groups):
    rng, labels = np.random.default_rng(0), np.arange(360) % groups
    x = np.eye(30)[labels] + rng.normal(0, 0.03, (360, 30))
    np.savez("x.npz", x_train=x, y_train=labels, x_test=x, y_test=labels)
    summary = train(
        strategy="feduhd",
        dataset="arrays",
        data_dir="x.npz",
        scaling="centre",
        num_clusters="adaptive",
        num_rounds=6,
    )
    assert (
        summary["cluster_count"] == history(summary)[-1]["cluster_count"] == groups
        and summary["accuracy"] == 1
    )
    assert len(fedsense.load_model(summary["output_dir"]).labels) == groups


def test_a_local_start_leaves_no_cluster_empty_and_is_for_round_1_only():
    x = (5 + np.random.default_rng(0).normal(size=(200, 8))).astype("f")

    def used(**settings):
        method, client = method_and_client(
            "feduhd", x, np.full(200, -1), local_steps=1, min_count=1, **settings
        )
        return np.count_nonzero(client.train(method.init()).arrays["sizes"])

    assert used() == 12 and used(start="shared") == used(server_round=2) < 12
