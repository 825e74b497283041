"""Each device's accuracy, suspects, and scores that rest on too little."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import fedsense
from fedsense.methods.diagnosis.traits import TURNS, Traits
from fedsense.report.wording import headline_figures
from tests.helpers import assert_same_model, command, edit, make_windows, train, write_recordings

AXES = ["acc_x", "acc_y", "acc_z"]
POOLED = {"strategy": "pooled", "dataset": "recordings", "num-rounds": 1}
SHIFT = {"sitting": "walking", "standing": "running", "walking": "sitting", "running": "standing"}
FAULTS = {
    "stuck": lambda f: f.assign(acc_y=0.25),
    "units": lambda f: f.assign(**{axis: 256 * f[axis] for axis in AXES}),
    "axes": lambda f: f.assign(acc_y=-f["acc_y"], acc_z=-f["acc_z"]),
    "labels": lambda f: f.replace(SHIFT),
}


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    return write_recordings(tmp_path_factory.mktemp("fleet"), "abcdef")


def with_fault(fleet, fault, device="c"):
    folder = Path(shutil.copytree(fleet, "data"))
    edit(folder / device / "day-1.csv", FAULTS[fault])
    return folder


@pytest.mark.parametrize("strategy", ["pooled", "feduhd"])
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.slow
def test_a_planted_fault_is_named_with_its_cause_and_nothing_is_excluded(fleet, fault, strategy):
    events = []
    summary = train(POOLED, strategy=strategy, data_dir=with_fault(fleet, fault), events=events)
    assert list(summary["suspect_devices"]) == ["c"] and fault in summary["suspect_devices"]["c"]
    assert summary["devices"]["c"]["train"] > 0
    assert any("suspect device c" in event.get("text", "") for event in events)


def test_units_and_a_stuck_sensor_are_found_without_labels(fleet):
    edit(with_fault(fleet, "units") / "e/day-1.csv", FAULTS["stuck"])
    found = train(POOLED, strategy="feduhd", data_dir="data", label_column="none")["suspect_devices"]
    assert list(found) == ["c", "e"] and "units" in found["c"] and "stuck" in found["e"]


def test_sound_devices_with_other_activities_are_not_suspects(fleet, windows):
    assert train(POOLED, data_dir=fleet)["suspect_devices"] == {}
    assert train(windows, strategy="pooled", alpha=0.05)["suspect_devices"] == {}


def test_turning_traits_is_turning_the_windows():
    signal = np.random.default_rng(0).normal(size=(4, 7, 16)).cumsum(axis=2)
    order, signs = TURNS[29]
    turned = signal.copy()
    turned[:, 3:6] = signal[:, 3 + order] * signs[:, None]
    np.testing.assert_allclose(
        Traits.of(signal, 2).turned([1], order, signs).rows(), Traits.of(turned, 2).rows()
    )


def test_a_held_out_device_that_is_all_wrong_is_the_worst_by_name(fleet):
    summary = train(POOLED, data_dir=with_fault(fleet, "labels"), holdout_devices="c,d")
    assert summary["device_accuracy"] == pytest.approx({"c": 0, "d": 1}, abs=0.03)
    assert summary["window_accuracy"] == 0.5
    figures = headline_figures(summary)
    assert figures["Worst device"].startswith("c: ") and "new people" in figures["Accuracy"]
    assert "worst_client_accuracy" in summary and "Worst label mix" not in figures


def test_excluding_a_device_is_training_without_it(fleet, windows):
    (with_fault(fleet, "units") / "c/day-1.csv").write_text("not even, a table")
    excluded = train(POOLED, data_dir="data", exclude_devices="C")
    with pytest.raises(fedsense.FedsenseError, match="exclude-devices names z, but the devices are: a, b"):
        train(POOLED, data_dir="data", exclude_devices="z")
    shutil.rmtree("data/c")
    assert_same_model(excluded, train(POOLED, data_dir="data"))
    dealt = train(windows, strategy="pooled", exclude_devices="1")
    assert list(dealt["devices"]) == ["0", "2", "3"] and not dealt["missed_rounds"]


def test_warnings_reach_the_summary_and_outlast_a_resume(fleet):
    (with_fault(fleet, "stuck") / "g").mkdir()
    Path("data/g/video.mp4").touch()
    train(POOLED, strategy="feduhd", data_dir="data", output_dir="run")
    summary = train(output_dir="run", resume=True, num_rounds=2)
    assert sorted(text[:28] for text in summary["warnings"]) == [
        "Device c: c/day-1.csv is fla",
        "Device g has nothing readabl",
    ]
    assert list(summary["suspect_devices"]) == ["c"]


def by_person(train_people, test_people):
    arrays = dict(np.load(make_windows("data.npz")))
    people = {
        "subject_train": np.arange(120) // 4 % 3 + train_people,
        "subject_test": np.arange(40) // 20 + test_people,
    }
    np.savez("data.npz", **arrays, **people)
    return {"dataset": "arrays", "data-dir": "data.npz", "partition": "subject"}


@pytest.mark.parametrize(
    ("first", "sizes", "kind"), [(7, [20, 20, 0], "people"), (1, [0, 20, 20], "samples")]
)
def test_a_test_persons_samples_stay_together_and_with_their_own_device(first, sizes, kind):
    summary = train(by_person(0, first), strategy="pooled")
    assert [device["held_out"] for device in summary["devices"].values()] == sizes
    assert summary["scored_on"] == kind


@pytest.mark.slow
def test_the_folds_hold_out_each_person_once(fleet):
    held = [list(train(POOLED, data_dir=fleet, holdout_fold=fold)["device_accuracy"]) for fold in (1, 2, 3)]
    assert held == [["a", "d"], ["b", "e"], ["c", "f"]]
    summary = train(by_person(0, 7), strategy="pooled", holdout_fold=1)
    assert summary["evaluated"] == 40 + 20 and len(summary["devices"]) == 3


def test_local_only_is_scored_on_each_clients_own_mix(windows):
    summary = train(windows, strategy="local-only", alpha=0.01, num_rounds=5)
    assert summary["own_mix_accuracy"] > 0.9 > 0.6 > summary["final_accuracy"]
    assert {"Own label mix", "Worst label mix"} <= headline_figures(summary).keys()


def test_clusters_are_scored_by_their_names_first(fleet):
    summary = train(POOLED, strategy="feduhd", data_dir=fleet, num_rounds=4, num_clusters=3)
    sizes, figures = summary["device_evaluated"], headline_figures(summary)
    right = sum(summary["device_accuracy"][device] * size for device, size in sizes.items())
    assert right / sum(sizes.values()) == pytest.approx(summary["named_accuracy"], abs=1e-3)
    assert figures["Accuracy"].startswith(f"{summary['named_accuracy']:.1%} of the time by cluster names")
    assert figures["Majority vote"].startswith(f"{summary['accuracy']:.1%}")


@pytest.mark.parametrize(
    ("kept", "settings", "cause"),
    [
        ({"a": ["walking"]}, [], "too few classes"),
        ({"a": list(SHIFT)}, ["stride=16"], "too few devices"),
        (dict.fromkeys("ab", tuple(SHIFT)), ["holdout-fraction=0.05", "num-clusters=3"], "too few samples"),
        (
            dict.fromkeys("abcdef", tuple(SHIFT)),
            ["num-clusters=60", "stride=400"],
            "too little data for so many clusters",
        ),
    ],
)
def test_a_score_on_too_little_is_replaced_by_the_cause(fleet, kept, settings, cause):
    for path in Path(shutil.copytree(fleet, "data")).glob("*/*.csv"):
        own = kept.get(path.parent.name, [])
        edit(path, lambda f, own=own: f.assign(label=f["label"].where(f["label"].isin(own))))
    arguments = ["strategy=feduhd", "dataset=recordings", "data-dir=data", "num-rounds=2", "output-dir=run"]
    said = command("run", *arguments, "dimension=256", *settings)
    assert cause in said and "%" not in said
    page = Path("run/report.html").read_text()
    assert cause in page and "%</dd>" not in page and "%</td>" not in page
    assert json.loads(Path("run/summary.json").read_text())["accuracy"] is not None
