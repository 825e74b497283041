"""What a round costs on real SuperNodes, resident and stock. Use .venv-grpc's Python for gRPC."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import psutil

import fedsense
from benchmarks.recordings import write_rows_of_signal
from fedsense.engines.superlink import run_through
from fedsense.fleet.loopback import LoopbackFleet
from fedsense.fleet.synthetic import write_recording
from fedsense.store.run_folder import RunFolder

WARM_UP, ROUNDS = 2, 5
AN_HOUR_AT_50_HZ = 180_000
REST_SECONDS, SETTLING_SECONDS = 60, 30
IDLE_APP = {
    "pyproject.toml": """
[project]
name = "idle"
version = "1.0.0"
[tool.flwr.app]
publisher = "fedsense"
components = { serverapp = "idle_server:app", clientapp = "idle_client:app" }
""",
    "idle_client.py": """
from flwr.app import Message, RecordDict
from flwr.clientapp import ClientApp
app = ClientApp()
app.train()(lambda message, context: Message(RecordDict(), reply_to=message))
""",
    "idle_server.py": f"""
from flwr.app import Message, RecordDict
from flwr.serverapp import ServerApp
app = ServerApp()
@app.main()
def main(grid, context):
    for _ in range({WARM_UP + ROUNDS}):
        grid.send_and_receive([Message(RecordDict(), node, "train") for node in grid.get_node_ids()])
        print("answered", flush=True)
""",
}


@contextmanager
def _fleet(count: int, *, is_stock: bool, write: Callable[[Path], object]) -> Iterator[LoopbackFleet]:
    names = [f"pi-{number}" for number in range(count)]
    with tempfile.TemporaryDirectory() as scratch, LoopbackFleet(Path(scratch, "fleet"), names) as fleet:
        fleet.allow_plain_sums()
        for name in names:
            write(fleet.device_folder(name) / "data/day/a.csv")
            if is_stock:
                script = fleet.device_folder(name) / "start.sh"
                script.write_text(script.read_text().replace("fedsense fleet device", "flower-supernode"))
            fleet.start_device(name)
        yield fleet


def _an_hour(path: Path) -> None:
    write_rows_of_signal(path, AN_HOUR_AT_50_HZ)


def _processes(fleet: LoopbackFleet) -> list[psutil.Process]:
    """Return all of the first device's processes."""
    watchdog = fleet.processes[fleet.device_folder("pi-0") / "start.sh"]
    return psutil.Process(watchdog.pid).children(recursive=True)


def _total(fleet: LoopbackFleet, measure: Callable[[psutil.Process], float]) -> float:
    total = 0.0
    for process in _processes(fleet):
        with suppress(psutil.Error):
            total += measure(process)
    return total


def _cpu_seconds(fleet: LoopbackFleet) -> float:
    """Count the processes that have ended too."""
    return _total(fleet, lambda process: sum(process.cpu_times()[:4]))


def _megabytes(fleet: LoopbackFleet) -> float:
    return _total(fleet, lambda process: process.memory_full_info().pss / 1e6)


def _rounds(fleet: LoopbackFleet, strategy: str, count: int = ROUNDS) -> tuple[float, float]:
    """Return a warm round's CPU seconds on the first device, and its wall time."""
    marks = []

    def listen(event: dict) -> None:
        if event["event"] == "round":
            marks.append((_cpu_seconds(fleet), event["record"]["seconds"]))
            if len(marks) > WARM_UP + count:  # before the rounds that are scored
                raise KeyboardInterrupt

    settings = {"strategy": strategy, "num-rounds": 1000, "evaluate-every": 1000, "join-timeout": 300}
    settings["secure-sum"] = False  # which one device cannot have
    with suppress(KeyboardInterrupt):
        run_through(fleet.control, settings | {"output-dir": tempfile.mkdtemp(dir=fleet.folder)}, listen)
    warm = marks[WARM_UP:]
    return (warm[-1][0] - warm[0][0]) / count, statistics.median(seconds for _, seconds in warm)


