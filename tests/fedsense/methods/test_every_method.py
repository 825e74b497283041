from pathlib import Path

import numpy as np
import pytest

import fedsense
from common.models.linear import solve_head
from fedsense.extend import check_method
from fedsense.registry import METHODS
from fedsense.store.run_folder import open_with_sums
from tests.helpers import (
    assert_same_model,
    history,
    make_windows,
    method_and_task,
    model_arrays,
    slow,
    train,
)

SMALL = {"dataset": "arrays", "dimension": 128, "num-clusters": 5}
SELF_SUPERVISED = ("simclr", "simsiam", "byol", "specloss", "orchestra")


ONE_OF_EACH_KIND = ("fedrepa", "feduhd", "pooled", "kmeans", "orchestra")
SWEEP = [*ONE_OF_EACH_KIND, *slow(*(name for name in METHODS if name not in ONE_OF_EACH_KIND))]


@pytest.mark.parametrize("strategy", SWEEP)
def test_passes_the_checks_that_plug_ins_must(strategy):
    assert check_method(strategy, dimension=128, num_clusters=5) is None


@pytest.mark.parametrize("strategy", [each for each in SWEEP if each != "pooled"])
def test_runs_on_images_with_one_sample_clients(strategy, image_encoder):
    path = make_windows("data.npz", train=5, classes=3, shape="images")
    summary = train(SMALL, image_encoder, strategy=strategy, data_dir=path, num_clients=4, num_rounds=2)
    assert 0 <= summary["accuracy"] <= 1 and summary["evaluated"] == 40 and not summary["missed_rounds"]
    assert strategy == "central" or min(device["train"] for device in summary["devices"].values()) == 1
    assert all(np.isfinite(array).all() for array in model_arrays(summary).values())


@pytest.mark.parametrize("strategy", [*SWEEP, "adaptive"])
def test_resumes_exactly_with_its_own_state(windows, strategy):
    own = {"strategy": strategy, "preset": "paper", "local-epochs": 1}
    if strategy == "adaptive":
        own = {"strategy": "feduhd", "num-clusters": "adaptive"}
    settings = own | {"fraction-train": 0.7, "evaluate-every": 1}
    straight = train(windows, settings, num_rounds=4)
    train(windows, settings, num_rounds=2, output_dir="run")
    resumed = train(output_dir="run", resume=True, num_rounds=4)
    assert_same_model(straight, resumed)
    assert history(straight)[-1]["evaluation"]["loss"] == history(resumed)[-1]["evaluation"]["loss"]


def test_a_run_folder_keeps_the_sums_that_its_head_was_solved_from(windows):
    arrays = open_with_sums(Path(train(windows, fixed_features=False)["output_dir"])).arrays
    head = np.append(*solve_head(*(arrays[f"head-{n}"] for n in ("counts", "sums", "moments")), 0.003))
    np.testing.assert_array_equal(arrays["weights"][-len(head) :], head.astype("f"))
    assert arrays["head-counts"].tolist() == [30] * 4


@pytest.mark.parametrize("strategy", METHODS)
def test_the_table_knows_the_methods_keys_and_few_methods_see_single_devices(strategy):
    method, _ = method_and_task(strategy, np.zeros((1, 5), "f"), [0], preset="best")
    assert method.Options is METHODS[strategy].options
    steps = [*method.steps(1), *method.finishing_steps(is_last=True), method.scoring()]
    sees = strategy in ("fedmedian", "krum", "fedtgp", "feddpa", "fedali", *SELF_SUPERVISED)
    assert any(step.sees_devices for step in steps) == sees


def test_an_ignored_key_is_checked_and_warned_of_and_changes_nothing(windows):
    own = {key: windows[key] for key in ("dataset", "data-dir")} | {"strategy": "kmeans", "num-rounds": 1}
    with pytest.warns(UserWarning, match="strategy=kmeans ignores learning-rate, dimension"):
        result = fedsense.run(own, learning_rate=0.01, dimension=64)
    assert_same_model(result.output_dir, train(own))
    with pytest.raises(fedsense.FedsenseError, match="learning-rate=-1 is not valid"):
        fedsense.run(own, learning_rate=-1)


@pytest.mark.parametrize("preset", ["paper", "best"])
@pytest.mark.parametrize("strategy", ["fedrepa", "feduhd"])
@pytest.mark.parametrize(
    "case",
    [{"classes": 2}, {"classes": 4, "train": 14}, {"classes": 4, "train": 40}],
    ids=["two classes", "rare classes", "one-class clients"],
)
@pytest.mark.slow
def test_edge_cases_give_no_nan(strategy, preset, case):
    path = make_windows("data.npz", **case)
    summary = train(
        SMALL, strategy=strategy, preset=preset, data_dir=path, num_clients=3, alpha=0.001, sam="encoder"
    )
    assert all(np.isfinite(array).all() for array in model_arrays(summary).values())
    assert all(np.isfinite(record.get("loss", 0)) and record["devices"] == 3 for record in history(summary))


@pytest.mark.parametrize(("strategy", "floor"), [("fedrepa", 0.85), ("feduhd", 0.64)])
def test_learns_on_real_recordings(strategy, floor):
    assert train(strategy=strategy, num_rounds=5)["final_accuracy"] > floor  # chance is 1 in 7


@pytest.mark.slow
def test_resnet18_runs():
    path = make_windows("data.npz", train=4, shape="images")
    summary = train(SMALL, data_dir=path, network="resnet18", preset="paper", num_clients=2, num_rounds=2)
    assert model_arrays(summary)["weights"].size > 11_000_000 and summary["evaluated"] == 40
