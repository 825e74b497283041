import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import fedsense
from common.errors import FedsenseError
from fedsense.fleet.synthetic import write_recording
from fedsense.methods.heads.earlier import KEPT_COUNTS, KEPT_MEANS, with_kept_classes
from tests.helpers import ROOT, assert_same_model, command, edit, model_arrays, slow, train, write_recordings

DEVICES = ("ann", "bob", "cy", "dee")


def pooled(**settings):
    return train({"strategy": "pooled", "num-rounds": 1, "data-dir": "study"}, settings)


def counts(run):
    return load_file(Path(run["output_dir"], "sums.safetensors"))["labelled-counts"].round().tolist()


def add_day(day, devices=DEVICES):
    for wearer, device in enumerate(devices):
        write_recording(Path("study", device, f"day-{day}.csv"), 10 * day + wearer)


@pytest.fixture
def first():
    write_recordings(Path("study"), DEVICES)
    return pooled()


@pytest.mark.parametrize("secure", [True, False])
@pytest.mark.slow
def test_the_same_folder_with_more_days_gives_the_model_of_a_fresh_run(first, secure):
    add_day(2)
    second, fresh = pooled(init_model=first["output_dir"], secure_sum=secure), pooled(secure_sum=secure)
    assert counts(second) == counts(fresh) != counts(first) and not second["warnings"]
    assert second["accuracy"] == pytest.approx(fresh["accuracy"], abs=0.01)
    assert counts(pooled(init_model=second["output_dir"])) == counts(fresh)


def test_receipts_of_format_3_still_know_their_windows():
    fixtures = ROOT / "tests/fixtures"
    settings = {"data_dir": fixtures / "format-1/recordings", "window": 32, "stride": 32}
    settings |= {"cross_validate": False, "holdout_fraction": 0}
    first = pooled(**settings)
    own = sorted(Path(first["output_dir"], "device-state").glob("receipt-*"))
    for stored, path in zip(sorted((fixtures / "format-3/receipts").iterdir()), own, strict=True):
        assert stored.name.split("-")[1] == path.name.split("-")[1]  # of the same device
        shutil.copyfile(stored, path)
    assert counts(pooled(init_model=first["output_dir"], **settings)) == counts(first)


@pytest.mark.slow
def test_a_file_that_has_grown_is_not_counted_twice():
    write_recordings(Path("whole"), DEVICES)
    for path in Path("whole").glob("*/*.csv"):
        jitter = np.random.default_rng(0).uniform(0, 0.002, len(pd.read_csv(path)))
        edit(path, lambda f, jitter=jitter: f.assign(**{f.columns[0]: f.iloc[:, 0] + jitter}))
    for path in shutil.copytree("whole", Path("study")).glob("*/*.csv"):
        edit(path, lambda frame: frame[: len(frame) * 9 // 10])
    second = pooled(init_model=pooled()["output_dir"], data_dir="whole")
    assert counts(second) == counts(pooled(data_dir="whole"))


@pytest.mark.slow
def test_a_device_that_is_away_stays_in_the_model_and_the_others_add_only_what_is_new(first):
    add_day(2, DEVICES[:3])
    everything = counts(pooled())
    Path("study/dee").rename("dee")
    second = pooled(init_model=first["output_dir"])
    assert counts(second) == everything and second["contributors"] == list(DEVICES)
    Path("study/ann").rename("study/anne")
    assert counts(third := pooled(init_model=second["output_dir"])) == everything
    Path("study/anne").rename("study/ann")
    Path("dee").rename("study/dee")
    assert counts(pooled(init_model=third["output_dir"])) == everything


def test_a_model_file_without_its_run_is_not_counted_twice_either(first):
    shutil.copy(Path(first["output_dir"], "model.safetensors"), "alone.safetensors")
    second = pooled(init_model="alone.safetensors")
    assert counts(second) == counts(first) and "no record of which recordings" in second["warnings"][0]
    assert "receipts" not in model_arrays(first)


def test_a_model_that_holds_an_excluded_device_is_rebuilt_or_refused(first):
    rebuilt = pooled(init_model=first["output_dir"], exclude_devices="dee")
    clusters = train(strategy="feduhd", data_dir="study", num_clusters=4, dimension=64, num_rounds=1)
    with pytest.raises(FedsenseError, match="has learnt from dee, whom this run leaves out"):
        train(init_model=clusters["output_dir"], data_dir="study", exclude_devices="DEE")
    shutil.rmtree("study/dee")
    assert_same_model(rebuilt, pooled())
    assert (
        fedsense.load_model(rebuilt["output_dir"]).contributors == DEVICES[:3] and not rebuilt["is_continued"]
    )


@pytest.mark.slow
def test_a_network_keeps_a_class_that_no_device_has_any_longer():
    write_recordings(Path("study"))
    shutil.copytree("study/ann", "ann")
    first = train(data_dir="study", window=64, num_rounds=1)
    for path in Path("study").glob("*/*.csv"):
        edit(path, lambda frame: frame[frame["label"] != "running"])
    second = train(init_model=first["output_dir"], data_dir="study", num_rounds=1)
    assert second["classes"] == first["classes"]
    assert json.loads(command("evaluate", second["output_dir"], "ann", "--json"))["accuracy"] > 0.9


def test_a_kept_class_gets_its_mean_and_the_scatter_of_the_others():
    # Two windows, at 1 and 3, have a scatter of 1 each. Four more at a mean of 10 add 4 * (100 + 1).
    sums = {"counts": np.array([2, 0]), "sums": np.array([[4.0], [0]]), "moments": np.array([10.0])}
    found = with_kept_classes(sums, {KEPT_COUNTS: np.array([7, 4]), KEPT_MEANS: np.array([[5.0], [10]])})
    assert [found[name].ravel().tolist() for name in sums] == [[2, 4], [4, 40], [414]]


@pytest.mark.parametrize("strategy", ["feduhd", *slow("pooled")])
def test_resuming_and_continuing_import_no_pytorch(recordings, strategy):
    script = f"""
import sys, fedsense
same = dict(strategy="{strategy}", data_dir="{recordings}")
fedsense.run(**same, output_dir="first", num_rounds=1)
fedsense.run(resume=True, output_dir="first", num_rounds=1 + ("{strategy}" == "feduhd"))
fedsense.run(**same, init_model="first", num_rounds=1)
print("torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
