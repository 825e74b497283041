"""The resident device's parts. tests/fleet has it on a real SuperLink."""

import json
import os
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import pytest
from flwr.app import ConfigRecord, Context, Message, RecordDict

from common.errors import FedsenseError
from common.settings import Settings
from fedsense import flower_private
from fedsense.fleet.device.confinement import confined_app
from fedsense.fleet.device.executor import FORKING_ENVIRONMENT
from fedsense.fleet.device.resident import why_not_served
from fedsense.fleet.synthetic import write_recording
from fedsense.fleet.units import device_units
from fedsense.runtime.wire import ROLL_CALL, Refusal, RunConfig
from tests.helpers import snapshot

FAULTS = """
import glob, json, os, shutil, signal, sys, time, psutil
from flwr.app import Context, Message, RecordDict
from fedsense.fleet.device import executor
from fedsense.flower_private import assume_server_identity

def handle(message, context):
    what = context.node_config["do"]
    if what.startswith("SIG"):
        os.kill(os.getpid(), signal.Signals[what])
    if what == "raise":
        raise MemoryError
    if what == "hang":
        time.sleep(600)
    reply = Message(RecordDict(), reply_to=message)
    reply.metadata.group_id = f"warm {'fedsense.fleet.device.warm' in sys.modules}"
    return reply

if __name__ == "__main__":
    assume_server_identity(1)
    own = executor.Executor(handle, forks=sys.argv[1] == "fork")
    for what in sys.argv[2:]:
        executor.OVERTIME_SECONDS = 0 if what == "hang" else 600
        if what == "clean":
            (folder,) = glob.glob(os.environ["RUNTIME_DIRECTORY"] + "/*")
            shutil.rmtree(folder)
        request = Message(RecordDict(), 2, "train", ttl=1)
        found = own.answer(request, Context(1, 2, {"do": what}, RecordDict(), {}))
        print(json.dumps(found if isinstance(found, str) else found.metadata.group_id))
"""
WARMING = """
import psutil, torch
from torch.overrides import TorchFunctionMode
import torch.fx.experimental.symbolic_shapes

class Forbidden(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        print(function)
        return function(*args, **(kwargs or {}))

with Forbidden():
    import fedsense.fleet.device.warm
print(psutil.Process().num_threads(), "fedrepa_app.client" in __import__("sys").modules)
"""


def outcomes(how, *faults):
    Path("faults.py").write_text(FAULTS)
    done = subprocess.run([sys.executable, "faults.py", how, *faults], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
@pytest.mark.slow
def test_the_fork_servers_socket_lies_in_the_units_own_folder_and_may_be_lost(monkeypatch):
    assert "RuntimeDirectory=fedsense" in device_units("pi")["fedsense-device.service"]
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        monkeypatch.setenv("RUNTIME_DIRECTORY", folder)
        assert outcomes("fork", "answer", "clean", "answer") == ["warm True"] * 3


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
@pytest.mark.slow
def test_a_fault_costs_its_own_message_alone():
    crashed, killed, raised, hung, sound = outcomes("fork", "SIGSEGV", "SIGKILL", "raise", "hang", "answer")
    assert "SIGSEGV" in crashed and "lack of memory" in killed and "code 1" in raised and "hung" in hung
    assert sound == "warm True"


def test_off_linux_each_message_is_spawned():
    killed, sound = outcomes("spawn", "SIGKILL", "answer")
    assert "SIGKILL" in killed and sound == "warm False"


def test_the_process_that_forks_has_one_thread_and_has_run_nothing_in_pytorch():
    done = subprocess.run(
        [sys.executable, "-c", WARMING], env=os.environ | FORKING_ENVIRONMENT, capture_output=True, text=True
    )
    assert done.stdout == "1 True\n", done.stderr


def test_other_apps_and_versions_are_refused_by_name():
    own = version("fedsense")
    assert why_not_served("fedsense/fedsense", own.rpartition(".")[0] + ".99") is None
    assert "not the app 'someone/other'" in why_not_served("someone/other", own)
    for other in ("0.1.0", "9.0.0"):
        assert f"has fedsense {own}, and the run is of {other}. Upgrade" in why_not_served(
            "fedsense/fedsense", other
        )


def test_an_unknown_flower_is_refused(monkeypatch):
    monkeypatch.setattr(flower_private, "version", lambda _: "1.43.0")
    with pytest.raises(FedsenseError, match=r"works with Flower 1\.39 to 1\.42, and 1\.43\.0 is installed"):
        flower_private.run_supernode([], print, print)


def roll_call(monkeypatch, **settings):
    """Return the device's refusal, if any. Nothing outside its folder may change."""
    monkeypatch.setenv("HF_HOME", "device/cache")
    write_recording(Path("device/data/day.csv"), 0)
    write_recording(Path("private/day.csv"), 1)
    config = {"device-id": "pi", **{f"{name}-dir": f"device/{name}" for name in ("data", "cache", "state")}}
    asked = Settings.parse({"strategy": "feduhd", "dataset": "recordings", **settings})
    flower_private.assume_server_identity(1)
    request = Message(
        RecordDict(
            {"run-config": RunConfig("../../run", asked).to_record(), "roster": ConfigRecord({"file": b""})}
        ),
        2,
        ROLL_CALL,
    )
    before = snapshot(".")
    reply = confined_app(request, Context(1, 2, config, RecordDict(), {}))
    assert all(path.parts[0] == "device" for path, _ in snapshot(".").items() - before.items())
    assert not any(b"private" in content for content in snapshot("device").values())
    return Refusal.from_error(reply.error).reason if reply.has_error() else None


def test_the_servers_folders_mean_nothing_on_a_device(monkeypatch):
    assert roll_call(monkeypatch, data_dir="private", cache_dir="other", output_dir="other") is None


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"strategy": "planted:Method"}, "is not a value of strategy"),
        ({"dataset": "planted"}, "is not a value of dataset"),
        ({"dataset": "uci-har"}, "is for simulation"),
        ({"key-of-a-later-release": True}, "install the server's fedsense and plug-ins"),
        ({"file_pattern": "../../private/*.csv"}, "has no recordings"),
        ({"label_file": "~/labels.csv"}, "within its data-dir"),
        ({"encoder_weights": "device/data/../../private/day.csv"}, "within its data-dir"),
    ],
)
def test_settings_cannot_lead_a_device_outside_or_import_a_module(monkeypatch, settings, cause):
    Path("planted.py").write_text("open('it-ran', 'w')")
    monkeypatch.syspath_prepend(".")
    assert cause in roll_call(monkeypatch, **settings)
