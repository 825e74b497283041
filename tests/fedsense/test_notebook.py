"""The API for notebooks: DataFrames, scikit-learn, and models as plain data."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_estimator

import fedsense
from tests.helpers import assert_same_model, command, sine_windows, train


@pytest.fixture(scope="module")
def frame(recordings):
    return fedsense.read(recordings)


@pytest.fixture(scope="module")
def data():
    numbers = np.arange(96) % 3
    return (
        sine_windows(numbers, np.random.default_rng(0)),
        np.array([-1, 5, 20])[numbers],
        np.arange(96) // 24,
    )


@pytest.mark.parametrize("strategy", ["pooled", "feduhd"])
@pytest.mark.slow
def test_a_frame_trains_and_scores_as_its_folder_does(recordings, frame, strategy):
    of_folder, of_frame = (
        fedsense.run(strategy=strategy, data_dir=recordings),
        fedsense.run(strategy=strategy, data=frame),
    )
    assert_same_model(of_folder.output_dir, of_frame.output_dir)
    assert of_frame.summary["contributors"] == ["ann", "bob", "cy"]
    assert not list(of_frame.output_dir.rglob("*.frame"))
    printed = json.loads(command("evaluate", of_folder.output_dir, recordings, "--json", "--smooth", 5))
    assert fedsense.evaluate(of_folder.model_path, recordings, smooth=5) == printed
    assert fedsense.evaluate(fedsense.load_model(of_frame.output_dir), frame, smooth=5) == printed


def test_a_users_own_frame_may_have_dates_other_spellings_and_any_names(frame):
    names = {"ann": "../up", "bob": "labels", "cy": "Ann/Acc"}
    own = pd.DataFrame(frame.drop(columns="recording").to_dict("list")).assign(
        device=lambda rows: rows["device"].map(names).astype("category"),
        time=lambda rows: pd.Timestamp("2026-03-01", tz="Europe/Paris") + pd.to_timedelta(rows["time"], "s"),
    )
    found = fedsense.run(strategy="pooled", data=own.rename(columns=str.title), holdout_devices="labels")
    assert found.summary["contributors"] == ["../up", "Ann/Acc"] and found.summary["evaluated"] == 90
    alone = fedsense.run(
        strategy="pooled", data=own[own["device"] == "labels"].drop(columns="device").set_index("time")
    )
    assert alone.summary["window_accuracy"] == 1 and list(alone.summary["devices"]) == ["data"]


def test_a_run_on_a_frame_resumes_with_that_frame(frame):
    fedsense.run(strategy="feduhd", data=frame, num_rounds=3, output_dir="run")
    fedsense.run(data=frame, num_rounds=4, output_dir="run", resume=True)
    assert_same_model("run", fedsense.run(strategy="feduhd", data=frame, num_rounds=4).output_dir)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda rows: rows[:0], "DataFrame with rows"),
        (lambda rows: rows.assign(device=None), "'device' has empty cells"),
        (lambda rows: rows.drop(columns="time"), "no time column"),
    ],
)
def test_a_frame_that_cannot_be_used_is_refused_with_the_cause(frame, change, cause):
    with pytest.raises(fedsense.FedsenseError, match=cause):
        fedsense.run(strategy="pooled", data=change(frame))


@pytest.mark.parametrize("settings", [{"strategy": "pooled"}, {"strategy": "feduhd", "num_clusters": 6}])
def test_the_classifier_fits_by_device_and_answers_with_the_users_labels(data, settings):
    x, y, devices = data
    fitted = fedsense.FederatedClassifier(**settings).fit(x, y, groups=devices)
    assert fitted.classes_.tolist() == [-1, 5, 20] and len(fitted.summary_["devices"]) == 4
    assert fitted.predict(x).tolist() == y.tolist() and np.allclose(fitted.predict_proba(x).sum(axis=1), 1)
    assert pickle.loads(pickle.dumps(fitted)).score(x, y) == 1 and not Path("runs").exists()
    copy = clone(fitted)
    assert copy.get_params() == settings and not hasattr(copy, "model_") and is_classifier(copy)
    assert len(copy.fit(x, y.astype(str)).summary_["devices"]) == 1 and copy.predict(x[:1]) == ["-1"]


@pytest.mark.slow
def test_the_classifier_works_in_cross_validation_and_a_grid_search(data):
    x, y, devices = data
    model, folds = fedsense.FederatedClassifier(strategy="feduhd", num_rounds=3), GroupKFold(2)
    assert cross_val_score(model, x, y, groups=devices, cv=folds, scoring="neg_log_loss").min() > -0.5
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(model, {"num_clusters": [1, 6]}, cv=folds, error_score="raise").fit(
            x, y, groups=devices
        )
    assert search.best_params_ == {"num_clusters": 6} and search.best_score_ == 1
    assert len(search.best_estimator_.summary_["devices"]) == 4


def test_a_pipeline_routes_groups_and_weights_to_the_classifier(data):
    x, y, devices = data
    with sklearn.config_context(enable_metadata_routing=True):
        steps = make_pipeline(FunctionTransformer(), fedsense.FederatedClassifier(strategy="pooled"))
        assert steps.fit(x, y, groups=devices).score(x, y) == 1
        assert steps.score(x, np.where(y == 5, 20, y), sample_weight=y == 5) == 0
    assert len(steps[-1].summary_["devices"]) == 4 and steps[-1].n_features_in_ == 3


@pytest.mark.slow
def test_scikit_learns_own_checks_pass_but_for_those_that_demand_its_wording():
    worded = "complex_data estimators_empty_data_messages estimators_nan_inf fit2d_1feature fit2d_1sample "
    worded += "fit2d_predict1d n_features_in_after_fitting requires_y_none supervised_y_2d"
    results = check_estimator(fedsense.FederatedClassifier(strategy="pooled"), on_fail=None, on_skip=None)
    failed = {each["check_name"].removeprefix("check_") for each in results if each["status"] == "failed"}
    assert len(results) > 50 and failed <= set(worded.split())
    x = np.random.default_rng(0).normal(size=(20, 3))
    fitted = fedsense.FederatedClassifier(strategy="pooled").fit(x, np.arange(20) % 2)
    for bad in (np.where(x > 1, np.nan, x), x.astype(complex), x[:, :0], x[0]):
        with pytest.raises(ValueError):
            fitted.predict(bad)
        with pytest.raises(ValueError):
            clone(fitted).fit(bad, np.arange(20) % 2)


def test_fedsense_does_not_import_scikit_learn():
    script = (
        "import sys, fedsense; fedsense.FederatedClassifier().get_params(); print('sklearn' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


@pytest.mark.parametrize("strategy", ["pooled", "feduhd", "fedrepa", "kmeans", "fedali"])
def test_a_model_pickles_also_after_it_has_predicted(recordings, strategy):
    model = fedsense.load_model(
        train(strategy=strategy, data_dir=recordings, orientation="any", num_rounds=1)["output_dir"]
    )
    x = np.random.default_rng(0).normal(0.5, 0.2, (5, *model.sample_shape))
    expected = model.predict_proba(x)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(x), expected)
