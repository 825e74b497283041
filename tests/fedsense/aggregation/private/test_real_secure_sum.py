"""Secure sums on real SuperNodes."""

import re
import shutil
from pathlib import Path

import pytest
from flwr.app import Message

from fedsense.client_app import app
from fedsense.runtime.wire import Refusal
from tests.fedsense.aggregation.private.devices import stages_of
from tests.fedsense.fleet.real import FEDUHD, Fleet, running, said, summary
from tests.fedsense.runtime.test_roster import run_fleet
from tests.helpers import ROOT, assert_same_model, cli, history

pytestmark = [pytest.mark.processes, pytest.mark.faults]
# The round in which a device dies as it is asked for a stage. Round 0 is the scaling, which begins afresh.
DEATHS = {"d0": (0, "advertise"), "d1": (0, "share"), "d2": (1, "upload"), "d3": (2, "confirm")}
DYING = """
import os, signal, psutil
from flwr.client.grpc_rere_client import connection
from flwr.supercore import heartbeat
connection.HEARTBEAT_DEFAULT_INTERVAL = heartbeat.HEARTBEAT_DEFAULT_INTERVAL = 10  # a death shows sooner
if __name__ == "__main__":
    from fedsense.fleet.device.executor import Executor
    from fedsense.aggregation.private.messages import Ask
    from fedsense.runtime.wire import StepConfig
    answer = Executor.answer
    def dying(self, message, context):
        content = message.content
        if "step-config" in content and "private" in content and StepConfig.read(content).server_round == {}:
            if Ask.read(content).{}:
                os.kill(os.getpid(), signal.SIGKILL)
        return answer(self, message, context)
    Executor.answer = dying
"""


def test_a_device_is_killed_at_each_exchange_and_the_sums_stay_exact():
    names = [f"d{number}" for number in range(7)]
    with Fleet(*names) as fleet:
        for name, death in DEATHS.items():
            fleet.patch(name, DYING.format(*death))
        fleet.start_devices(*names)
        fleet.await_devices(*names)
        with running(FEDUHD | {"num-rounds": 3, "secure-sum": True, "min-clients": 3}):
            pass
        assert all(fleet.node(name).poll() is not None for name in DEATHS)
    assert [record["devices"] for record in history("run")] == [4, 4, 3], said()

    def plainly(message, context):
        (server_round, kind, _), name = stages_of(message), context.node_config["device-id"]
        last_round, stage = DEATHS.get(name, (99, ""))
        if kind != "query.roll_call" and server_round >= last_round + (stage == "confirm"):
            return Message(Refusal("it is dead").to_error(), reply_to=message)
        return app(message, context)

    for name in names:
        shutil.copytree(fleet.recording(name).parent, f"devices/{name}")
    twin, _ = run_fleet([(name, name) for name in names], handler=plainly, **FEDUHD, **{"min-clients": 3})
    assert_same_model("run", twin)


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
