import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

from common.arrays import cross_count
from common.models.clusters import spherical_kmeans
from common.models.linear import class_sums, solve_head
from common.nn.sensor_encoders import StridedConv
from fedsense.runtime import metrics


def test_scores_by_hand():
    counts = np.array([[5, 3, 0], [1, 0, 4], [0, 0, 0]])
    scores = metrics.scores(counts, np.array([[1, 0, 0], [1, 3, 9], [0, 0, 2]]), supervised=False)
    assert scores["accuracy"] == 12 / 13 and scores["hungarian_accuracy"] == 9 / 13
    assert scores["recall"] == [1, 0.8, None]
    assert scores["worst_client_accuracy"] == pytest.approx(0.25 * 1 + 0.75 * 0.8)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 4)), min_size=1, max_size=40))
def test_nmi_and_ari_from_counts_equal_scikit_learns(pairs):
    labels, clusters = np.array(pairs).T
    counts = cross_count(labels, clusters, (3, 5))
    assert metrics.normalised_mutual_information(counts) == pytest.approx(
        normalized_mutual_info_score(labels, clusters), abs=1e-9
    )
    assert metrics.adjusted_rand_index(counts) == pytest.approx(
        adjusted_rand_score(labels, clusters), abs=1e-9
    )


def test_the_pooled_head_is_scikit_learns_shrinkage_lda_under_any_split():
    rng = np.random.default_rng(0)
    labels = np.sort(rng.integers(3, size=90))
    features = rng.normal(size=(90, 5)) + labels[:, None]
    parts = [
        class_sums([(features[part], labels[part])], 4, 5, with_moments=True)
        for part in np.split(np.arange(90), [1, 40])
    ]
    weights, biases = solve_head(*(sum(part[name] for part in parts) for name in parts[0]), shrinkage=0.2)
    reference = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.2).fit(features, labels)
    np.testing.assert_allclose(weights[:3], reference.coef_)
    np.testing.assert_allclose(biases[:3], reference.intercept_)
    assert 3 not in (features @ weights.T + biases).argmax(axis=1)  # nobody reported it


def test_strided_conv_is_a_convolution():
    layer, signal = StridedConv(3, 5, stride=4), torch.randn(2, 30, 3)
    kernel = layer.kernel.weight.view(5, 8, 3).transpose(1, 2)
    padded = torch.nn.functional.pad(signal.transpose(1, 2), (0, 2))
    torch.testing.assert_close(
        layer(signal).transpose(1, 2), torch.conv1d(padded, kernel, layer.kernel.bias, stride=4)
    )


def test_spherical_kmeans_groups_by_direction_whatever_the_lengths():
    points = np.array([[1, 0.1], [50, -1], [0, 2], [0.1, 9], [-3, -3]])
    ids = spherical_kmeans(points, 3, np.random.default_rng(0), starts=5)
    assert ids[0] == ids[1] and ids[2] == ids[3] and len(set(ids)) == 3
    assert len(set(spherical_kmeans(points[:1], 3, np.random.default_rng(0)))) == 1
