"""What our dependencies would do if left to themselves."""

import json
import os
import pickle
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import fedsense
from fedsense.environment import switches
from fedsense.fleet.plan import make_plan
from fedsense.fleet.scripts import node_script
from tests.helpers import assert_same_model, cli, command, train

LOOPBACK = "localhost,127.0.0.1,::1"


@pytest.fixture
def dead_proxy():
    """An environment whose web proxy is a port of ours on which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        own = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
        yield own | dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), address)


@pytest.mark.parametrize(
    ("address", "added"),
    [
        ("hub.local:9092", ",hub.local"),
        ("superlink:9092", ",superlink"),
        ("10.1.2.3:80", ",10.1.2.3"),
        ("[fd00::1]:80", ",fd00::1"),
        ("hub.example.org:9092", ""),
        ("", ""),
    ],
)
def test_only_loopback_and_a_server_on_our_own_network_go_round_the_proxy(address, added):
    found = switches(address, {"NO_PROXY": "wiki"})
    assert found["no_proxy"] == found["NO_PROXY"] == f"wiki,{LOOPBACK}{added}"
    assert switches(address, {"no_proxy": "*"})["no_proxy"] == "*"


def test_a_device_resolves_names_as_the_system_does():
    assert "export GRPC_DNS_RESOLVER=native" in node_script(
        make_plan("hub.local", "f", "grpc", None), "pi", 1
    )
    assert switches()["GRPC_DNS_RESOLVER"] == "native"  # which the command sets too, for older scripts


@pytest.mark.slow
@pytest.mark.processes
def test_ray_runs_behind_a_proxy(windows, dead_proxy):
    settings = windows | {"strategy": "feduhd", "num-rounds": 3}
    cli(
        "run", "--engine", "ray", "output-dir=run", *(f"{k}={v}" for k, v in settings.items()), env=dead_proxy
    )
    assert_same_model("run", train(settings))


@pytest.mark.faults
@pytest.mark.processes
def test_a_fleet_runs_behind_a_proxy(dead_proxy):
    assert "device-3" in cli("fleet", "demo", "num-rounds=1", "secure-sum=true", env=dead_proxy).stdout


@pytest.fixture(scope="module")
def exported(tmp_path_factory, recordings):
    run = tmp_path_factory.mktemp("exported") / "run"
    train(strategy="pooled", data_dir=recordings, orientation="any", num_rounds=1, output_dir=run)
    command("export", run)
    return run / "model.onnx"


def test_onnxruntime_is_told_to_be_quiet_before_it_is_imported(exported):
    script = f"""
import os, sys, fedsense
def watch(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        print(os.environ.get("ORT_DISABLE_TELEMETRY"))
        os._exit(0)
sys.addaudithook(watch)
fedsense.load_model({str(exported)!r})
"""
    own = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-uc", script], env=own, text=True) == "1\n"


def test_an_exported_model_pickles_too(exported):
    model, x = fedsense.load_model(exported), np.ones((2, 3, 128))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(x), model.predict_proba(x))


def test_an_export_names_its_outputs_and_has_no_product_that_a_runtime_would_fuse(exported):
    model = onnx.load(exported)
    assert all(f"'{each.name}'" in json.loads(model.doc_string)["output"] for each in model.graph.output)
    wide = {
        each.name
        for each in model.graph.value_info
        if each.type.tensor_type.elem_type == onnx.TensorProto.DOUBLE
    }
    assert {node.op_type for node in model.graph.node if node.output[0] in wide} & {"MatMul", "Einsum"} == {
        "Einsum"
    }


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info >= (3, 13), reason="that onnxruntime has no wheel")
@pytest.mark.parametrize("strategy", ["pooled", "feduhd", "fedrepa"])
def test_an_export_runs_on_the_oldest_onnxruntime_that_we_allow(recordings, strategy):
    train(strategy=strategy, data_dir=recordings, orientation="any", num_rounds=1, output_dir="run")
    command("export", "run")
    windows = np.random.default_rng(0).normal(0.5, 0.3, (9, 3, 128)).astype("f")
    np.save("windows.npy", windows)
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", "old", "onnxruntime==1.19.*"],
        check=True,
    )
    script = (
        "import numpy as np, onnxruntime as ort; assert ort.__version__.startswith('1.19'); "
        "session = ort.InferenceSession('run/model.onnx'); "
        "np.save('found.npy', session.run(None, {'samples': np.load('windows.npy')})[0])"
    )
    subprocess.run(
        [sys.executable, "-c", script],
        check=True,
        env=os.environ | {"PYTHONPATH": str(Path("old").absolute())},
    )
    np.testing.assert_allclose(
        np.load("found.npy"), fedsense.load_model("run").predict_proba(windows), atol=2e-3
    )
