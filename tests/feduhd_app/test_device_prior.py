from pathlib import Path

import numpy as np
import pytest

from common.settings import read_yaml
from fedsense.config.resolve import with_defaults
from feduhd_app.device_prior import nearest_under_prior
from feduhd_app.options import FedUhdOptions
from tests.helpers import assert_same_model, differ, train

# Four samples are clearly in cluster 0. The last is nearer to cluster 1, by 1. The mean margin is 8.2.
DOTS, NORMS = np.array([[10.0, 0, 99]] * 4 + [[5, 6, 99]]), np.array([1, 1, 0])


def test_a_doubtful_sample_follows_the_others_once_the_weight_outweighs_its_gap():
    # It does not vote for itself, and the cluster of length 0 is not counted in the floor of 0.25.
    tipping = 1 / (8.2 * np.log(4.25 / 0.25))
    assert nearest_under_prior(DOTS, NORMS, 0.99 * tipping).tolist() == [0, 0, 0, 0, 1]
    assert nearest_under_prior(DOTS, NORMS, 1.01 * tipping).tolist() == [0, 0, 0, 0, 0]


def test_one_sample_or_one_cluster_has_nothing_to_lean_on():
    assert nearest_under_prior(DOTS[-1:], NORMS, 100).tolist() == [1]
    assert nearest_under_prior(DOTS, np.array([0, 1, 0]), 100).tolist() == [1] * 5


@pytest.mark.slow
def test_no_default_depends_on_the_split_or_on_the_data_sets_name(windows, recordings):
    def resolved(*layers):
        summary = train(*layers, strategy="feduhd", num_rounds=1, dimension=64, num_clusters="auto")
        config = read_yaml(Path(summary["output_dir"], "config.yaml"))
        return {key: config.get(key) for key in FedUhdOptions.own_keys()}

    default = resolved({"alpha": 0.1})
    assert default["device-prior"] == "0.0"
    for other in ({"partition": "subject"}, windows, {"dataset": "recordings", "data-dir": recordings}):
        assert resolved(other) == default
    assert with_defaults({"strategy": "feduhd", "dataset": "uci-har"}).flat()["start-factor"] == 4


@pytest.mark.slow
def test_users_data_gets_no_prior_unless_asked_and_then_only_after_round_two(windows, recordings):
    for data in (windows, {"dataset": "recordings", "data-dir": recordings}):
        default, off, on = (
            train(data, strategy="feduhd", num_clusters=20, device_prior=weight) for weight in ("auto", 0, 50)
        )
        assert_same_model(default, off)
        assert differ(off, on)
    assert_same_model(*(train(windows, strategy="feduhd", num_rounds=2, device_prior=w) for w in (0, 50)))
