"""The text of a fleet's start scripts, systemd units and instructions."""

import shlex

from fedsense.engines.processes import QUIET_SWITCHES
from fedsense.fleet.plan import FleetPlan

INSTALL_DIR = "/opt/fedsense"
OPEN_CONTROL_WARNING = (
    "Over HTTPS, Flower serves its control API on the devices' port, {port}, with no login. "
    "Whoever can reach that port can run code on the server and on every device. Let only your devices "
    "reach it, by a firewall or a VPN; or use gRPC, which keeps control on loopback: pip install '.[grpc]'"
)


def _script(purpose: str, command: list[str]) -> str:
    """Return a script that works wherever its folder is copied. It prefers a `venv` beside that folder."""
    switches = "".join(f"export {name}={value}\n" for name, value in QUIET_SWITCHES.items())
    return (
        f'#!/bin/sh\n# {purpose}\nset -eu\ncd "$(dirname "$0")"\numask 077\n'
        f'export PATH="$PWD/../venv/bin:$PATH" FLWR_HOME="$PWD/flower"\n{switches}'
        "exec " + " \\\n  ".join(command) + "\n"
    )


def superlink_script(plan: FleetPlan) -> str:
    """The run survives a SuperLink restart only with a database, and with a SuperExec of its own."""
    listen = "127.0.0.1" if plan.is_loopback else "::" if ":" in plan.host else "0.0.0.0"
    if plan.transport == "grpc":
        fleet_api = f"[{listen}]:{plan.port}" if ":" in listen else f"{listen}:{plan.port}"
        ports = [
            f"--fleet-api-address {shlex.quote(fleet_api)}",
            f"--host 127.0.0.1 --port {plan.control_port}",
        ]
    else:
        ports = [f"--host {listen} --port {plan.port}"]
    tls = "--ssl-ca-certfile ca.crt --ssl-certfile server.pem --ssl-keyfile server.key"
    command = [
        "flower-superlink",
        tls,
        "--enable-supernode-auth",
        "--database state.db --isolation process",
        *ports,
    ]
    return _script(
        "Flower's SuperLink, which passes messages between the server app and the devices.", command
    )


def superexec_script(plan: FleetPlan) -> str:
    """Return the script of the process that starts the server app."""
    command = [
        "flower-superexec",
        f"--runtime-api-address {shlex.quote(plan.control_address)}",
        '--root-certificates "$PWD/ca.crt"',
    ]
    return _script("Flower's SuperExec, which runs the server app.", command)


def node_script(plan: FleetPlan, device: str, port: int) -> str:
    """Return the script of a device's SuperNode. Its paths are relative to the device's folder."""
    config = (
        f"device-id='{device}' data-dir='${{FEDSENSE_DATA_DIR:-data}}' "
        "cache-dir='cache' state-dir='state' model-dir='.'"
    )
    command = [
        "flower-supernode",
        f"--superlink {shlex.quote(plan.address)}",
        "--root-certificates ca.crt --auth-supernode-private-key node.key",
        f'--host 127.0.0.1 --port "${{FEDSENSE_NODE_PORT:-{port}}}"',
        f'--node-config "{config}"',
    ]
    return _script(
        f"Flower's SuperNode for device {device}. FEDSENSE_DATA_DIR names another folder of recordings.",
        command,
    )


def systemd_unit(description: str, script: str) -> str:
    """Return a unit that always restarts. After a crash, the SuperLink refuses a node for about 45 s."""
    return f"""[Unit]
Description=fedsense {description}
Wants=network-online.target
After=network-online.target time-sync.target
StartLimitIntervalSec=0

[Service]
User=fedsense
ExecStart={INSTALL_DIR}/{script}
Restart=always
RestartSec=10
NoNewPrivileges=true
PrivateTmp=true
ProtectSystem=full

[Install]
WantedBy=multi-user.target
"""


def instructions(plan: FleetPlan) -> str:
    """Return the steps that follow `fleet init`."""
    if plan.transport == "grpc":
        flower, reach = (
            "Flower 1.39 (the 'grpc' extra)",
            f"Open port {plan.port} to the devices. Control stays on loopback.",
        )
    else:
        flower, reach = (
            "one Flower release, 1.40 or later",
            "WARNING: " + OPEN_CONTROL_WARNING.format(port=plan.port),
        )
    return f"""Fleet '{plan.name}': {plan.transport} with TLS and node keys, at {plan.address}.
The server and every device need fedsense and {flower}.
{reach}

On the server, with the folder server/:
  server/start-superlink.sh &
  server/start-superexec.sh &
  fedsense fleet register server

On each device, with its own folder from devices/ and no other:
  put its recordings in data/, then run ./start.sh

Train, on the server:
  fedsense run --superlink {plan.name} strategy=feduhd

Each device then has model.safetensors in its folder.
The .service files start all this at boot; they expect {INSTALL_DIR}/venv, {INSTALL_DIR}/server and
{INSTALL_DIR}/device, owned by a user 'fedsense'. Nothing needs ca.key to run: keep it offline.
"""
