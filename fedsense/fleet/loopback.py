"""A whole fleet on this machine, started by the very scripts that `fleet init` writes."""

import subprocess
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from common.errors import FedsenseError
from fedsense.engines.control import Control
from fedsense.engines.processes import (
    START_SECONDS,
    await_superlink,
    flower_environment,
    free_ports,
    with_watchdog,
)
from fedsense.fleet.folder import write_fleet
from fedsense.fleet.plan import installed_transport, make_plan
from fedsense.fleet.register import register_keys
from fedsense.fleet.status import fleet_status


class LoopbackFleet:
    """Writes a fleet to `folder`.

    As a context, it runs the server, and at its end stops all that it started.
    """

    def __init__(self, folder: Path, devices: list[str], *, behind_proxy: bool = False) -> None:
        transport, (port, control_port) = installed_transport(), free_ports(2)
        self.plan = make_plan(
            f"127.0.0.1:{port}",
            "fleet",
            transport,
            control_port if transport == "grpc" or behind_proxy else None,
        )
        write_fleet(folder, self.plan, devices)
        self.folder, self.server = folder, folder / "server"
        self.control = Control(self.plan.name, flower_environment(FLWR_HOME=str(self.server)))
        self.processes: dict[Path, subprocess.Popen[bytes]] = {}  # by script
        self._stack = ExitStack()

    def device_folder(self, device: str) -> Path:
        """Return a device's folder. Its recordings go in `data`."""
        return self.folder / "devices" / device

    def allow_plain_sums(self) -> None:
        """Let every device take part in runs without secure sums."""
        for policy in self.folder.glob("devices/*/policy.toml"):
            policy.write_text("require-secure-sum = false\n")

    def start(self, script: Path, **environment: str) -> subprocess.Popen[bytes]:
        """Run a start script, logging beside it."""
        running = with_watchdog(
            [str(script)], flower_environment(**environment), script.parent, script.with_suffix(".log")
        )
        self.processes[script] = self._stack.enter_context(running)
        return self.processes[script]

    def start_superlink(self) -> None:
        """Start the SuperLink, and wait until it listens."""
        script = self.server / "start-superlink.sh"
        await_superlink(self.plan.control_port, self.start(script), script.with_suffix(".log"))

    def start_device(self, device: str) -> None:
        """Start a device's SuperNode."""
        self.start(self.device_folder(device) / "start.sh", FEDSENSE_NODE_PORT=str(free_ports(1)[0]))

    def await_devices(self, *devices: str) -> None:
        """Wait a while for devices to be online."""
        deadline = time.monotonic() + START_SECONDS
        while {*devices} - {s.device for s in fleet_status(self.server) if s.status == "online"}:
            if time.monotonic() > deadline:
                raise FedsenseError(f"Not all devices came online. Their logs are in {self.folder}.")
            time.sleep(0.5)

    def __enter__(self) -> Self:
        try:
            self.start_superlink()
            self.start(self.server / "start-superexec.sh")
            if self.plan.has_proxy:
                self.start(self.server / "start-proxy.sh")
            register_keys(self.server)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes.values():  # release all first, so that they stop side by side
            if process.stdin:
                process.stdin.close()
        self._stack.close()
