"""Real Flower and Ray processes."""

import ipaddress
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import platformdirs
import psutil
import pytest

from common.errors import FedsenseError
from fedsense.config.resolve import resolve_settings
from fedsense.engines import ray
from fedsense.engines.processes import free_ports, with_watchdog
from fedsense.engines.ray import ray_environment
from fedsense.registry import METHODS
from tests.helpers import (
    FEDSENSE,
    ROOT,
    assert_same_model,
    cli,
    is_alive,
    lead_of,
    make_windows,
    rounds_done,
    train,
    wait_for,
)

pytestmark = pytest.mark.processes


@pytest.fixture
def scratch():
    """A folder with a short path, as Ray's sockets need."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        yield Path(name)


def assignments(settings):
    return [f"{key}={value}" for key, value in settings.items()]


@pytest.mark.parametrize(
    ("engine", "strategy", "stop"),
    [
        pytest.param("ray", "fedrepa", signal.SIGINT, marks=pytest.mark.slow),
        pytest.param("ray", "feduhd", signal.SIGKILL, marks=pytest.mark.slow),
        ("local", "fedrepa", signal.SIGKILL),
        ("local", "feduhd", signal.SIGINT),
    ],
)
@pytest.mark.slow
def test_a_stopped_run_leaves_no_process_and_resumes_to_the_same_model(windows, engine, strategy, stop):
    data = Path(shutil.copy(windows["data-dir"], "data.npz")).absolute()
    settings = (
        windows
        | {"strategy": strategy, "fraction-train": 0.7, "data-dir": data}
        | ({"preset": "paper"} if strategy == "feduhd" else {})
    )
    command = [
        *FEDSENSE,
        "run",
        "--engine",
        engine,
        *assignments(settings),
        "num-rounds=9999",
        "workers=2",
        "output-dir=run",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        wait_for(lambda: rounds_done("run") >= 3 or process.poll() is not None)
        if engine == "ray":  # its workers must not read the data for each message
            hidden, since = data.rename("hidden"), rounds_done("run")
            wait_for(lambda: rounds_done("run") >= since + 2 or process.poll() is not None)
            hidden.rename(data)
        assert process.poll() is None
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(stop)
        assert "Traceback" not in process.stderr.read()
    assert bool(children) == (engine == "ray" or strategy == "fedrepa")
    if stop == signal.SIGINT:
        assert process.returncode == 130 and not any(map(is_alive, children))
        assert json.loads(Path("run/summary.json").read_text())["status"] == "interrupted"
    wait_for(lambda: not any(map(is_alive, children)))
    rounds = rounds_done("run") + 2
    assert_same_model(
        train(output_dir="run", resume=True, num_rounds=rounds), train(settings, num_rounds=rounds)
    )


def test_a_ray_run_matches_local_and_touches_only_loopback(windows):
    tracing = (
        ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,sendto,bind", "-o", "trace"]
        if shutil.which("strace")
        else []
    )
    # The launcher must set every switch itself.
    bare = {name: value for name, value in os.environ.items() if not name.startswith(("FLWR_", "RAY_"))}
    command = [
        *FEDSENSE,
        "run",
        "--engine",
        "ray",
        "strategy=feduhd",
        "num-rounds=3",
        "output-dir=a run",
        *assignments(windows),
    ]
    done = subprocess.run([*tracing, *command], env=bare, capture_output=True, text=True)
    assert done.returncode == 0 and "round   3" in done.stderr, done.stderr
    local = train(windows, strategy="feduhd")
    assert_same_model("a run", local)
    assert json.loads(Path("a run/summary.json").read_text())["device_accuracy"] == local["device_accuracy"]
    assert f"names are right {local['named_accuracy']:.1%} of the time" in lead_of("a run")
    if tracing:
        sent = [line for line in Path("trace").read_text().splitlines() if " bind(" not in line]
        found = {text for line in sent for text in re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', line)}
        assert found and all(
            ipaddress.ip_address(text.removeprefix("::ffff:")).is_loopback for text in found
        ), found


@pytest.mark.slow
def test_a_failure_on_ray_exits_non_zero_with_its_cause(windows):
    done = cli("run", "--engine", "ray", "strategy=feduhd", "scaling=balanced", "dataset=arrays",
               f"data-dir={make_windows('v.npz', shape='vectors')}", code=1)  # fmt: skip
    assert done.stderr.startswith("Error: scaling=balanced applies only")


@pytest.mark.parametrize(
    ("system", "machine", "python", "where"),
    [("darwin", "x86_64", (3, 11), "Intel Macs"), ("win32", "AMD64", (3, 13), "Windows with Python 3.13")],
)
def test_where_ray_has_no_build_the_engine_says_so(monkeypatch, system, machine, python, where):
    monkeypatch.setattr(ray, "sys", SimpleNamespace(platform=system, version_info=python))
    monkeypatch.setattr(ray, "platform", SimpleNamespace(machine=lambda: machine))
    monkeypatch.setattr(ray, "find_spec", lambda _: None)
    with pytest.raises(FedsenseError, match=f"Ray has no build for {where}.*--engine local"):
        ray.run_on_ray(resolve_settings({"strategy": "feduhd"}), print)


def test_rays_workers_are_given_the_launchers_cache(monkeypatch, windows):
    monkeypatch.setattr(ray, "with_watchdog", lambda *_: nullcontext())
    monkeypatch.setattr(ray, "await_superlink", lambda *_: None)
    monkeypatch.setattr(ray.FlowerRun, "follow", lambda _, config, *options: config)
    sent = ray.run_on_ray(resolve_settings(windows | {"strategy": "feduhd"}), print)
    assert sent["cache-dir"] == str(platformdirs.user_cache_path("fedsense"))


@pytest.mark.slow
def test_bare_flwr_run_in_the_checkout(windows, tmp_path, scratch):
    shutil.copytree(
        ROOT, "checkout", ignore=shutil.ignore_patterns(".venv*", ".git", "runs", "results", ".*_cache")
    )
    environment = ray_environment(scratch) | {"FLWR_LOCAL_SUPERLINK_HTTP_API_PORT": str(free_ports(1)[0])}
    config = (
        f"strategy='feduhd' dataset='arrays' data-dir='{windows['data-dir']}' "
        f"num-rounds=3 output-dir='{tmp_path}/run'"
    )
    # `flwr run` leaves its SuperLink running. The watchdog ends it.
    with with_watchdog(
        ["flwr", "run", ".", "--stream", "--run-config", config], environment, tmp_path / "checkout"
    ) as process:
        output = process.stdout.read().decode()
    assert "Finished 3 rounds" in output, output
    assert_same_model(
        "run", train(windows, strategy="feduhd", num_clients=2, dimension=1000, num_clusters=24)
    )


@pytest.fixture
def ray_cluster(monkeypatch, scratch):
    (port,) = free_ports(1)
    environment = ray_environment(scratch)
    del environment["RAY_ADDRESS"]
    command = [
        "ray",
        "start",
        "--head",
        "--block",
        f"--port={port}",
        "--include-dashboard=false",
        "--num-gpus=2",  # only in Ray's books
        "--node-ip-address=127.0.0.1",
    ]
    with with_watchdog(command, environment, scratch, scratch / "log"):
        wait_for(lambda: "Ray runtime started" in (scratch / "log").read_text())
        monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{port}")
        monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        yield scratch


@pytest.mark.slow
def test_a_run_and_a_study_on_an_existing_cluster(windows, ray_cluster):
    cli("run", "--engine", "ray", "strategy=feduhd", "num-rounds=3", "output-dir=run", *assignments(windows))
    assert_same_model("run", train(windows, strategy="feduhd"))
    assert any(
        "ClientAppActor" in log.read_text()
        for log in ray_cluster.glob("ray/session_latest/logs/worker-*.out")
    )
    # A network is given the cluster's GPUs. These do not exist, so PyTorch then misses them.
    refused = cli("run", "--engine", "ray", "num-rounds=1", *assignments(windows), code=1)
    assert "accelerator=cuda, but PyTorch sees no CUDA device" in refused.stderr
    Path("study.yaml").write_text("seeds: 2")
    assert (
        "| feduhd | 2/2 |"
        in cli("bench", "study.yaml", "--engine", "ray", "strategy=feduhd", *assignments(windows)).stdout
    )


EVERY_METHOD_ON_RAY = """
import json, sys
from flwr.serverapp import ServerApp
from flwr.simulation import run_simulation
from fedsense.client_app import app as client_app
from fedsense.registry import METHODS
from fedsense.config.resolve import resolve_settings
from fedsense.serve import serve

