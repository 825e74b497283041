"""The `ray` engine: Flower's simulation, behind a SuperLink of our own.

The SuperLink that `flwr run` would start outlives the run, and later runs inherit its folder and
environment. Ours starts in an empty folder and ends with the run.
"""

import os
import platform
import site
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import tomli_w

from common.errors import FedsenseError, require_extra
from common.settings import Settings
from common.store.cache import Cache
from fedsense.engines.control import Control
from fedsense.engines.flower_run import FlowerRun
from fedsense.engines.processes import await_superlink, flower_environment, free_ports, with_watchdog
from fedsense.engines.simulation import gpu_count, prepare_simulation, wants_gpu, worker_count
from fedsense.runtime.events import Listener
from fedsense.runtime.stopping import mark_stopped
from fedsense.store.run_folder import RunFolder, Summary

CONNECTION = "simulation"


def ray_environment(scratch: Path) -> dict[str, str]:
    """Return an environment in which Flower and Ray talk to loopback only, and write only to `scratch`."""
    # Unless this file is in the home folder, Ray asks the cloud metadata addresses who it is
    # running on, even with usage statistics off. So Ray gets a home of its own.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}\n")
    environment = flower_environment(HOME=str(scratch), FLWR_HOME=str(scratch / "flwr"))
    environment.setdefault("PYTHONUSERBASE", site.getuserbase())
    environment.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    if not os.environ.get("RAY_ADDRESS"):
        environment |= {
            "RAY_ADDRESS": "local",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_TMPDIR": str(scratch),
        }
    return environment


def _federation_config(settings: Settings) -> str:
    workers = worker_count(settings)
    config: dict[str, float] = {
        "num-supernodes": settings.num_clients or 0,
        "client-resources-num-cpus": settings.threads,
    }
    if os.environ.get("RAY_ADDRESS"):  # an existing cluster has its own resources
        gpus = float(wants_gpu(settings, has_gpus=False))
    else:
        config["init-args-num-cpus"] = workers * settings.threads
        found = gpu_count(settings)
        # Ray hides the GPUs from a worker that asks for none, and cannot split a share across two.
        gpus = int(1000 / -(-workers // found)) / 1000 if found else 0.0
    return " ".join(f"{key}={value}" for key, value in (config | {"client-resources-num-gpus": gpus}).items())


def _require_ray() -> None:
    lacking = {
        "Intel Macs": sys.platform == "darwin" and platform.machine() == "x86_64",
        "Windows with Python 3.13 or later": sys.platform == "win32" and sys.version_info >= (3, 13),
        "Python 3.15 or later": sys.version_info >= (3, 15),
    }
    for where, is_here in lacking.items():
        if is_here and find_spec("ray") is None:
            raise FedsenseError(
                f"Ray has no build for {where}. Use --engine local, which gives the same model."
            )
    require_extra("simulation", "--engine ray", "ray")


def _cluster_has_gpus() -> bool:
    """Ask in another process, so that this one does not join the cluster."""
    script = "import ray; ray.init(); print('GPUs', ray.cluster_resources().get('GPU', 0) > 0)"
    with tempfile.TemporaryDirectory(prefix="fedsense-") as scratch:
        done = subprocess.run(
            [sys.executable, "-P", "-c", script],
            env=ray_environment(Path(scratch)),
            capture_output=True,
            text=True,
        )
    if done.returncode:
        raise FedsenseError(f"Cannot reach the Ray cluster: {done.stderr.strip().splitlines()[-1]}")
    return "GPUs True" in done.stdout


def run_on_ray(settings: Settings, listener: Listener) -> Summary:
    """Run a simulation on Ray: on this machine, or on the cluster that RAY_ADDRESS names."""
    _require_ray()
    if not os.environ.get("RAY_ADDRESS"):  # Ray gets another home, where macOS would look for the cache
        settings = settings.replace(cache_dir=Cache(settings.cache_dir).root)
    is_open = (
        os.environ.get("RAY_ADDRESS") and wants_gpu(settings, has_gpus=True) and not settings.accelerator
    )
    settings = prepare_simulation(settings, listener, has_gpus=_cluster_has_gpus() if is_open else None)
    assert settings.output_dir is not None
    # Ray's socket paths must stay under about 100 characters, which the usual temporary folder can break.
    with tempfile.TemporaryDirectory(prefix="fedsense-", dir="/tmp" if os.name == "posix" else None) as name:
        scratch = Path(name)
        environment = ray_environment(scratch)
        (port,) = free_ports(1)
        (scratch / "flwr").mkdir()
        connection = {"address": f"127.0.0.1:{port}", "insecure": True}
        (scratch / "flwr/config.toml").write_text(
            tomli_w.dumps({"superlink": {"default": CONNECTION, CONNECTION: connection}})
        )
        (scratch / "empty").mkdir()
        command = [
            "flower-superlink",
            "--insecure",
            "--simulation",
            "--host",
            "127.0.0.1",
            "--port",
            str(port),
        ]
        log = scratch / "superlink.log"
        try:
            with with_watchdog(command, environment, scratch / "empty", log) as superlink:
                await_superlink(port, superlink, log)
                run = FlowerRun(Control(CONNECTION, environment), scratch, listener)
                return run.follow(settings.flat(), "--federation-config", _federation_config(settings))
        except BaseException as error:
            mark_stopped(RunFolder(settings.output_dir), error)
            raise
