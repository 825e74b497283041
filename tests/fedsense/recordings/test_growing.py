"""A logger that keeps writing, and runs of a release that read less well."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import fedsense
from common.errors import FedsenseError
from fedsense.client_app import app
from fedsense.config.resolve import resolve_settings
from fedsense.engines.local import LocalGrid
from fedsense.fleet.synthetic import write_recording
from fedsense.serve import serve
from tests.helpers import ROOT, assert_same_model, model_arrays, snapshot, train

SETTINGS = {
    "strategy": "feduhd",
    "dataset": "recordings",
    "data-dir": "data",
    "num-rounds": 4,
    "join-timeout": 0,
}
DEVICES = ("ann", "bob", "cy")

FORMAT_1 = ROOT / "tests/fixtures/format-1"


@pytest.fixture
def undisturbed(recordings):
    shutil.copytree(recordings, "data")
    return train(SETTINGS)


def keep_logging():
    """Add rows, of which the last is unfinished, and a file, and lose the parsed signal."""
    with Path("data/bob/day-1.csv").open("a") as file:
        file.write("\n" + "".join(f"{200 + n / 50},0.5,0.{n},1,dancing\n" for n in range(300)) + "206.0,0.")
    day = len(list(Path("data/ann").iterdir())) + 1
    write_recording(Path(f"data/ann/day-{day}.csv"), 10 + day)
    shutil.rmtree("cache", ignore_errors=True)


def on_fleet(after_round=lambda: None, **settings):
    nodes = [
        {"device-id": name, "data-dir": f"data/{name}", "state-dir": "state", "cache-dir": "cache"}
        for name in DEVICES
    ]
    grid = LocalGrid(nodes, [app])
    try:
        listener = lambda event: event["event"] in ("start", "round") and after_round()  # noqa: E731
        return serve(grid, resolve_settings(SETTINGS | settings), listener, report=False)
    finally:
        grid.close()


@pytest.mark.slow
def test_a_device_trains_on_its_files_as_they_were_at_the_roll_call(undisturbed):
    on_fleet(keep_logging, **{"output-dir": "run", "num-rounds": 3})
    summary = on_fleet(keep_logging, **{"output-dir": "run", "resume": True})
    assert summary["missed_rounds"] == {} and summary["split_digest"] == undisturbed["split_digest"]
    assert_same_model(summary, undisturbed)
    assert "dancing" in on_fleet()["classes"]


def test_a_simulation_resumes_on_them_too(undisturbed):
    train(SETTINGS, output_dir="run", num_rounds=3, cache_dir="cache")
    keep_logging()
    shutil.copytree("data/ann", "data/dee")
    Path("data").rename("moved")
    assert_same_model(train(output_dir="run", resume=True, num_rounds=4, data_dir="moved"), undisturbed)


@pytest.mark.parametrize(
    "run", [on_fleet, lambda **settings: train(SETTINGS, settings)], ids=["fleet", "simulation"]
)
def test_a_file_that_was_edited_is_refused_until_it_is_restored(undisturbed, run):
    run(**{"output-dir": "run", "num-rounds": 3})
    keep_logging()
    path, before = Path("data/bob/day-1.csv"), snapshot("run")
    content = path.read_text()
    path.write_text(content.replace("walking", "strolls"))
    with pytest.raises(fedsense.FedsenseError, match=r"bob.* is not what the run began with"):
        run(**{"output-dir": "run", "resume": True})
    assert snapshot("run") == before
    path.write_text(content)
    assert_same_model(run(**{"output-dir": "run", "resume": True}), undisturbed)


def test_a_device_reads_no_label_file_outside_its_folder(undisturbed):
    Path("secret.csv").write_text("start,end,label\n0,50,secret\n")
    with pytest.raises(fedsense.FedsenseError, match="within its data-dir"):
        on_fleet(**{"label-file": str(Path("secret.csv").absolute())})


def test_a_run_of_format_2_resumes_on_the_windows_that_it_began_with():
    fixtures = ROOT / "tests/fixtures/format-2"
    shutil.copytree(fixtures / "recordings-run", "run")
    shutil.copytree(FORMAT_1 / "recordings", "data")
    with np.load(fixtures / "recordings-expected.npz") as expected:
        assert [p.label for p in fedsense.load_model("run").predict_recording("data/ann")] == expected[
            "labels"
        ].tolist()
        for rounds in (3, 4):  # the second starts from a checkpoint of today's format
            train(output_dir="run", resume=True, data_dir="data", num_rounds=rounds)
        for name in set(expected.files) - {"labels"}:
            np.testing.assert_allclose(model_arrays("run")[name], expected[name], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(("name", "data"), [("clean-run", "clean"), ("people-run", "people.npz")])
def test_a_run_of_format_1_resumes_on_todays_reader(name, data):
    shutil.copytree(FORMAT_1 / name, "run")
    for rounds in (3, 4):
        train(output_dir="run", resume=True, data_dir=FORMAT_1 / data, num_rounds=rounds)
    np.testing.assert_array_equal(model_arrays("run")["clusters"], np.load(FORMAT_1 / "resumed.npz")[name])


def test_a_run_that_format_1_misread_predicts_and_its_resume_names_init_model():
    """It stacked these sensors, took their counter for a channel, and read 62.5 Hz as 64."""
    shutil.copytree(FORMAT_1 / "recordings-run", "run")
    found = fedsense.load_model("run").predict_recording(FORMAT_1 / "recordings/ann/acc.csv")
    assert [each.label for each in found] == np.load(FORMAT_1 / "recordings-expected.npz")["labels"].tolist()
    before = Path("run/checkpoint.safetensors").read_bytes()
    with pytest.raises(FedsenseError, match=r"reads them into other windows.* init-model=\S+run"):
        train(output_dir="run", resume=True, data_dir=FORMAT_1 / "recordings", num_rounds=3)
    assert Path("run/checkpoint.safetensors").read_bytes() == before