server_app = ServerApp()

@server_app.main()
def main(grid, context):
    for strategy in set(METHODS) - {"central"}:  # that is FedAvg on one node
        for more in (json.loads(sys.argv[1]), {"resume": True, "num-rounds": 3}):
            settings = resolve_settings({"strategy": strategy, "output-dir": f"ray/{strategy}", **more})
            serve(grid, settings, lambda _: None, report=False)

run_simulation(server_app, client_app, 3, backend_config={"client_resources": {"num_cpus": 1, "num_gpus": 0}})
"""


@pytest.mark.slow
def test_every_method_runs_and_resumes_on_ray_as_it_does_locally(scratch):
    """One simulation serves all methods, since starting Ray takes far longer than these runs."""
    path = make_windows("x.npz", train=16).absolute()
    settings = {
        "dataset": "arrays",
        "data-dir": str(path),
        "num-clients": 3,
        "num-rounds": 2,
        "preset": "paper",
    }
    command = [sys.executable, "-c", EVERY_METHOD_ON_RAY, json.dumps(settings)]
    with with_watchdog(command, ray_environment(scratch), Path.cwd(), Path("log")) as process:
        assert process.wait() == 0, Path("log").read_text()
    for strategy in set(METHODS) - {"central"}:
        local = train(settings, strategy=strategy, num_rounds=3)
        assert_same_model(f"ray/{strategy}", local)
        assert json.loads(Path(f"ray/{strategy}/summary.json").read_text())["confusion"] == local["confusion"]


@pytest.mark.slow
def test_a_secure_sum_on_ray_gives_the_local_model(windows):
    settings = windows | {"strategy": "feduhd", "num-rounds": 2}
    cli(
        "run",
        "--engine",
        "ray",
        "output-dir=run",
        "secure-sum=true",
        *(f"{k}={v}" for k, v in settings.items()),
    )
    assert_same_model("run", train(settings, secure_sum=True))
