import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from sklearn.linear_model import Ridge as LibraryRidge

import fedsense
from common.agreement import Agreement, Layout
from common.models.linear import class_sums
from common.models.triads import find_triads
from common.settings import Settings
from fedsense.data.orientation import upright
from fedsense.engines.local import LocalGrid
from fedsense.methods.heads import ridge
from fedsense.methods.heads.calibration import TEMPERATURES, fitted_temperature
from fedsense.methods.heads.fixed_features import feature_count, fixed_features
from fedsense.store.run_folder import open_with_sums
from tests.helpers import cli, edit, make_windows, train

POOLED = {"strategy": "pooled", "num-rounds": "auto"}


def test_the_head_from_sums_is_scikit_learns_ridge():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(60, 5)) * [1, 2, 3, 0.01, 1] + 1, np.arange(60) % 4 % 3
    head = ridge.Ridge.of(class_sums([(x[:20], y[:20]), (x[20:], y[20:])], 3, 5, with_moments=True)).head()
    scaled = x / np.sqrt(x.var(axis=0) + ridge.LEAST_SPREAD**2)
    expected = LibraryRidge(ridge.STRENGTH * 60).fit(scaled, np.eye(3)[y]).predict(scaled)
    np.testing.assert_allclose(
        x @ head["head-weights"].T + head["head-biases"], ridge.GAIN * expected, atol=1e-4
    )


def test_the_fixed_features_keep_the_values_that_stored_models_need():
    windows = np.sin(np.arange(2 * 4 * 50).reshape(2, 4, 50) ** 1.5).astype("f")
    federation = Agreement(Layout(shape=(4, 50)), np.zeros(4, "f"), np.full(4, 0.7, "f"))
    triads = np.array([[0, 1, 2, 0]])
    features = fixed_features(windows, federation, triads)
    assert features.shape == (2, feature_count(federation.layout, triads))
    np.testing.assert_allclose(
        [part.mean() for part in np.array_split(features[1], 6)],
        [0.3012, 0.6684, 0.6698, 0.6857, 0.2095, -0.0072],
        atol=1e-4,
    )
    assert feature_count(Layout(shape=(256, 128)), triads) == 1400


def test_the_model_is_the_same_however_the_data_is_split(windows):
    x = np.load(windows["data-dir"])["x_test"]
    splits = [{"num-clients": 1}, {"num-clients": 7, "alpha": 0.01}, {"partition": "iid", "seed": 1}]
    first, *others = (
        fedsense.load_model(train(windows, POOLED, s)["output_dir"]).predict_proba(x) for s in splits
    )
    for other in others:
        np.testing.assert_allclose(other, first, atol=1e-3)


def test_it_takes_three_steps_beside_inspection_and_scoring(windows):
    kinds = []

    class CountingGrid(LocalGrid):
        def push_messages(self, messages):
            kinds.append(messages[0].metadata.message_type)
            return super().push_messages(messages)

    summary = train(windows, POOLED, grid_class=CountingGrid)
    steps = [
        kind for kind in kinds if kind not in ("query.roll_call", "query.inspect", "query.report", "evaluate")
    ]
    assert steps == ["query.scale", "query.calibrate", "query.calibrate"] and summary["accuracy"] == 1


@pytest.mark.slow
def test_it_trains_predicts_and_adapts_without_pytorch(recordings):
    run = ["run", "strategy=pooled", "dataset=recordings", f"data-dir={recordings}", "output-dir=run"]
    for arguments in (run, ["adapt", "run", recordings / "ann"], ["evaluate", "run", recordings]):
        done = cli(*arguments, without="torch")
    assert "Macro F1" in done.stdout


def test_images_are_refused():
    with pytest.raises(fedsense.FedsenseError, match="not images"):
        train(POOLED, dataset="arrays", data_dir=make_windows("x.npz", shape="images"))


