import csv
import html
import io
import json
import re
import subprocess
import sys
import time
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from safetensors.numpy import load_file
from typer.testing import CliRunner

from common.agreement import Agreement, Layout
from common.device_data import DeviceData, Split
from common.steps import Task, Total
from common.store.cache import Cache
from fedsense.cli import app as cli_app
from fedsense.client_app import app
from fedsense.config.resolve import resolve_settings, settle, with_defaults
from fedsense.engines.local import LocalGrid, simulated_nodes
from fedsense.engines.simulation import prepare_simulation
from fedsense.fleet.synthetic import write_recording
from fedsense.model.model import load_model
from fedsense.registry import method_class
from fedsense.serve import serve
from fedsense.store.device_state import DeviceState

ROOT = Path(__file__).parent.parent
FEDSENSE = [sys.executable, "-m", "fedsense"]


def sine_windows(labels, rng):
    """Each class has its own pace and level."""
    steps = np.arange(32) / 32
    phases = rng.uniform(0, 6, (len(labels), 3, 1))
    waves = np.sin(2 * np.pi * (1 + 3 * labels[:, None, None]) * steps + phases)
    return (waves + labels[:, None, None] * [[1], [0], [-1]] + rng.normal(0, 0.2, waves.shape)).astype("f")


def make_windows(path, train=120, classes=4, shape="windows"):
    rng, arrays = np.random.default_rng(0), {}
    for side, count in (("train", train), ("test", 40)):
        labels = np.arange(count) % classes
        x = sine_windows(labels, rng)
        if shape == "vectors":
            x = x[:, :, :4].reshape(count, -1)
        elif shape == "images":
            x = (
                (128 + 25 * np.repeat(x[:, :, :8, None], 8, axis=3))
                .clip(0, 255)
                .astype("uint8")
                .transpose(0, 2, 3, 1)
            )
        arrays |= {f"x_{side}": x, f"y_{side}": labels}
    np.savez(path, **arrays, class_names=[f"class {name}" for name in "abcdefgh"[:classes]])
    return Path(path)


def write_recordings(folder, devices=("ann", "bob", "cy")):
    for wearer, device in enumerate(devices):
        write_recording(folder / device / "day-1.csv", wearer)
    return folder


def train(*layers, handler=app, grid_class=LocalGrid, events=None, workers=2, **more):
    """Run on the local grid, without a report. `handler` may stand between the grid and the ClientApp."""
    overrides = {"num-rounds": 3}
    for layer in (*layers, more):
        overrides |= {key.replace("_", "-"): value for key, value in layer.items()}
    listener = (events if events is not None else []).append
    settings = prepare_simulation(resolve_settings(overrides), listener)
    grid = grid_class(simulated_nodes(settings.num_clients), [handler] * workers)
    try:
        return serve(grid, settings, listener, report=False)
    finally:
        grid.close()


def model_arrays(run):
    folder = run["output_dir"] if isinstance(run, dict) else run
    return load_file(Path(folder) / "model.safetensors")


def assert_same_model(first, second):
    np.testing.assert_equal(model_arrays(first), model_arrays(second))


def differ(first, second):
    first, second = model_arrays(first), model_arrays(second)
    return any(not np.array_equal(first[name], second[name]) for name in first)


def history(run):
    folder = run["output_dir"] if isinstance(run, dict) else run
    return [json.loads(line) for line in (Path(folder) / "metrics.jsonl").read_text().splitlines()]


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def total(count, devices=1, server_round=1, all_count=0, **arrays):
    sums = {name.replace("_", "-"): np.array(array) for name, array in arrays.items()}
    return Total(sums, count, devices, server_round, all_count)


def method_and_task(strategy, x, y, classes=3, server_round=1, accepted=0, **settings):
    """Return a method and the task of one device with the given samples, unscaled."""
    settings = with_defaults({"strategy": strategy, "preset": "paper", **settings})
    layout = Layout(shape=x.shape[1:], classes=tuple("abcdefgh"[:classes]))
    size = layout.scaled_count
    federation = Agreement(layout, np.zeros(size, "f"), np.ones(size, "f"))
    settings = settle(settings, layout, 0)
    method = method_class(strategy)(settings, federation)
    split = Split(x, np.asarray(y))
    data = DeviceData("0", layout, split, Split(x, split.y), "data", uuid.uuid4().hex)
    state = DeviceState(Path("state"), "run", "0", accepted)
    return method, Task(settings, federation, data, server_round, state, Cache(Path("cache")))


def method_and_client(*arguments, **settings):
    """The same, with the NumPyClient of the method's training step."""
    method, task = method_and_task(*arguments, **settings)
    (step,) = method.steps(task.server_round)
    return method, getattr(step, "inner", step).client(task)


def cli(*arguments, code=0, without=None, **options):
    """Run the real command, as if the module `without` were missing. The user must never see a traceback."""
    script = f"import sys; sys.modules[{without!r}] = None; from fedsense.cli import main; main()"
    program = [sys.executable, "-c", script] if without else FEDSENSE
    done = subprocess.run(
        [*program, *map(str, arguments)], capture_output=True, text=True, timeout=900, **options
    )
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def command(*arguments, code=0):
    """Run a command in this process, and return its standard output."""
    result = CliRunner().invoke(cli_app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.stdout


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def edit(path, change):
    change(pd.read_csv(path)).to_csv(path, index=False)


def lead_of(folder):
    """Return the sentences that open a run's report."""
    found = re.search(r'<p class="lead">(.*?)</p>', (Path(folder) / "report.html").read_text())
    return html.unescape(re.sub("</?code>", "", found[1]))


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return result


def rounds_done(folder):
    path = Path(folder) / "metrics.jsonl"
    return path.read_text().count("\n") if path.exists() else 0


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def assert_same_answers(first, second, windows):
    """Sums that differ in their last bits move the weights of features that hardly vary, but no answer."""
    ours, theirs = (load_model(run["output_dir"]).predict_proba(windows) for run in (first, second))
    np.testing.assert_allclose(ours, theirs, atol=0.01)


def slow(*cases):
    """Leave some cases of a sweep to `make test-slow`."""
    return [pytest.param(case, marks=pytest.mark.slow) for case in cases]
