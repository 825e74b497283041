"""A real SuperLink and SuperNodes, with TLS and node keys, over the installed Flower's transport."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from textwrap import dedent

import psutil

from fedsense.fleet.loopback import LoopbackFleet
from fedsense.fleet.synthetic import write_recording
from tests.helpers import FEDSENSE, train

FEDUHD = {"strategy": "feduhd", "preset": "paper", "num-clusters": 6}


class Fleet(LoopbackFleet):
    def __init__(self, *devices, is_secure=False, **options):
        super().__init__(Path("fleet").absolute(), list(devices), **options)
        if not is_secure:
            self.allow_plain_sums()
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

    def hold(self, device, server_round):
        """Make a device's training in a round write `held`, and then wait while there is a file `hold`."""
        hold, held = Path("hold").absolute(), Path("held").absolute()
        hold.touch()
        self.patch(
            device,
            f"""
            if __name__ != "__main__":
                import os, pathlib, time
                from feduhd_app.client import FedUhdClient
                fit = FedUhdClient.fit
                def held(self, *arguments):
                    while self.task.server_round == {server_round} and os.path.exists("{hold}"):
                        pathlib.Path("{held}").write_text(str(os.getpid()))
                        time.sleep(0.5)
                    return fit(self, *arguments)
                FedUhdClient.fit = held
            """,
        )

    def patch(self, device, code):
        """Run some code in a device's main process, and in the process of each message."""
        start = "if __name__ == '__main__':\n    from fedsense.cli import main\n    main()"
        script, own = self.device_folder(device) / "start.sh", self.device_folder(device) / "patched.py"
        own.write_text(f"{dedent(code)}\n{start}")
        script.write_text(script.read_text().replace("exec fedsense", "exec python patched.py"))

    def local_twin(self, settings, *devices):
        for device in devices:
            shutil.copytree(self.recording(device).parent, f"twin/{device}", dirs_exist_ok=True)
        return train(settings, dataset="recordings", data_dir="twin")


def kill(watchdog):
    """As a power cut would: nothing gets to say goodbye."""
    for process in psutil.Process(watchdog.pid).children(recursive=True):
        with suppress(psutil.Error):
            process.kill()
    watchdog.wait()


def running(settings, code=0):
    """Run `fedsense run --superlink` beside the block, and wait for it after."""
    arguments = [f"{key}={value}" for key, value in ({"secure-sum": False} | settings).items()]
    return launched(["run", "--superlink", "fleet", "output-dir=run", *arguments], code)


@contextmanager
def launched(arguments, code=0):
    with Path("launcher.log").open("w") as log:
        process = subprocess.Popen([*FEDSENSE, *arguments], stdout=log, stderr=log)
        try:
            yield process
            assert process.wait(900) == code, said()
        finally:
            process.kill()


def said():
    return Path("launcher.log").read_text()


def summary():
    return json.loads(Path("run/summary.json").read_text())
