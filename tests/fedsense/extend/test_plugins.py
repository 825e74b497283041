"""examples/plugin, really installed, beside plug-ins that are broken."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fedsense
from fedsense import extend
from fedsense.fleet.loopback import LoopbackFleet
from tests.helpers import ROOT, assert_same_model, cli, differ, model_arrays, train

EXAMPLE = {"strategy": "example", "dataset": "example", "step-size": 0.5, "wave-count": 120, "num-rounds": 2}
ARGUMENTS = [f"{key}={value}" for key, value in EXAMPLE.items()]
BROKEN = """
[fedsense.methods]
crashes = crashing_plugin:Method
not-a-method = os:getcwd
clashes = clashing_plugin:Clashing
fails = clashing_plugin:Failing
[fedsense.datasets]
missing = no_such_module:Data
"""
CLASHING = """
from fedsense_example.method import *

class Clashing(NearestMean):
    class Options(MeanOptions):
        alpha: float = 1

class Failing(NearestMean):
    def init(self):
        return 1 / 0
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, ROOT / "examples/plugin"], check=True)
    (site / "crashing_plugin.py").write_text("raise RuntimeError('no licence')")
    (site / "clashing_plugin.py").write_text(CLASHING)
    (info := site / "broken-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: broken\nVersion: 1")
    (info / "entry_points.txt").write_text(BROKEN)
    return site


@pytest.fixture(autouse=True)
def installed(site, monkeypatch):
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)


@pytest.mark.slow
def test_the_example_is_short_learns_obeys_its_options_and_passes_the_checks():
    assert all(len(p.read_text().splitlines()) < 60 for p in (ROOT / "examples/plugin").glob("*/*.py"))
    summary = train(EXAMPLE)
    assert summary["accuracy"] > 0.9 and sum(d["train"] for d in summary["devices"].values()) == 120
    means = model_arrays(train(EXAMPLE, step_size=1))["centres"]
    np.testing.assert_allclose(model_arrays(summary)["centres"], 0.75 * means, atol=1e-9)
    assert differ(summary, train(EXAMPLE, wave_noise=1))
    extend.check_method("example", step_size=0.5)
    with pytest.raises(fedsense.FedsenseError, match="step-size=2 is not valid"):
        train(EXAMPLE, step_size=2)
    with pytest.raises(fedsense.FedsenseError, match="Did you mean 'step-size'"):
        train(EXAMPLE, step_sise=1)


def test_its_model_predicts_where_it_is_not_installed(recordings, monkeypatch):
    train(strategy="example", dataset="recordings", data_dir=recordings, output_dir="run")
    monkeypatch.delenv("PYTHONPATH")
    assert ",standing," in cli("predict", "run", recordings / "ann/day-1.csv").stdout


@pytest.mark.slow
def test_a_study_mixes_it_with_ours_without_warnings():
    Path("study.yaml").write_text("seeds: 2\ngrid: {strategy: [example, feduhd]}")
    done = cli("bench", "study.yaml", *ARGUMENTS[1:])
    assert "| example | 2/2 |" in done.stdout and "| feduhd | 2/2 |" in done.stdout
    assert "ignores" not in done.stderr


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"strategy": "crashes"}, "'crashes' .*from broken.*RuntimeError: no licence"),
        ({"strategy": "not-a-method"}, "'not-a-method' .*not a subclass"),
        ({"strategy": "clashes"}, "strategy=clashes declares 'alpha'"),
        ({"strategy": "fails"}, "'fails' stopped. ZeroDivisionError.*clashing_plugin.py, line 10"),
        ({"dataset": "missing"}, "'missing' .*No module named"),
        ({"strategy": "exmple"}, "Did you mean 'example'"),
    ],
)
def test_a_broken_plug_in_is_named_when_chosen(choice, message):
    with pytest.raises(fedsense.FedsenseError, match=message):
        fedsense.run(choice)


@pytest.mark.slow
def test_the_checks_find_chance_hidden_state_and_undeclared_arrays():
    from fedsense_example.method import MoveMeans, NearestMean

    class Random(NearestMean):
        def model(self, state):
            return super().model({"means": state["means"] + np.random.default_rng().random()})

    class Remembers(NearestMean):
        seen = 0

        def model(self, state):
            return super().model({"means": state["means"] + self.seen})

        def steps(self, server_round):
            self.seen += 1
            return super().steps(server_round)

    class Misshapen(MoveMeans):
        def local(self, arrays, task):
            return extend.Upload({"sums": np.zeros(2), "counts": np.zeros(3, int)}, 1)

    class Undeclared(NearestMean):
        def steps(self, server_round):
            return [Misshapen(super().steps(server_round)[0].shape, 1)]

    for method, fault in ((Random, "repeats"), (Remembers, "resumes"), (Undeclared, "'sums' has shape")):
        with pytest.raises(fedsense.FedsenseError, match=f"'{method.__name__}' fails .*{fault}"):
            extend.check_method(method)


@pytest.mark.slow
def test_it_gives_the_same_model_on_ray():
    cli("run", "--engine", "ray", *ARGUMENTS, "num-clients=3", "output-dir=ray")
    assert_same_model("ray", train(EXAMPLE, num_clients=3))


@pytest.mark.slow
def test_it_runs_on_a_fleet(monkeypatch):
    fleet = LoopbackFleet(Path("fleet").absolute(), ["ann", "bob"])
    monkeypatch.setenv("FLWR_HOME", str(fleet.server))
    with fleet:
        for device in ("ann", "bob"):
            (fleet.device_folder(device) / "data").mkdir(exist_ok=True)
            (fleet.device_folder(device) / "policy.toml").write_text("require-secure-sum = false")
            fleet.start_device(device)
        own = ("secure-sum=false", "join-timeout=200", "output-dir=run")
        done = cli("run", "--superlink", "fleet", *ARGUMENTS, *own)
    assert "2 devices, 240 training samples" in done.stderr and "100.0%" in done.stdout
    assert_same_model("run", fleet.device_folder("bob"))
