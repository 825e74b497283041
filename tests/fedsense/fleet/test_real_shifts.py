"""Devices that are on at different hours, and one that withdraws, with real processes."""

import shlex
import subprocess
import time
from itertools import cycle
from pathlib import Path

import pytest

import fedsense
from fedsense.fleet.status import fleet_status
from fedsense.store.run_folder import RunFolder
from tests.fedsense.fleet.real import Fleet, kill, running, said, summary
from tests.helpers import FEDSENSE, assert_same_model, cli, wait_for

pytestmark = [pytest.mark.processes, pytest.mark.faults]
NAMES, RUN = ("a", "b", "c", "d"), RunFolder(Path("run"))
SETTINGS = {"strategy": "pooled", "secure-sum": True, "num-rounds": 1}


def owed():
    return (RUN.open.owed() or [{}])[0]


def shift(fleet, device, is_done):
    """Switch a device on until it has done something, and then off in an orderly way."""
    fleet.start_device(device)
    wait_for(is_done)
    fleet.node(device).stdin.close()
    fleet.node(device).wait()


def take_shifts(fleet, devices):
    """Return the devices of the shifts that it took for the run to have its model."""
    taken = []
    for device in cycle(devices):
        wait_for(lambda: owed() or RUN.model.exists())
        if RUN.model.exists():
            return taken
        if device in owed():
            shift(fleet, device, lambda device=device: device not in owed())
            taken.append(device)
    return taken


def has_model(fleet, device):
    return (fleet.device_folder(device) / "model.safetensors").exists()


def test_four_devices_in_shifts_that_never_overlap_and_a_server_that_restarts():
    with Fleet(*NAMES, is_secure=True) as fleet:
        with running(SETTINGS | {"collect-for": "1h"}, code=-9) as launcher:
            wait_for(owed)
            status = cli("fleet", "status", "fleet").stdout
            assert status.count("the roll call in run, by") == 4 and "Never connected: a, b, c, d" in status
            for device in NAMES[:2]:
                shift(fleet, device, lambda device=device: device not in owed())
            launcher.kill()
            for script in ("start-superexec.sh", "start-superlink.sh"):
                kill(fleet.processes[fleet.server / script])
        assert list(owed()) == ["c", "d"] and "about 5 times" in said()
        fleet.start_superlink()
        fleet.start(fleet.server / "start-superexec.sh")
        with subprocess.Popen([*FEDSENSE, "fleet", "resume", "fleet"]) as resuming:
            taken = ["a", "b", *take_shifts(fleet, ("c", "d", "a", "b"))]
            assert resuming.wait(120) == 0
        assert max(map(taken.count, NAMES)) <= 5 and summary()["status"] == "finished"
        assert "to take the model of run" in cli("fleet", "status", "fleet").stdout
        for device in NAMES:
            shift(fleet, device, lambda device=device: device in summary().get("installed_on", ()))
        assert all(has_model(fleet, device) for device in NAMES)
        assert_same_model("run", fleet.local_twin(SETTINGS, *NAMES))


def test_feduhd_goes_on_after_a_device_loses_power_in_the_middle_of_its_work():
    settings = {
        "strategy": "feduhd",
        "preset": "paper",
        "num-clusters": 6,
        "num-rounds": 2,
        "secure-sum": True,
    }
    with Fleet(*NAMES[:3], is_secure=True) as fleet:
        fleet.hold("c", 2)
        fleet.start_devices(*NAMES[:3])
        with running(settings | {"collect-for": "1h"}):
            wait_for(Path("held").exists)
            kill(fleet.node("c"))
            Path("hold").unlink()
            while not RUN.model.exists():  # as its unit does, since Flower refuses it for a while
                if fleet.node("c").poll() is not None:
                    fleet.start_device("c")
                time.sleep(1)
        assert not summary()["missed_rounds"]
        assert_same_model("run", fleet.local_twin(settings, *NAMES[:3]))


def test_a_withdrawn_device_is_refused_and_the_printed_command_trains_without_it():
    with Fleet(*NAMES[:3], "wearer-4", is_secure=True) as fleet:
        fleet.start_devices(*NAMES[:3], "wearer-4")
        with running(SETTINGS):
            pass
        wait_for(lambda: any(b"wearer-4" in path.read_bytes() for path in fleet.server.glob("state.db*")), 20)
        told = cli("fleet", "remove", "fleet", "wearer-4", "--force").stdout
        assert "Its node key is revoked" in told and "To do" not in told
        assert [each.device for each in fleet_status(fleet.server)] == list(NAMES[:3])
        assert not any(b"wearer-4" in path.read_bytes() for path in fleet.server.glob("state.db*"))
        wait_for(lambda: fleet.node("wearer-4").poll() is not None, 120)
        cli(*shlex.split(told.splitlines()[-1])[1:], "output-dir=again")
        assert fedsense.load_model("again").contributors == NAMES[:3]
        assert_same_model("again", fleet.local_twin(SETTINGS, *NAMES[:3]))
        for _ in range(2):
            cli("fleet", "nightly", "fleet")
        first, second = sorted(fleet.server.glob("nightly/*"))
        assert RunFolder(second).stored_settings().init_model == first
        assert_same_model(first, second)