@pytest.mark.parametrize("strategy", ["pooled", "fedrepa"])
def test_devices_without_labels_take_part_when_labels_are_scarce(recordings, strategy):
    for path in Path(shutil.copytree(recordings, "data")).glob("*/*.csv"):
        is_kept = path.parent.name != "cy"
        edit(
            path, lambda f, is_kept=is_kept: f.assign(label=f["label"].where(is_kept & (f["time"] % 40 < 10)))
        )
    settings = {"strategy": strategy, "dataset": "recordings", "data-dir": "data", "holdout-fraction": 0}
    alone, helped = (
        open_with_sums(Path(train(settings, num_rounds=1, self_labelling=n)["output_dir"])).arrays[
            "head-counts"
        ]
        for n in (0, 2)
    )
    assert alone.sum() == 2 * 3 * 6
    # The labelled windows are raised to a quarter of the weight of the others.
    assert helped.sum() == pytest.approx(1.25 * (2 * 3 * 22 + 92))


def test_own_labels_even_out_classes_that_are_present_and_add_none():
    leaning = np.column_stack([np.zeros(100), np.linspace(-6, 2, 100), np.full(100, -9)])
    shares = np.array([0.48, 0.48, 0.04])
    assert np.bincount(leaning.argmax(axis=1)).tolist() == [75, 25]
    assert 30 < np.bincount(ridge.own_labels(leaning, shares))[1] < 50
    assert not ridge.own_labels(leaning - [0, 6, 0], shares).any()


def test_the_temperature_by_hand():
    confidences = np.interp(np.log2(TEMPERATURES), [0, 2], [1, 0.5])
    # 0.9 squared, less 0.015, is 0.795, which the line reaches at 2^0.82.
    assert fitted_temperature(confidences, 0.9) == pytest.approx(2**0.82)


@pytest.mark.parametrize(
    ("channels", "expected"),
    [
        ("ax ay az wx wy wz", [[0, 1, 2, 0], [3, 4, 5, 0]]),
        ("x_gyro x_acc y_gyro y_acc z_gyro z_acc pulse", [[0, 2, 4, 1], [1, 3, 5, 1]]),
        ("body_acc_x body_acc_y body_acc_z gravity.x gravity.y gravity.z", [[0, 1, 2, 1], [3, 4, 5, 1]]),
        ("accel_column4 accel_column5 accel_column6 euler_x euler_y euler_z", [[0, 1, 2, 0]]),
        (
            " ".join(f"{unit}_{axis}" for unit in ("hand_acc", "ankle_acc", "ankle_gyro") for axis in "xyz"),
            [[0, 1, 2, 0], [3, 4, 5, 1], [6, 7, 8, 1]],
        ),
    ],
)
def test_triads_are_found_by_name(channels, expected):
    assert find_triads(channels.split(), Settings()).tolist() == expected


def test_an_upright_window_does_not_depend_on_how_the_sensor_was_turned():
    channels = ["ax", "ay", "az", "wx", "wy", "wz", "yaw", "pulse"]
    windows = np.random.default_rng(0).normal(size=(5, 8, 32)).cumsum(axis=2) + 3
    turned, turn = windows.copy(), Rotation.random(random_state=0).as_matrix()
    turned[:, :3], turned[:, 3:6], turned[:, 6] = turn @ windows[:, :3], turn @ windows[:, 3:6], 1
    first, second = (upright(each, find_triads(channels, Settings()), channels) for each in (windows, turned))
    np.testing.assert_allclose(first, second, atol=1e-8)
    np.testing.assert_allclose(first[:, 1:3].mean(axis=2), 0, atol=1e-8)
    np.testing.assert_allclose(np.linalg.norm(first[:, 3:6], axis=1), np.linalg.norm(windows[:, 3:6], axis=1))
    np.testing.assert_array_equal(first[:, 7], windows[:, 7])


@pytest.mark.parametrize("strategy", ["pooled", "fedrepa", "feduhd"])
def test_orientation_any_answers_alike_upside_down(windows, strategy):
    with pytest.raises(fedsense.FedsenseError, match="triads=acc_x"):
        train(windows, strategy=strategy, orientation="any")
    summary = train(windows, strategy=strategy, orientation="any", triads="channel_0,channel_1,channel_2")
    model, data = fedsense.load_model(summary["output_dir"]), np.load(windows["data-dir"])
    x = data["x_test"]
    assert (model.predict(x) == model.predict(x * [[-1], [-1], [1]])).all()
    assert (model.predict(x) == data["class_names"][data["y_test"]]).mean() > 0.7
