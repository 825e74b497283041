"""The same FedAvg on two cores: under stock Flower's simulation, and under both our engines."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.training import ENGINE_ROUNDS, HAR, WARM_UP_ROUNDS, har_devices
from fedsense.engines.ray import ray_environment
from fedsense.store.run_folder import RunFolder


def _stock(scratch: Path) -> tuple[float, float]:
    for number, device in enumerate(har_devices()):
        np.savez(scratch / f"{number}.npz", x=device.train.x[:], y=device.train.y)
    command, started = [sys.executable, "-m", "benchmarks.stock_flower", scratch], time.time()
    environment = ray_environment(scratch) | {"PYTHONPATH": str(Path(__file__).parent.parent)}
    said = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout
    ends = [float(line.split()[1]) for line in said.splitlines() if line.startswith("ended")]
    return float(np.median(np.diff(ends)[WARM_UP_ROUNDS:])), time.time() - started


def _ours(engine: str, scratch: Path) -> tuple[float, float]:
    settings = HAR | {"strategy": "fedavg", "num-rounds": ENGINE_ROUNDS, "evaluate-every": 1000, "workers": 2}
    folder = scratch / "runs" / engine
    pairs = [f"{key}={value or 'auto'}" for key, value in (settings | {"output-dir": folder}).items()]
    command, started = [sys.executable, "-m", "fedsense", "run", "--engine", engine, *pairs], time.time()
    subprocess.run(command, capture_output=True, check=True)
    records = RunFolder(folder).read_metrics()[WARM_UP_ROUNDS:]
    return float(np.median([r["seconds"] for r in records if "evaluation" not in r])), time.time() - started


def against_stock() -> Iterator[str]:
    """Our whole runs also scale, inspect, score, calibrate and write a report."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:  # Ray needs a short path
        found = {"stock Flower": _stock(Path(name))} | {e: _ours(e, Path(name)) for e in ("ray", "local")}
    for engine, (warm, whole) in found.items():
        yield f"{engine}: a warm round {warm:.2f} s, and {ENGINE_ROUNDS} rounds from the start {whole:.0f} s"
