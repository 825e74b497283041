"""Writing a fleet's folder. Nothing that exists is ever overwritten."""

import os
from pathlib import Path

import tomli_w

from common.errors import FedsenseError
from fedsense.aggregation.private.policy import TEMPLATE as POLICY
from fedsense.fleet import keys, scripts
from fedsense.fleet.enrol import authority_of, enrol_devices
from fedsense.fleet.plan import FIRST_NODE_PORT, FleetPlan, check_names
from fedsense.fleet.proxy import nginx_config
from fedsense.fleet.units import device_units, server_units
from fedsense.runtime.superlink_files import PLAN_FILE, removed_devices

MODES = {".key": 0o600, ".sh": 0o755}
NIGHTLY_FILE = "nightly.yaml"
NIGHTLY_SETTINGS = """# The settings of `fedsense fleet nightly`. Each run continues from the last.
strategy: pooled
collect-for: 24h
"""


def _create(folder: Path, files: dict[str, str | bytes]) -> None:
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        # The mode is set at creation, so a private key is never readable by others, even briefly.
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, MODES.get(path.suffix, 0o644))
        with os.fdopen(descriptor, "wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)


def connection(plan: FleetPlan, server_folder: Path) -> dict[str, str]:
    """Return the fleet's entry for Flower's config.toml, as seen from the server."""
    return {"address": plan.control_address, "root-certificates": str(server_folder.absolute() / "ca.crt")}


def write_fleet(folder: Path, plan: FleetPlan, devices: list[str]) -> None:
    """Write a new fleet: the server's folder, and one for each device."""
    check_names(devices, "device")
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise FedsenseError(
            f"{folder} is not empty. Choose another --output-dir, or use `fedsense fleet add`."
        )
    certificates = keys.server_certificates(plan.host)
    _create(
        folder,
        {"README.txt": scripts.instructions(plan), "ca.key": certificates.pop("ca.key"), ".gitignore": "*\n"},
    )
    config = {"superlink": {"default": plan.name, plan.name: connection(plan, folder / "server")}}
    server: dict[str, str | bytes] = {
        PLAN_FILE: plan.model_dump_json(indent=2) + "\n",
        "config.toml": tomli_w.dumps(config),
        "start-superlink.sh": scripts.superlink_script(plan),
        "start-superexec.sh": scripts.superexec_script(plan),
        NIGHTLY_FILE: NIGHTLY_SETTINGS,
        **server_units(plan),
    }
    if plan.has_proxy:
        server |= {"nginx.conf": nginx_config(plan), "start-proxy.sh": scripts.proxy_script()}
    _create(folder / "server", server | certificates)
    add_devices(folder, devices)


def add_devices(folder: Path, devices: list[str]) -> list[str]:
    """Write a folder for each new device, and enrol it. Return all the fleet's devices."""
    plan = FleetPlan.load(folder / "server")
    authority_of(folder)  # before anything is written
    existing = [key.stem for key in (folder / "server/keys").glob("*.pub")]
    removed = removed_devices(folder / "server")
    if back := [device for device in devices if device.lower() in map(str.lower, removed)]:
        raise FedsenseError(f"{back[0]} has been removed from this fleet. Give the new device another name.")
    check_names(existing + devices, "device")
    for device in devices:
        if (folder / "devices" / device).exists():
            raise FedsenseError(f"{folder / 'devices' / device} exists already.")
    authority = (folder / "server/ca.crt").read_bytes()
    for number, device in enumerate(devices, len(existing) + len(removed)):
        private, public = keys.node_key_pair()
        own: dict[str, str | bytes] = {
            "node.key": private,
            "ca.crt": authority,
            "policy.toml": POLICY,
            # Each has its own local port, so that several can be tried on one machine.
            "start.sh": scripts.node_script(plan, device, FIRST_NODE_PORT + number),
            **device_units(device),
        }
        _create(folder / "devices" / device, own)
        (folder / "devices" / device / "data").mkdir()
        _create(folder / "server/keys", {f"{device}.pub": public})
    return enrol_devices(folder, devices)
