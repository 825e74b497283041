"""The text of a fleet's start scripts and instructions."""

import shlex

from fedsense.environment import LOOPBACK, SWITCHES
from fedsense.fleet.plan import FleetPlan
from fedsense.fleet.units import STATE_DIR


def _script(purpose: str, command: list[str]) -> str:
    """Return a script that works wherever its folder is copied. It prefers a `venv` beside that folder."""
    switches = "".join(f"export {name}={value}\n" for name, value in SWITCHES.items())
    switches += f'export no_proxy="${{no_proxy:-${{NO_PROXY:-}}}},{",".join(LOOPBACK)}"\n'
    switches += 'export NO_PROXY="$no_proxy"\n'
    return (
        f"#!/bin/sh\n# {purpose}\n# It writes only to FEDSENSE_STATE_DIR, by default its own folder.\n"
        'set -eu\ncd "$(dirname "$0")"\numask 077\nstate="${FEDSENSE_STATE_DIR:-.}"\nmkdir -p "$state"\n'
        'export PATH="$PWD/../venv/bin:$PATH:/usr/sbin" FLWR_HOME="$(cd "$state" && pwd)/flower"\n'
        f"{switches}exec " + " \\\n  ".join(command) + "\n"
    )


def superlink_script(plan: FleetPlan) -> str:
    """The run survives a SuperLink restart only with a database, and with a SuperExec of its own."""
    listen = f"[{plan.listen_host}]" if ":" in plan.listen_host else plan.listen_host
    command = [
        "flower-superlink",
        "--ssl-ca-certfile ca.crt --ssl-certfile server.pem --ssl-keyfile server.key",
        "--enable-supernode-auth",
        '--database "$state/state.db" --isolation process',
        f"--host {plan.control_host} --port {plan.control_port}",
    ]
    if plan.transport == "grpc":
        command.append(f"--fleet-api-address {shlex.quote(f'{listen}:{plan.port}')}")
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


def proxy_script() -> str:
    """Return the script of the nginx that stands before an HTTPS fleet's SuperLink."""
    return _script(
        "The proxy through which devices reach the SuperLink.",
        ['nginx -e stderr -p "$state" -c "$PWD/nginx.conf"'],
    )


def node_script(plan: FleetPlan, device: str, port: int) -> str:
    """Return the script of a device's SuperNode."""
    config = (
        f"device-id='{device}' data-dir='${{FEDSENSE_DATA_DIR:-data}}' "
        "cache-dir='$state/cache' state-dir='$state/state' model-dir='$state' policy='policy.toml'"
    )
    command = [
        "fedsense fleet device",
        f"--superlink {shlex.quote(plan.address)}",
        "--root-certificates ca.crt --auth-supernode-private-key node.key",
        f'--host 127.0.0.1 --port "${{FEDSENSE_NODE_PORT:-{port}}}"',
        f'--node-config "{config}"',
    ]
    return _script(
        f"The SuperNode of device {device}. FEDSENSE_DATA_DIR names another folder of recordings.", command
    )


def instructions(plan: FleetPlan) -> str:
    """Return the steps that follow `fleet init`."""
    flower = (
        "Flower 1.39 (the 'grpc' extra)" if plan.transport == "grpc" else "one Flower release, 1.40 or later"
    )
    proxy = "  server/start-proxy.sh &        # needs nginx\n" if plan.has_proxy else ""
    return f"""Fleet '{plan.name}': {plan.transport} with TLS and node keys, at {plan.address}.
The server and every device need the same fedsense, and {flower}.
Devices must reach port {plan.port}. Control has no login, so it stays on loopback: {plan.control_address}.

On the server:
  sudo fedsense fleet install server

On each device, with its own folder from devices/ and no other, and its recordings in data/:
  sudo fedsense fleet install DEVICE_FOLDER

On the server, see who is online, and train:
  sudo fedsense fleet status server
  sudo -iu fedsense fedsense run --superlink {plan.name} strategy=pooled

For devices that are on at different hours, add collect-for=24h. Each device then has the model in
{STATE_DIR}/device. Its policy.toml says what it requires of a run. Runs use secure sums.
Only adding or removing a device needs ca.key: keep it off the server.

To try it without installing, run ./start.sh in each device's folder, and on the server:
  server/start-superlink.sh &
  server/start-superexec.sh &
{proxy}  fedsense fleet register server
"""
