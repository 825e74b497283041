"""What surrounds a real run: older fleets, the proxy, clocks and dying processes.

All are in `make test-faults`, over gRPC, or `make test-slow`, over HTTPS; those with private API are in both.
"""

import re
import shutil
import signal
import ssl
import subprocess
from http.client import HTTPSConnection
from pathlib import Path

import psutil
import pytest

from fedsense import FedsenseError
from fedsense.engines import flower_run
from fedsense.engines.processes import await_port, free_ports
from fedsense.engines.superlink import run_through
from fedsense.fleet.plan import installed_transport
from fedsense.fleet.status import fleet_status
from tests.fedsense.fleet.real import FEDUHD, Fleet, kill, running, said, summary
from tests.helpers import ROOT, assert_same_model, history, snapshot, wait_for

pytestmark = pytest.mark.processes


def on_both_transports(test):
    return pytest.mark.faults(pytest.mark.slow(test))


@on_both_transports
@pytest.mark.parametrize("version", [1, 2])
def test_a_released_fleet_trains_as_before(version):
    """Those of format 1 have stock SuperNodes."""
    fleet = Fleet("ann", "bob")
    released = ROOT / f"tests/fixtures/format-{version}/fleet-{installed_transport()}"
    ports = {"9092": fleet.plan.port, "8000": fleet.plan.control_port}
    for path in filter(Path.is_file, released.rglob("*")):
        text = re.sub("9092|8000", lambda found: str(ports[found[0]]), path.read_text())
        (fleet.folder / path.relative_to(released)).write_text(text)
    settings = FEDUHD | {"num-rounds": 2, "evaluate-every": 1}
    with fleet:
        fleet.start_devices("ann", "bob")
        with running(settings):
            pass
    assert_same_model(fleet.device_folder("ann"), fleet.local_twin(settings, "ann", "bob"))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("nginx", path="/usr/sbin:/usr/bin"), reason="needs nginx")
def test_devices_train_through_the_proxy_and_nothing_else_passes():
    with Fleet("ann", behind_proxy=True) as fleet:
        assert await_port("127.0.0.1", fleet.plan.port)
        fleet.start_device("ann")
        with running(FEDUHD | {"num-rounds": 1}):
            pass
        assert summary()["installed_on"] == ["ann"]

        def status(port, path):
            tls = ssl.create_default_context(cafile=fleet.server / "ca.crt")
            connection = HTTPSConnection("127.0.0.1", port, context=tls)
            connection.request("POST", path, b"", {"Content-Type": "application/protobuf"})
            return connection.getresponse().status

        assert status(fleet.plan.control_port, "/v1/control/list-nodes") == 200
        for path in ("/v1/control/list-nodes", "/v1/fleet/../control/list-nodes", "/v1/runtime/acquire-task"):
            assert status(fleet.plan.port, path) == 404
        config = fleet.server / "config.toml"
        config.write_text(config.read_text().replace(str(fleet.plan.control_port), str(fleet.plan.port)))
        with pytest.raises(FedsenseError, match="could not start a run"):
            flower_run.FlowerRun(fleet.control, Path.cwd(), print).follow({})


@pytest.mark.faults
def test_as_a_service_a_device_writes_only_to_its_state_folder():
    with Fleet("ann") as fleet:
        before = snapshot(fleet.device_folder("ann"))
        own = {"FEDSENSE_STATE_DIR": str(Path("var/device").absolute()), "HOME": str(Path("home").absolute())}
        fleet.start(fleet.device_folder("ann") / "start.sh", FEDSENSE_NODE_PORT=str(free_ports(1)[0]), **own)
        with running(FEDUHD | {"num-rounds": 1, "cache-dir": "elsewhere"}):
            pass
    assert [p.name for p, _ in snapshot(fleet.device_folder("ann")).items() - before.items()] == ["start.log"]
    assert_same_model("run", "var/device")
    assert not Path("home").exists() and not Path("elsewhere").exists()


@on_both_transports
def test_a_killed_message_and_a_stalled_upload_cost_only_their_round():
    with Fleet("ann", "bob", "cy") as fleet:
        fleet.hold("bob", 1)
        stall = """
            import time
            from flwr.supernode import start_client_internal as loop
            push, send = loop.push_object_contents_from_iterable, loop._push_messages
            def watched(state, **link):
                is_training = "train" in [e.message.metadata.message_type for e in state.msg_store.values()]
                loop.push_object_contents_from_iterable = (lambda *_, **__: None) if is_training else push
                send(state=state, **link)
            loop._push_messages = watched
        """
        fleet.patch("cy", stall)
        fleet.start_devices("ann", "bob", "cy")
        with running(FEDUHD | {"num-rounds": 2, "round-timeout": 15, "min-clients": 1}):
            psutil.Process(
                int(wait_for(lambda: Path("held").exists() and Path("held").read_text()))
            ).send_signal(signal.SIGKILL)
    first, second = history("run")
    assert first["absent"]["bob"].endswith("ended by SIGKILL, most likely for lack of memory.")
    assert first["absent"]["cy"] == "no reply within the time-out of 15 s"
    assert (first["devices"], second["devices"]) == (1, 2)


@on_both_transports
def test_a_wrong_clock_is_named():
    with Fleet("fast", "slow") as fleet:
        for device, seconds in (("fast", 60), ("slow", -900)):
            shifted = f"""
                import datetime, types
                from fedsense.fleet.device import clock
                from flwr.supercore import date
                real, shift = datetime.datetime, datetime.timedelta(seconds={seconds})
                class Shifted(real):
                    now = classmethod(lambda _, tz: real.now(tz) + shift)
                clock.datetime, date.datetime = Shifted, types.SimpleNamespace(**vars(datetime))
                date.datetime.datetime = Shifted
            """
            fleet.patch(device, shifted)
            fleet.start_device(device)
        for device, how in (("fast", "6[01] s ahead of"), ("slow", "(899|900) s behind")):
            fleet.node(device).wait(120)
            finding = "too far from" if installed_transport() == "grpc" else how
            assert re.search(
                f"The clock of this device, at .* is ({finding}) the server's", fleet.log(device)
            )
        assert [each.last_seen for each in fleet_status(fleet.server)] == [None, None]


@pytest.mark.faults
def test_a_device_that_has_just_died_is_named_at_once():
    with Fleet("ann", "dead") as fleet:
        fleet.start_devices("ann", "dead")
        fleet.await_devices("ann", "dead")
        kill(fleet.node("dead"))
        with running(FEDUHD | {"num-rounds": 1}):
            pass
        dead = fleet_status(fleet.server)[1]
    assert "for dead to answer the roll call" in said() and summary()["missed_rounds"] == {"dead": [1]}
    assert dead.status == "offline" and dead.last_seen


@on_both_transports
def test_without_a_superexec_the_run_is_withdrawn(monkeypatch):
    monkeypatch.setattr(flower_run, "PICK_UP_SECONDS", 1)
    with Fleet("ann") as fleet:
        kill(fleet.processes[fleet.server / "start-superexec.sh"])
        with pytest.raises(FedsenseError, match="No SuperExec took up the run"):
            run_through(fleet.control, FEDUHD, print)
        listed = subprocess.run(
            ["flwr", "list", "--format", "json"], env=fleet.control.environment, capture_output=True
        )
    assert b"finished:stopped" in listed.stdout
