"""Secure sums on real SuperNodes."""

import re
import shutil
from pathlib import Path

import pytest

from tests.fedsense.aggregation.private.devices import silencing, write_site
from tests.fedsense.fleet.real import FEDUHD, Fleet, running, said, summary
from tests.fedsense.runtime.test_roster import run_fleet
from tests.helpers import ROOT, assert_same_model, cli, history, slow

pytestmark = pytest.mark.processes
DYING = """
import os, signal, psutil
from flwr.client.grpc_rere_client import connection
from flwr.supercore import heartbeat
connection.HEARTBEAT_DEFAULT_INTERVAL = heartbeat.HEARTBEAT_DEFAULT_INTERVAL = 10  # a death shows sooner
if __name__ == "__main__":
    from fedsense.fleet.device.executor import Executor
    from fedsense.runtime.wire import StepConfig
    answer = Executor.answer
    def dying(self, message, context):
        if "step-config" in message.content and StepConfig.read(message.content).server_round == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        return answer(self, message, context)
    Executor.answer = dying
"""


@pytest.mark.faults
def test_a_device_is_killed_and_the_other_groups_sums_stay_exact():
    names = [f"d{number}" for number in range(6)]
    with Fleet(*names) as fleet:
        fleet.patch("d1", DYING)
        fleet.start_devices(*names)
        fleet.await_devices(*names)
        with running(FEDUHD | {"num-rounds": 3, "secure-sum": True, "min-clients": 3}):
            pass
        assert fleet.node("d1").poll() is not None
    assert [record["devices"] for record in history("run")] == [6, 3, 3], said()
    for name in names:
        shutil.copytree(fleet.recording(name).parent, f"devices/{name}")
    plainly = silencing(lambda name, server_round, _: name in names[1::2] and (server_round or 0) >= 2)
    twin, _ = run_fleet([(name, name) for name in names], handler=plainly, **FEDUHD, **{"min-clients": 3})
    assert_same_model("run", twin)


@pytest.mark.parametrize("waiting", [{"collect-for": "1h"}, *slow({})])
def test_three_real_sites_with_every_default_give_the_model_of_the_simulation(waiting):
    sites = ("north", "south", "west")
    settings = {"strategy": "pooled", "secure-sum": "auto"}
    with Fleet(*sites, is_secure=True) as fleet:
        for number, site in enumerate(sites):
            fleet.recording(site).unlink()
            write_site(fleet.recording(site).parent, range(3 * number, 3 * number + 3))
        fleet.start_devices(*sites)
        fleet.await_devices(*sites)
        with running(settings | waiting):
            pass
    assert "3 sites, 9 participants; " in said() and "% on new participants" in said()
    assert not re.search(
        r"P00\d",
        said() + "".join(path.read_text("latin-1") for path in Path("run").iterdir() if path.is_file()),
    )
    assert_same_model("run", fleet.local_twin(settings | {"secure-sum": True, "num-rounds": 1}, *sites))


@pytest.mark.faults
def test_a_released_fleet_enrols_with_one_command():
    fleet = Fleet("ann", "bob", "cy")
    released = (ROOT / "tests/fixtures/format-1/fleet-grpc/devices/ann/start.sh").read_text()
    (fleet.device_folder("ann") / "start.sh").write_text(re.sub("9092", str(fleet.plan.port), released))
    (fleet.device_folder("ann") / "policy.toml").unlink()
    (fleet.device_folder("bob") / "policy.toml").write_text("require-secure-sum = true")
    with fleet:
        fleet.start_devices("ann", "bob", "cy")
        fleet.await_devices("ann", "bob", "cy")
        (fleet.server / "roster.json").unlink()
        with running({"strategy": "pooled", "secure-sum": "auto"}, code=1):
            pass
        assert "Run `fedsense fleet enrol FLEET_FOLDER` once" in said()
        assert cli("fleet", "enrol", fleet.folder).stdout == "ann: enrolled\nbob: enrolled\ncy: enrolled\n"
        cli("fleet", "add", fleet.folder, "later")
        Path("fleet/ca.key").unlink()
        with running({"strategy": "pooled", "secure-sum": "auto"}):
            pass
    assert summary()["privacy"]["secure_sum"]
    assert summary()["accuracy"] > 0.9 and summary()["installed_on"] == ["ann", "bob", "cy"]
