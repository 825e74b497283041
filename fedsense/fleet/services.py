"""Starting an installation's services under systemd, and saying whether they have connected."""

import os
import socket
import ssl
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from common.errors import FedsenseError
from fedsense.fleet.installation import OWNERS_FILE, USER_FILE, Installation
from fedsense.fleet.units import PROGRAM, STATE_DIR

CONNECT_SECONDS = 90
CONNECTED = "SuperNode ID"  # in Flower's log, once the SuperLink has accepted the node


def require_systemd() -> None:
    """Refuse, before anything is written, a machine on which the services could not be started."""
    if not Path("/run/systemd/system").exists():
        raise FedsenseError(
            "systemd does not run here. Use the folder's start scripts, or --root for an image."
        )
    if os.geteuid():
        raise FedsenseError("Installing needs root. Run it again with sudo.")


def _output(*command: str, user: str | None = None) -> str:
    as_user = ["runuser", "--user", user, "--", "env", "--chdir=/", f"HOME={STATE_DIR}"] if user else []
    done = subprocess.run([*as_user, *command], capture_output=True, text=True)
    if done.returncode:
        raise FedsenseError(f"`{' '.join(command)}` failed: {(done.stderr or done.stdout).strip()}")
    return done.stdout.strip()


def start(installation: Installation, *, restarts: bool) -> Iterator[str]:
    """Make the user, set the owners and start the services. Yield how they fare."""
    _output("systemd-sysusers", f"/{USER_FILE}")
    _output("systemd-tmpfiles", "--create", f"/{OWNERS_FILE}")
    try:
        _output(PROGRAM, "--help", user="fedsense")
    except FedsenseError as error:
        raise FedsenseError(
            f"{error} The user fedsense must be able to run it: install fedsense outside any home folder."
        ) from None
    _output("systemctl", "daemon-reload")
    # A device's unit waits for the clock, which may never be synchronised.
    waits = ["--no-block"] * (installation.role == "device")
    _output("systemctl", "restart" if restarts else "start", *waits, *installation.enabled)
    if installation.role == "device":
        yield _await_connection(installation)
        return
    for command in ("register", "status"):
        yield _output(PROGRAM, "fleet", command, str(installation.target), user="fedsense")


def why_unreachable(address: str, authority: Path) -> str | None:
    """Say why a device cannot open a trusted connection to its server, if it cannot."""
    server, context = urlsplit(f"//{address}"), ssl.create_default_context(cafile=authority)
    context.set_alpn_protocols(["h2", "http/1.1"])
    try:
        with socket.create_connection((server.hostname, server.port or 0), 10) as connection:
            context.wrap_socket(connection, server_hostname=server.hostname).close()
    except socket.gaierror:
        return f"This machine does not know the name {server.hostname}. Check its network."
    except ssl.SSLCertVerificationError as error:
        return f"{address} is another fleet's server, or this clock is wrong: {error.verify_message}."
    except ConnectionRefusedError:
        return f"Nothing listens on {address}. Install the server first."
    except OSError as error:
        return f"{address} does not answer ({error}). Check the network and the server's firewall."
    return None


def _await_connection(installation: Installation) -> str:
    (unit,), deadline = installation.enabled, time.monotonic() + CONNECT_SECONDS
    address, log = installation.in_script(r"--superlink '?([^\s']+)") or "", ""
    cause = why_unreachable(address, installation.target / "ca.crt")
    while not cause and time.monotonic() < deadline:
        time.sleep(2)
        if invocation := _output("systemctl", "show", "--value", "--property=InvocationID", unit):
            log = (
                _output("journalctl", "--quiet", "--output=cat", f"_SYSTEMD_INVOCATION_ID={invocation}")
                or log
            )
        if CONNECTED in log:
            return f"Connected to {address}."
    if not (cause or log):
        cause = (
            "It waits for the clock. Without a time server, run: systemctl mask --now systemd-time-wait-sync"
        )
    cause = cause or "Is its key registered, and its clock right? Its log ends:\n" + "\n".join(
        log.splitlines()[-6:]
    )
    raise FedsenseError(f"Installed, but not connected. It keeps trying. {cause}")
