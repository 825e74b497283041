"""A fleet's runs, and its faults, with real processes."""

import shlex
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from fedsense.fleet import keys
from fedsense.fleet.folder import add_devices
from fedsense.fleet.plan import installed_transport
from tests.fedsense.fleet.real import FEDUHD, Fleet, kill, launched, running, said, summary
from tests.helpers import (
    ROOT,
    assert_same_model,
    cli,
    command,
    history,
    is_alive,
    lead_of,
    rounds_done,
    slow,
    wait_for,
)

pytestmark = pytest.mark.processes
OTHER_APP = """
[project]
name = "other"
version = "1.0.0"
[tool.flwr.app]
publisher = "someone"
components = { serverapp = "server:app", clientapp = "client:app" }
"""
OTHER_SERVER = """
from flwr.app import Message, RecordDict
from flwr.serverapp import ServerApp
app = ServerApp()
@app.main()
def main(grid, context):
    for reply in grid.send_and_receive([Message(RecordDict(), n, "train") for n in grid.get_node_ids()]):
        print("Reply:", reply.error.reason, flush=True)
"""


def run_other_app(fleet):
    """Run an app whose client would write a file as soon as it is imported. Return the run's log."""
    Path("other").mkdir()
    Path("other/pyproject.toml").write_text(OTHER_APP)
    Path("other/server.py").write_text(OTHER_SERVER)
    Path("other/client.py").write_text(f"app = open({str(Path('it-ran').absolute())!r}, 'w')")
    asked = ["flwr", "run", "./other", "--stream"]
    done = subprocess.run(asked, env=fleet.control.environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_trains_as_the_local_engine_does_and_refuses_strangers_and_broken_devices():
    settings = FEDUHD | {"num-rounds": 2, "evaluate-every": 1}
    fleet, earlier = Fleet("ann", "bob", "broken"), psutil.Process().children(recursive=True)
    fleet.recording("broken").write_text(fleet.recording("ann").read_text().replace("acc_y", "acc_x"))
    with fleet:
        assert "ann: registered already" in cli("fleet", "register", fleet.server).stdout
        add_devices(fleet.folder, ["unregistered", "wrong-ca"])
        shutil.copy(fleet.device_folder("ann") / "node.key", fleet.device_folder("wrong-ca"))
        (fleet.device_folder("wrong-ca") / "ca.crt").write_bytes(
            keys.server_certificates("127.0.0.1")["ca.crt"]
        )
        fleet.start_devices("unregistered", "wrong-ca")
        assert fleet.node("unregistered").wait(120) != 0
        wait_for(
            lambda: any(word in fleet.log("wrong-ca").lower() for word in ("certificate", "attempt failed"))
        )
        assert "online" not in fleet.control.node_statuses()
        kill(fleet.node("wrong-ca"))

        fleet.start_devices("ann", "bob", "broken")
        fleet.await_devices("ann", "bob", "broken")
        assert run_other_app(fleet).count("and not the app 'someone/other'") == 3
        assert not Path("it-ran").exists() and not list(fleet.folder.glob("devices/**/client.py"))
        rows = [line.split(maxsplit=1) for line in command("fleet", "status", fleet.folder).splitlines()]
        assert dict(rows)["ann"].startswith("online") and "never" not in dict(rows)["ann"]
        assert dict(rows)["unregistered"].split() == ["not", "registered", "never"]
        with running(settings):
            wait_for(lambda: "Refused" in said() or "Error" in said())
            started = set(psutil.Process().children(recursive=True)) - set(earlier)
        # Every upload holds arrays, and every profile its wearers.
        stored = b"".join(path.read_bytes() for path in fleet.server.glob("state.db*"))
        assert b"\x93NUMPY" not in stored and b'"test_wearers":["ann"]' not in stored
    assert not any(map(is_alive, started))
    assert "Refused broken: it cannot read its files" in said() and "acc_x" not in said()
    assert "day-1.csv has two columns named 'acc_x'" in fleet.log("broken")
    assert summary()["installed_on"] == ["ann", "bob"] and "broken" in summary()["missed_rounds"]
    assert "Starting without unregistered, wrong-ca" in said() and summary()["missed_rounds"]["wrong-ca"]
    twin = fleet.local_twin(settings, "ann", "bob")
    assert [r["evaluation"]["nmi"] for r in history("run")] == [r["evaluation"]["nmi"] for r in history(twin)]
    assert_same_model("run", twin)
    assert_same_model("run", fleet.device_folder("bob"))
    assert summary()["device_accuracy"] == twin["device_accuracy"] and "on 2 devices. Scored on" in lead_of(
        "run"
    )
    page = Path("run/report.html").read_text()
    assert "Refused broken" in page and "It missed 2 of 2 rounds" in page and "Worst label mix" not in page
    assert ",standing," in cli("predict", fleet.device_folder("ann"), fleet.recording("ann")).stdout


@pytest.mark.slow
def test_a_small_fleet_gives_the_model_of_the_local_engine():
    settings = FEDUHD | {"num-rounds": 2}
    with Fleet("ann") as fleet:
        fleet.start_devices("ann")
        with running(settings):
            pass
    assert_same_model(fleet.device_folder("ann"), fleet.local_twin(settings, "ann"))


@pytest.mark.parametrize("test", ["small_fleet", *slow("refuses_strangers")])
def test_the_same_over_grpc(test):
    """Flower 1.39 cannot be installed beside the newest release, so `make test` gives it an environment
    of its own.
    """
    python = ROOT / ".venv-grpc/bin/python"
    if installed_transport() == "grpc" or not python.exists():
        pytest.skip(
            "this environment speaks gRPC already"
            if python.exists()
            else "run `make test` to create .venv-grpc"
        )
    script = (
        "import sys, pytest, fedsense.fleet.plan as p; assert p.installed_transport() == 'grpc'; "
        "sys.exit(pytest.main())"
    )
    done = subprocess.run(
        [python, "-c", script, __file__, "-m", "slow", "-k", test, "--basetemp=grpc"],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.faults
def test_fedrepa_survives_a_superlink_restart_and_equals_the_local_engine():
    settings = {"strategy": "fedrepa", "preset": "paper", "num-rounds": 4}
    with Fleet("ann", "bob") as fleet:
        fleet.start_devices("ann", "bob")
        with running(settings | {"round-timeout": 120}):
            wait_for(lambda: rounds_done("run"))
            kill(fleet.processes[fleet.server / "start-superlink.sh"])
            fleet.start_superlink()
    assert said().count("round   1") == said().count("round   2") == 1
    assert_same_model("run", fleet.local_twin(settings, "ann", "bob"))


@pytest.mark.faults
def test_a_node_killed_mid_round_comes_back_with_its_identity_and_state():
    settings = FEDUHD | {"num-rounds": 3}
    with Fleet("ann", "bob") as fleet:
        fleet.hold("bob", 2)
        fleet.start_devices("ann", "bob")
        with running(settings | {"min-clients": 2}, code=1):
            wait_for(Path("held").exists)
            kill(fleet.node("bob"))
        Path("hold").unlink()
        assert "for bob to reply" in said()
        assert "Round 2 has 1 sound replies and needs 2. bob: " in said()
        fleet.start_device("bob")
        advice = shlex.split(said().partition("last finished round: fedsense ")[2].splitlines()[0])
        with launched(advice):
            while rounds_done("run") < 3:  # as systemd would, while the SuperLink still refuses the node
                with suppress(subprocess.TimeoutExpired):
                    fleet.node("bob").wait(2)
                    fleet.start_device("bob")
        assert fleet.control.node_statuses() == ["online", "online"]
    assert "lost its stored state" not in said()
    assert_same_model("run", fleet.local_twin(settings, "ann", "bob"))


@pytest.mark.faults
def test_a_slow_node_is_named_and_a_late_one_joins():
    with Fleet("ann", "bob", "late") as fleet:
        fleet.hold("bob", 2)
        fleet.start_devices("ann", "bob")
        fleet.await_devices("ann", "bob")
        with running(FEDUHD | {"num-rounds": 3, "join-timeout": 2, "round-timeout": 30}):
            wait_for(Path("held").exists)
            fleet.start_device("late")
            wait_for(lambda: rounds_done("run") == 2)
            Path("hold").unlink()
    assert "Waiting up to 2 s for late to connect" in said() and summary()["missed_rounds"]["late"] == [1, 2]
    assert history("run")[1]["absent"]["bob"] == "no reply within the time-out of 30 s"
    assert "Device late joined" in said()
    assert history("run")[2]["devices"] == 3


@pytest.mark.faults
def test_too_few_nodes_twins_other_channels_and_ctrl_c():
    fleet = Fleet("ann", "odd", "twin", "twin-2")
    fleet.recording("odd").write_text(fleet.recording("odd").read_text().replace("acc_z", "gyro_z"))
    script = fleet.device_folder("twin-2") / "start.sh"
    script.write_text(script.read_text().replace("device-id='twin-2'", "device-id='twin'"))
    with fleet:
        fleet.start_devices("ann", "odd", "twin", "twin-2")
        with running(FEDUHD | {"min-clients": 2, "num-rounds": 99}, code=1):
            pass
        assert (
            "Only 1 devices answered" in said()
            and "odd: its channels differ" in said()
            and "twin: 2 nodes use" in said()
        )
        for device in ("odd", "twin-2"):
            fleet.node(device).terminate()
            fleet.node(device).wait()
        wait_for(lambda: fleet.control.node_statuses().count("online") == 2)
        with running({"resume": True, "join-timeout": 1}, code=130) as launcher:
            wait_for(lambda: rounds_done("run"))
            launcher.send_signal(signal.SIGINT)
        assert summary()["status"] == "interrupted"
        with running({"resume": True, "num-rounds": summary()["rounds"]}):
            pass
    assert summary()["installed_on"] == ["ann", "twin"]


@pytest.mark.faults
def test_the_demo():
    assert "Model is on      device-1\n" in cli("fleet", "demo", "--devices", 1, "num-rounds=1").stdout
