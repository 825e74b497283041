"""`adapt` and `init-model`: the life of a model after its first run."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import fedsense
from common.settings import Settings
from common.store.model_file import Timing
from fedsense.research.datasets import watch
from fedsense.store.run_folder import open_model
from feduhd_app.naming import keeping_names
from tests.days import TAUGHT, day, windows_of
from tests.helpers import ROOT, command, edit, model_arrays, snapshot, train


@pytest.mark.slow
def test_adapting_helps_a_real_new_wearer():
    model = fedsense.load_model(
        train(strategy="pooled", exclude_devices="2,3,4,5", partition="subject")["output_dir"]
    )
    test, gains = watch.load(Settings(), for_features=False).test, []
    for own in (test.take(test.subjects == person) for person in (9, 10)):
        names = np.array(model.labels)[own.y]
        given = np.concatenate([np.flatnonzero(own.y == label)[:6] for label in range(7)])
        models = (model, model.adapt(own.x), model.adapt(own.x[given], names[given]))
        gains.append([np.delete(each.predict(own.x) == names, given).mean() for each in models])
    shared, unlabelled, labelled = np.mean(gains, axis=0)
    assert unlabelled > shared and labelled > shared + 0.02


def test_a_new_label_adds_a_class_and_harms_no_other(pooled, wearer):
    model, (windows, labels) = fedsense.load_model(pooled), wearer
    waving = 3 * windows[15:30, ::-1]
    before = model.predict_proba(windows)
    adapted = model.adapt(waving[:5], ["Waving"] * 5).adapt(windows[:3], ["STANDING", "", None])
    assert adapted.labels == (*model.labels, "Waving") and set(model.predict(waving)) == {"unknown"}
    assert (
        set(adapted.predict(waving[5:])) == {"Waving"}
        and adapted.predict(windows).tolist() == labels.tolist()
    )
    np.testing.assert_array_equal(model.predict_proba(windows), before)


def test_one_activity_without_labels_is_not_spread_over_others(pooled, wearer):
    windows, labels = wearer
    assert fedsense.load_model(pooled).adapt(windows[15:30]).predict(windows).tolist() == labels.tolist()


@pytest.mark.parametrize(
    ("change", "labels", "message"),
    [
        (lambda x: x[:0], None, "no windows"),
        (lambda x: 9.81 * x, None, "Check its units"),
        (lambda x: x[:, :2], None, "shape"),
        (lambda x: x, ["walking"], "45 windows, but 1 labels"),
        (lambda x: x[:7], "walking", "a name for each window"),
        (lambda x: x[:2], [0, 1], "not numbers"),
    ],
)
def test_bad_input_to_adapt_is_named(pooled, wearer, change, labels, message):
    with pytest.raises(fedsense.FedsenseError, match=message):
        fedsense.load_model(pooled).adapt(change(wearer[0]), labels)


@pytest.mark.parametrize("name", ["fedrepa", "feduhd"])
def test_a_model_that_cannot_adapt_says_how_to_retrain(recordings, name):
    with pytest.raises(fedsense.FedsenseError, match="Train again on labelled windows with strategy=pooled"):
        command("adapt", ROOT / "tests/fixtures/format-1" / name, recordings)


def test_the_command_keeps_the_shared_model_and_says_what_it_gained(pooled, recordings):
    shutil.copytree(pooled, "run")
    edit(
        Path(shutil.copytree(recordings / "ann", "ann"), "day-1.csv"),
        lambda f: f.replace({"running": "jogging"}),
    )
    before = snapshot("run")
    said = command("adapt", "run", "ann")
    assert "90 windows, 90 of them labelled" in said and "New classes: jogging" in said
    assert "Accuracy went from 66.7% to 100.0%" in said and before.items() < snapshot("run").items()
    assert (
        json.loads(command("evaluate", "run/model-adapted.safetensors", "ann", "--json"))["accuracy"] > 0.95
    )
    assert "too few labels" in command("adapt", "run", "ann", "label-column=none", "-o", "own.safetensors")
    with pytest.raises(fedsense.FedsenseError, match="which is kept"):
        command("adapt", "run", "ann", "-o", "run/model.safetensors", "--force")


@pytest.fixture
def later(recordings):
    """Other devices, on which running has given way to a new activity."""
    for path in Path(shutil.copytree(recordings, "later")).glob("*/*.csv"):
        edit(
            path,
            lambda f: f.assign(acc_x=f["acc_x"] - 2 * (f["label"] == "running")).replace(
                {"running": "diving"}
            ),
        )
    return Path("later")


def test_pooled_goes_on_with_a_new_class_and_keeps_one_that_is_gone(pooled, later, wearer):
    before = snapshot(pooled)
    summary = train(init_model=pooled, data_dir=later)
    assert summary["strategy"] == "pooled" and summary["accuracy"] == 1 and snapshot(pooled) == before
    model = fedsense.load_model(summary["output_dir"])
    assert model.labels == ("diving", "running", "sitting", "standing", "walking")
    assert model.predict(wearer[0]).tolist() == wearer[1].tolist()


def test_a_network_starts_from_the_old_weights_and_keeps_a_class_that_is_gone(recordings, later):
    first = train(dataset="recordings", data_dir=recordings, preset="paper", window=64)
    summary = train(init_model=first["output_dir"], data_dir=later, num_rounds=1, learning_rate=1e-12)
    assert summary["classes"] == ["diving", *first["classes"]] and summary["preset"] == "paper"
    old, new = model_arrays(first)["weights"], model_arrays(summary)["weights"]
    np.testing.assert_allclose(new[: -5 * 129], old[: -4 * 129], atol=1e-6)
    # The first class is the new one, and the other four have kept their biases.
    np.testing.assert_allclose(new[-4:], old[-4:], atol=1e-6)


def test_feduhd_keeps_its_clusters_names_with_another_seed_and_more_clusters(recordings, wearer):
    unlabelled = {"dataset": "recordings", "data-dir": recordings, "label-column": "none"}
    stored = open_model(
        Path(train(unlabelled, strategy="feduhd", num_clusters=4, num_rounds=5)["output_dir"])
    )
    Path("named.safetensors").write_bytes(replace(stored, names=("a", "b", None, "d")).pack())
    same = train(unlabelled, init_model="named.safetensors", seed=1)
    first, second = fedsense.load_model("named.safetensors"), fedsense.load_model(same["output_dir"])
    assert second.labels == first.labels and (first.predict(wearer[0]) == second.predict(wearer[0])).all()
    wider = fedsense.load_model(
        train(unlabelled, init_model="named.safetensors", num_clusters=6)["output_dir"]
    )
    assert wider.labels == (*first.labels, "cluster-4", "cluster-5")


def test_a_kept_name_gives_way_only_to_a_new_activity():
    assert keeping_names(["Sit", "Walk", None, "Run"], ["walk", "swim", "sit", None, "run"]) == (
        "Sit", "swim", "Sit", "Run", "Run",
    )  # fmt: skip


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"window": 64}, "trained with window=128"),
        ({"orientation": "any"}, "trained with orientation=fixed"),
        ({"channels": "acc_x,acc_y"}, "differ from the model's: it lacks acc_z"),
        ({"strategy": "feduhd"}, "cannot start from this model of pooled"),
        ({"init_model": "nowhere"}, "Cannot read the model"),
    ],
)
def test_other_samples_and_methods_are_refused(pooled, recordings, settings, message):
    with pytest.raises(fedsense.FedsenseError, match=message):
        train({"init_model": pooled, "data_dir": recordings}, settings)


@pytest.mark.parametrize(
    ("bouts", "bout_seconds", "cause"),
    [(TAUGHT, 5, "so brief"), ([("walk", 300), ("sit", 10)], 50, "a few activities fill")],
)
def test_without_labels_it_changes_nothing_where_it_may_do_harm(taught, bouts, bout_seconds, cause):
    stored = fedsense.load_model(taught)._stored
    timing = Timing(bout_seconds=dict.fromkeys(stored.labels, bout_seconds))
    model = fedsense.Model(replace(stored, timing=timing))
    with pytest.warns(UserWarning, match=f"left as it was, since .*{cause}"):
        adapted = model.adapt(windows_of(day(bouts, 9)))
    np.testing.assert_equal(adapted._stored.arrays, stored.arrays)
