import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import fedsense
from fedsense.methods import METHODS
from tests.helpers import assert_same_model, history, make_windows, model_arrays, train

SMALL = {"dataset": "arrays", "dimension": 128, "num-clusters": 5}


@pytest.fixture(scope="module")
def image_encoder(tmp_path_factory):
    """An untrained ResNet-18, as a user's own weights file."""
    from torchvision.models import resnet18

    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("encoder") / "resnet18.safetensors"
    save_file(resnet18().state_dict(), path)
    return {"encoder-weights": path, "image-size": 32}


@pytest.mark.parametrize("shape", ["windows", "vectors", "images"])
@pytest.mark.parametrize("strategy", METHODS)
def test_runs_on_every_shape_with_one_sample_clients(strategy, shape, image_encoder):
    path = make_windows("data.npz", train=5, classes=3, shape=shape)
    summary = train(SMALL, image_encoder, strategy=strategy, data_dir=path, num_clients=4, num_rounds=2)
    assert 0 <= summary["accuracy"] <= 1 and summary["evaluated"] == 40 and not summary["missed_rounds"]
    assert strategy == "central" or min(device["train"] for device in summary["devices"].values()) == 1
    assert all(np.isfinite(array).all() for array in model_arrays(summary).values())


@pytest.mark.parametrize("preset", ["paper", "best"])
@pytest.mark.parametrize("strategy", METHODS)
def test_resumes_exactly_with_its_own_state(windows, strategy, preset):
    settings = {"strategy": strategy, "preset": preset, "fraction-train": 0.7, "evaluate-every": 1}
    straight = train(windows, settings, num_rounds=4)
    train(windows, settings, num_rounds=2, output_dir="run")
    resumed = train(output_dir="run", resume=True, num_rounds=4)
    assert_same_model(straight, resumed)
    assert history(straight)[-1]["evaluation"]["loss"] == history(resumed)[-1]["evaluation"]["loss"]


@pytest.mark.parametrize("strategy", sorted(set(METHODS) - {"local-only"}))
def test_the_model_file_reproduces_the_last_evaluation(windows, strategy):
    summary = train(windows, strategy=strategy, unknown_quantile=0)
    data = np.load(windows["data-dir"])
    confusion = np.zeros_like(summary["confusion"])
    np.add.at(
        confusion,
        (data["y_test"], fedsense.load_model(summary["output_dir"]).predict_index(data["x_test"])),
        1,
    )
    assert confusion.tolist() == summary["confusion"]


@pytest.mark.parametrize("preset", ["paper", "best"])
@pytest.mark.parametrize("strategy", ["fedrepa", "feduhd"])
@pytest.mark.parametrize(
    "case",
    [{"classes": 2}, {"classes": 4, "train": 3}, {"classes": 4, "train": 40}],
    ids=["two classes", "unreported class", "one-class clients"],
)
def test_edge_cases_give_no_nan(strategy, preset, case):
    path = make_windows("data.npz", **case)
    summary = train(
        SMALL, strategy=strategy, preset=preset, data_dir=path, num_clients=3, alpha=0.001, sam="encoder"
    )
    assert all(np.isfinite(array).all() for array in model_arrays(summary).values())
    assert all(np.isfinite(record.get("loss", 0)) and record["devices"] == 3 for record in history(summary))


@pytest.mark.parametrize(("strategy", "floor"), [("fedrepa", 0.65), ("feduhd", 0.55)])
def test_learns_on_real_recordings(strategy, floor):
    assert train(strategy=strategy, num_rounds=5)["final_accuracy"] > floor  # chance is 1 in 7


def test_resnet18_runs():
    path = make_windows("data.npz", train=4, shape="images")
    summary = train(SMALL, data_dir=path, network="resnet18", preset="paper", num_clients=2, num_rounds=2)
    assert model_arrays(summary)["weights"].size > 11_000_000 and summary["evaluated"] == 40
