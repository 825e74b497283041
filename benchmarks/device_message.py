"""What a message costs a real SuperNode: FedUHD on a warm cache, beside a client that does nothing."""

import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.recordings import write_rows_of_signal
from benchmarks.watching import watching
from fedsense.engines.superlink import run_through
from fedsense.fleet.loopback import LoopbackFleet

MESSAGES = 5
AN_HOUR_AT_50_HZ = 180_000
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
    for _ in range({MESSAGES + 1}):
        grid.send_and_receive([Message(RecordDict(), node, "train") for node in grid.get_node_ids()])
""",
}


def beside_idle_client() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as scratch, LoopbackFleet(Path(scratch, "fleet"), ["pi"]) as fleet:
        write_rows_of_signal(fleet.device_folder("pi") / "data/day/a.csv", AN_HOUR_AT_50_HZ)
        fleet.start_device("pi")
        settings = {
            "strategy": "feduhd",
            "num-rounds": MESSAGES + 1,
            "evaluate-every": 99,
            "output-dir": f"{scratch}/run",
        }
        with watching("clientapp", 0.01) as ours:
            run_through(fleet.control, settings, lambda _: None)
        Path(scratch, "idle").mkdir()
        for name, text in IDLE_APP.items():
            Path(scratch, "idle", name).write_text(text)
        with watching("clientapp", 0.01) as idle:
            command = ["flwr", "run", f"{scratch}/idle", "--stream"]
            subprocess.run(command, env=fleet.control.environment, check=True, capture_output=True)
    # The roll call and the first round fill the caches.
    warm, empty = list(ours.values())[2 : MESSAGES + 2], list(idle.values())[-MESSAGES:]
    (cpu, megabytes), (idle_cpu, idle_megabytes) = (
        map(statistics.median, zip(*each, strict=True)) for each in (warm, empty)
    )
    yield (
        f"over {fleet.plan.transport}, FedUHD {cpu:.2f} CPU s and {megabytes:.0f} MB; "
        f"idle client {idle_cpu:.2f} CPU s and {idle_megabytes:.0f} MB: {cpu / idle_cpu:.2f} times"
    )
