"""A real SuperLink and SuperNodes, with TLS and node keys, over the installed Flower's transport."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from fedsense.fleet import keys
from fedsense.fleet.folder import add_devices
from fedsense.fleet.loopback import LoopbackFleet
from fedsense.fleet.plan import installed_transport
from fedsense.fleet.synthetic import write_recording
from tests.helpers import (
    FEDSENSE,
    ROOT,
    assert_same_model,
    cli,
    history,
    is_alive,
    lead_of,
    rounds_done,
    train,
    wait_for,
)

pytestmark = pytest.mark.processes
FEDUHD = {"strategy": "feduhd", "preset": "paper", "num-clusters": 6}


class Fleet(LoopbackFleet):
    def __init__(self, *devices):
        super().__init__(Path("fleet").absolute(), list(devices))
        os.environ["FLWR_HOME"] = str(self.server)  # the autouse fixture restores it
        for wearer, device in enumerate(devices):
            write_recording(self.recording(device), wearer)

    def recording(self, device):
        return self.device_folder(device) / "data/day-1.csv"

    def start_devices(self, *devices):
        for device in devices:
            self.start_device(device)

    def node(self, device):
        return self.processes[self.device_folder(device) / "start.sh"]

    def log(self, device):
        return (self.device_folder(device) / "start.log").read_text()

    def client_apps(self, device):
        found = []
        for child in psutil.Process(self.node(device).pid).children(recursive=True):
            with suppress(psutil.Error):
                found += [child] if "clientapp" in " ".join(child.cmdline()[:2]) else []
        return found

    def local_twin(self, settings, *devices):
        for device in devices:
            shutil.copytree(self.recording(device).parent, f"twin/{device}", dirs_exist_ok=True)
        return train(settings, dataset="recordings", data_dir="twin")


def kill(guardian):
    """As a power cut would: nothing gets to say goodbye."""
    for process in psutil.Process(guardian.pid).children(recursive=True):
        with suppress(psutil.Error):
            process.kill()
    guardian.wait()


@contextmanager
def running(settings, code=0):
    """Run `fedsense run --superlink` beside the block, and wait for it after."""
    arguments = [f"{key}={value}" for key, value in settings.items()]
    with Path("launcher.log").open("w") as log:
        process = subprocess.Popen(
            [*FEDSENSE, "run", "--superlink", "fleet", "output-dir=run", *arguments], stdout=log, stderr=log
        )
        try:
            yield process
            assert process.wait(900) == code, said()
        finally:
            process.kill()


def said():
    return Path("launcher.log").read_text()


def summary():
    return json.loads(Path("run/summary.json").read_text())


def test_trains_as_the_local_engine_does_and_refuses_strangers_and_broken_devices():
    settings = FEDUHD | {"num-rounds": 2}
    fleet = Fleet("ann", "bob", "broken")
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
        with running(settings | {"join-timeout": 200}):
            wait_for(lambda: "Refused" in said() or "Error" in said())
            started = psutil.Process().children(recursive=True)
    assert not any(map(is_alive, started))
    assert "Refused broken: day-1.csv has two columns named 'acc_x'" in said()
    assert summary()["installed_on"] == ["ann", "bob"] and "broken" in summary()["missed_rounds"]
    twin = fleet.local_twin(settings, "ann", "bob")
    assert_same_model("run", twin)
    assert_same_model("run", fleet.device_folder("bob"))
    assert summary()["device_accuracy"] == twin["device_accuracy"] and "on 2 devices. Scored on" in lead_of(
        "run"
    )
    page = Path("run/report.html").read_text()
    assert "Refused broken" in page and "It missed 2 of 2 rounds" in page and "Worst label mix" not in page
    assert ",standing," in cli("predict", fleet.device_folder("ann"), fleet.recording("ann")).stdout


def test_the_same_over_grpc():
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
        "import sys, pytest, fedsense.fleet.plan as p; "
        "assert p.installed_transport() == 'grpc'; sys.exit(pytest.main())"
    )
    done = subprocess.run(
        [python, "-c", script, __file__, "-k", "local_engine_does", "--basetemp=grpc"],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.faults
def test_fedrepa_survives_a_superlink_restart_and_equals_the_local_engine():
    settings = {"strategy": "fedrepa", "preset": "paper", "num-rounds": 2}
    with Fleet("ann", "bob") as fleet:
        fleet.start_devices("ann", "bob")
        with running(settings | {"round-timeout": 120}):
            wait_for(lambda: rounds_done("run") == 1)
            kill(fleet.processes[fleet.server / "start-superlink.sh"])
            fleet.start_superlink()
    assert said().count("round   1") == said().count("round   2") == 1
    assert_same_model("run", fleet.local_twin(settings, "ann", "bob"))


@pytest.mark.faults
def test_a_node_killed_mid_round_comes_back_with_its_identity_and_state():
    settings = FEDUHD | {"num-rounds": 3}
    with Fleet("ann", "bob") as fleet:
        fleet.start_devices("ann", "bob")
        with running(settings | {"min-clients": 2}, code=1):
            wait_for(lambda: rounds_done("run") == 1 and fleet.client_apps("bob"))
            kill(fleet.node("bob"))
        assert "Round 2 has 1 sound replies and needs 2. bob: " in said()
        fleet.start_device("bob")
        with running({"resume": True}):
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
        fleet.start_devices("ann", "bob")
        with running(FEDUHD | {"num-rounds": 3, "num-clients": 2, "round-timeout": 40}):
            wait_for(lambda: rounds_done("run") == 1)
            # Like a stalled disk: reading the stored state blocks until we write to the pipe.
            (state,) = fleet.device_folder("bob").rglob("round-1.safetensors")
            state.rename("stored")
            os.mkfifo(state)
            fleet.start_device("late")
            wait_for(lambda: rounds_done("run") == 2)
            state.rename("pipe")
            shutil.copy("stored", state)
            Path("pipe").write_bytes(state.read_bytes())
    assert history("run")[1]["absent"] == {"bob": "no reply within the time-out of 40 s"}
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
            wait_for(lambda: rounds_done("run") == 1)
            launcher.send_signal(signal.SIGINT)
        assert summary()["status"] == "interrupted"
        with running({"resume": True, "num-rounds": rounds_done("run")}):
            pass
    assert summary()["installed_on"] == ["ann", "twin"]


@pytest.mark.faults
def test_the_demo():
    assert "Model is on      device-1\n" in cli("fleet", "demo", "--devices", 1, "num-rounds=1").stdout
