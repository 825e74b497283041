"""The run folder, and what users get for their mistakes."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fedsense
from common import errors
from fedsense import FedsenseError
from fedsense.store.run_folder import RunFolder
from tests.helpers import ROOT, assert_same_model, cli, differ, history, make_windows, snapshot, train


@pytest.fixture
def finished(windows):
    return train(windows, strategy="feduhd", preset="paper", output_dir="run")


@pytest.mark.slow
def test_the_run_folder_and_its_config_reruns_the_run(windows):
    result = fedsense.run(windows, num_rounds=2)
    names = {
        "config.yaml",
        "metrics.jsonl",
        "checkpoint.safetensors",
        "model.safetensors",
        "report.html",
        "summary.json",
    }
    assert names <= {path.name for path in result.output_dir.iterdir()}
    assert json.loads((result.output_dir / "summary.json").read_text()) == result.summary
    assert (result.summary["status"], result.summary["rounds"], len(history(result.output_dir))) == (
        "finished",
        2,
        2,
    )
    assert_same_model(result.output_dir, fedsense.run(result.output_dir / "config.yaml").output_dir)


def test_accuracy_is_the_mean_of_the_last_five_rounds_and_bytes_are_array_bytes(windows):
    summary = train(windows, strategy="fedavg", preset="paper", num_rounds=7)
    assert summary["accuracy"] == pytest.approx(
        np.mean([r["evaluation"]["accuracy"] for r in history(summary)[2:]])
    )
    weights = (8 * 3 + 1) * 32 + (4 * 32 + 1) * (32 + 64) + 65 * 128 + 129 * 4
    assert {record[key] for record in history(summary) for key in ("bytes_up", "bytes_down")} == {
        4 * weights * 4
    }
    # The calibration at the end sends the weights once more, and gets under 2 kB from each device.
    assert (
        summary["bytes_down"] == 8 * 4 * weights * 4 and 0 < summary["bytes_up"] - 7 * 4 * weights * 4 < 8000
    )


@pytest.mark.slow
def test_the_seed_matters_and_how_often_we_evaluate_does_not(windows):
    first = train(windows, num_rounds=7)
    assert_same_model(first, train(windows, num_rounds=7, evaluate_every=1))
    assert differ(first, train(windows, num_rounds=7, seed=1))


def test_methods_share_a_seeds_split(windows):
    digests = {
        train(windows, strategy=s, partition="dirichlet", num_rounds=1)["split_digest"]
        for s in ("fedavg", "feduhd")
    }
    assert len(digests) == 1


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"num-round": 3}, "'num-round' is not a setting. Did you mean 'num-rounds'?"),
        ({"strategy": "fedrep"}, "Did you mean 'fedrepa'?"),
        ({"preset": "Paper"}, "Did you mean 'paper'?"),
        ({"dataset": "uci_har"}, "Did you mean 'uci-har'?"),
        ({"alpha": -1}, "alpha=-1 is not valid"),
        ({"alpha": "nan"}, "alpha=nan is not valid"),
        ({"dimension": 10**9}, "less than or equal to 65536"),
        ({"data-dir": "nowhere"}, "nowhere does not exist"),
        ({"num-clients": 500}, "120 training samples cannot fill 500 clients. Lower num-clients."),
        ({"min-clients": 5}, "only 4 clients"),
        ({"partition": "subject"}, "needs subject ids"),
        ({"resume": True}, "There is no checkpoint to resume"),
    ],
)
def test_a_mistake_is_refused_before_any_work(windows, mistake, message):
    with pytest.raises(FedsenseError) as caught:
        fedsense.run(windows | mistake, output_dir="run")
    assert message in str(caught.value) and not Path("run").exists()


def test_a_run_that_never_began_does_not_block_its_folder(windows):
    with pytest.raises(FedsenseError, match="network=mlp cannot read windows"):
        train(windows, network="mlp", output_dir="run")
    assert train(windows, output_dir="run")["status"] == "finished"


def test_a_supervised_method_on_unlabelled_data_points_to_feduhd():
    np.savez("x.npz", x_train=np.random.default_rng(0).normal(size=(20, 4)))
    with pytest.raises(FedsenseError, match="use strategy=feduhd"):
        train(dataset="arrays", data_dir="x.npz")
    summary = train(dataset="arrays", data_dir="x.npz", strategy="feduhd", num_clusters=3)
    assert summary["accuracy"] is None and sum(cluster["size"] for cluster in summary["clusters"]) == 20
    assert all(1 <= cluster["devices"] <= 10 for cluster in summary["clusters"] if cluster["size"])


@pytest.mark.parametrize(
    ("absent", "settings", "extra"), [("torch", {}, "torch"), ("ray", {"engine": "ray"}, "simulation")]
)
def test_a_missing_extra_gives_the_install_command(monkeypatch, absent, settings, extra):
    monkeypatch.setattr(errors, "find_spec", lambda name: None if name == absent else True)
    with pytest.raises(FedsenseError, match=rf"pip install '\.\[{extra}\]'"):
        fedsense.run(**settings)


def refused_without_loss(message, *layers, **settings):
    before = snapshot("run")
    with pytest.raises(FedsenseError, match=message):
        train(*layers, output_dir="run", **settings)
    assert snapshot("run") == before


def test_a_used_folder_is_never_overwritten(windows, finished):
    refused_without_loss("is not empty.*resume=true", windows)


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-9], lambda data: data[:-1] + bytes([data[-1] ^ 1]), lambda _: b""]
)
def test_a_damaged_checkpoint(finished, damage):
    path = Path("run/checkpoint.safetensors")
    path.write_bytes(damage(path.read_bytes()))
    refused_without_loss("is damaged.*Nothing was changed", resume=True)


def test_a_resume_with_other_data_or_settings(finished):
    refused_without_loss(
        "not what the run began with", resume=True, data_dir=make_windows("other.npz", train=121)
    )
    refused_without_loss(r"seed=1 \(it was 0\)", resume=True, seed=1)
    refused_without_loss("already has 3 rounds", resume=True, num_rounds=2)


def test_a_moved_run_resumes_and_a_cut_metrics_line_is_mended(windows, finished):
    Path("run").rename("moved")
    with Path("moved/metrics.jsonl").open("a") as file:
        file.write('{"round": 4, "dev')
    resumed = train(output_dir="moved", resume=True, num_rounds=5)
    assert [record["round"] for record in history(resumed)] == [1, 2, 3, 4, 5]
    assert_same_model(resumed, train(windows, strategy="feduhd", preset="paper", num_rounds=5))


def test_a_run_stopped_after_its_last_checkpoint_is_finished_by_resume(finished):
    Path("run/model.safetensors").rename("model.safetensors")
    resumed = train(output_dir="run", resume=True)
    assert_same_model(resumed, ".")
    assert resumed["bytes_up"] == finished["bytes_up"]


def test_two_runs_cannot_share_a_folder(finished):
    with RunFolder(Path("run")).locked():
        refused_without_loss("Another run is still writing", resume=True)


@pytest.mark.parametrize(
    ("samples", "message"),
    [(np.zeros((2, 32, 3)), r"shape \(n, 3, 32\)"), (np.full((1, 3, 32), np.nan), "NaN")],
)
def test_predict_refuses_bad_samples(finished, samples, message):
    with pytest.raises(FedsenseError, match=message):
        fedsense.load_model("run").predict(samples)


@pytest.mark.slow
def test_the_command_line_shows_progress_and_fails_in_one_line(windows):
    Path("run.yaml").write_text(
        f"dataset: arrays\ndata_dir: {windows['data-dir']}\nremoval: off\nnum-rounds: 9\n"
    )
    done = cli("run", "--config", "run.yaml", "strategy='feduhd'", "num-rounds=2")
    assert "round   2  10 devices" in done.stderr and "Finished 2 rounds" in done.stdout
    assert cli("run", "sed=1", code=1).stderr == "Error: 'sed' is not a setting. Did you mean 'seed'?\n"


def test_checking_and_predicting_do_without_flower():
    """Importing it would cost a small device 30 MB, and delay a stream's first answer."""
    run, data = ROOT / "tests/fixtures/format-2/recordings-run", ROOT / "tests/fixtures/format-1/recordings"
    for arguments in (["check", data, "window=32"], ["predict", run, data / "ann"]):
        assert cli(*arguments, without="flwr").stdout


@pytest.mark.slow
def test_feduhd_on_sensors_imports_neither_torch_nor_ray(recordings):
    script = (
        "import sys, fedsense\n"
        "result = fedsense.run(strategy='feduhd', dataset='recordings', "
        f"data_dir='{recordings}', num_rounds=2)\n"
        f"list(fedsense.load_model(result.model_path).predict_recording('{recordings}/ann/day-1.csv'))\n"
        "fedsense.run(strategy='feduhd', num_rounds=1)\n"
        "print(sorted({'torch', 'ray', 'seglearn'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"