def _idle_app(fleet: LoopbackFleet) -> float:
    (fleet.folder / "idle").mkdir()
    for name, text in IDLE_APP.items():
        (fleet.folder / "idle" / name).write_text(text)
    command = ["flwr", "run", str(fleet.folder / "idle"), "--stream"]
    with subprocess.Popen(command, env=fleet.control.environment, stdout=subprocess.PIPE, text=True) as run:
        marks = [_cpu_seconds(fleet) for line in run.stdout if "answered" in line]
    return (marks[-1] - marks[WARM_UP - 1]) / ROUNDS


def cpu() -> Iterator[str]:
    """All of one device's processes. FedREPA's overhead is what it takes beyond a round under `local`."""
    found = {}
    for kind in ("resident", "stock"):
        count = 30 if kind == "resident" else ROUNDS
        with _fleet(1, is_stock=kind == "stock", write=_an_hour) as fleet:
            found[kind] = _rounds(fleet, "feduhd", count)[0]
            idle = _idle_app(fleet) if kind == "stock" else 0
        with _fleet(1, is_stock=kind == "stock", write=lambda path: write_recording(path, 0)) as fleet:
            found[kind, "fedrepa"] = _rounds(fleet, "fedrepa", count)[0]
            own = {"dataset": "recordings", "data_dir": fleet.device_folder("pi-0") / "data"}
            run = fedsense.run(**own, num_rounds=20, output_dir=fleet.folder / "local")
            lines = (run.output_dir / "metrics.jsonl").read_text().splitlines()
            found[kind, "fedrepa"] -= statistics.median(json.loads(x)["device_cpu_seconds"] for x in lines)
    ours, stock = found["resident"], found["stock"]
    yield f"over {fleet.plan.transport}, a stock client that does nothing takes {idle:.2f} CPU s a round"
    yield f"FedUHD on an hour of data: {ours:.2f}, {ours / idle:.2f} times that; {stock:.2f} on a stock node"
    ours, stock = found["resident", "fedrepa"], found["stock", "fedrepa"]
    yield f"FedREPA's overhead: {ours:.2f} CPU s, {ours / stock:.2f} times a stock node's {stock:.2f}"


def wall() -> Iterator[str]:
    seconds = []
    for is_stock in (False, True):
        with _fleet(3, is_stock=is_stock, write=_an_hour) as fleet:
            seconds.append(_rounds(fleet, "feduhd")[1])
    ours, stock = seconds
    yield (
        f"over {fleet.plan.transport}, a FedUHD round with three devices takes {ours:.2f} s, "
        f"{ours / stock:.2f} times the {stock:.2f} s with stock SuperNodes"
    )


def rest() -> Iterator[str]:
    """Run this on the base install: a device imports PyTorch if it is there."""
    with _fleet(1, is_stock=False, write=_an_hour) as fleet:
        sizes = []
        for count in (20, 200):
            _rounds(fleet, "feduhd", count)
            time.sleep(SETTLING_SECONDS)
            sizes.append(_megabytes(fleet))
        before = _cpu_seconds(fleet)
        time.sleep(REST_SECONDS)
        share = (_cpu_seconds(fleet) - before) / REST_SECONDS
    torch = "with" if find_spec("torch") else "without"
    yield f"over {fleet.plan.transport}, {torch} PyTorch, a device at rest takes {share:.2%} of a core"
    yield f"{sizes[0]:.1f} MB of summed PSS; after 200 more messages, {sizes[1]:.1f}"


def demo_round() -> Iterator[str]:
    """The median round of `fleet demo`, with every default."""
    with tempfile.TemporaryDirectory() as scratch:
        command = ["fleet", "demo", "num-rounds=10", f"output-dir={scratch}/run"]
        subprocess.run([sys.executable, "-m", "fedsense", *command], capture_output=True, check=True)
        records = RunFolder(Path(scratch, "run")).read_metrics()[WARM_UP:]
    yield f"{statistics.median(each['seconds'] for each in records if 'evaluation' not in each):.2f} s"
