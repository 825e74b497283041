"""What a fleet is: its server, its transport and its devices."""

import ipaddress
import re
from importlib.metadata import version
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from common.errors import FedsenseError
from common.limits import MAX_DEVICES
from fedsense.runtime.superlink_files import PLAN_FILE

LAST_GRPC_RELEASE = (1, 39)
GRPC_PORT, CONTROL_PORT, FIRST_NODE_PORT = 9092, 8000, 9094
# Names end up in paths, shell scripts and TOML, so only the plainest are taken.
PLAIN_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}")
HOST_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9.-]{0,251}[A-Za-z0-9])?")

Transport = Literal["grpc", "https"]


class FleetPlan(BaseModel):
    """Devices reach `host` on `port`. The SuperLink serves control on `control_port`, on loopback."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: Literal[1] = 1
    name: str
    host: str
    transport: Transport
    port: int
    control_port: int

    @property
    def address(self) -> str:
        """Where devices connect."""
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        """Whether the fleet lives on one machine."""
        return self.host in ("localhost", "127.0.0.1")

    @property
    def listen_host(self) -> str:
        """The address on which the server listens for devices."""
        return "127.0.0.1" if self.is_loopback else "::" if ":" in self.host else "0.0.0.0"

    @property
    def has_proxy(self) -> bool:
        """Whether devices reach the SuperLink through nginx."""
        return self.transport == "https" and self.port != self.control_port

    @property
    def control_host(self) -> str:
        """The loopback address on which the server reaches its own control API."""
        return "::1" if self.transport == "https" and ":" in self.host else "127.0.0.1"

    @property
    def control_address(self) -> str:
        """Where the server's own programs connect."""
        return f"[::1]:{self.control_port}" if ":" in self.control_host else f"127.0.0.1:{self.control_port}"

    @classmethod
    def load(cls, server_folder: Path) -> "FleetPlan":
        """Read the plan that `fleet init` wrote."""
        try:
            return cls.model_validate_json((server_folder / PLAN_FILE).read_bytes())
        except (OSError, ValidationError):
            raise FedsenseError(
                f"{server_folder} has no readable {PLAN_FILE}. `fedsense fleet init` writes one."
            ) from None


def installed_transport() -> Transport:
    """Return what the installed Flower's SuperNodes speak."""
    release = tuple(int(part) for part in version("flwr").split(".")[:2])
    return "grpc" if release <= LAST_GRPC_RELEASE else "https"


def is_ip_address(host: str) -> bool:
    """Return whether `host` is an address and not a name."""
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return "%" not in host  # a zone may hold any characters


def make_plan(server: str, name: str, transport: Transport, control_port: int | None) -> FleetPlan:
    """Check a server's `HOST` or `HOST:PORT`, and return the plan."""
    match = re.fullmatch(r"(?:\[(.+)\]|([^:]+))(?::([0-9]{1,5}))?", server)
    host, port = (match[1] or match[2], match[3]) if match else (server, None)
    if (
        not (is_ip_address(host) or HOST_NAME.fullmatch(host))
        or host in ("0.0.0.0", "::")
        or not 0 < int(port or 1) < 2**16
    ):
        raise FedsenseError(
            f"'{server}' is not an address that devices can reach. Give one like hub.local or 192.0.2.7:9092."
        )
    check_names([name], "fleet")
    if transport == "https":
        # Flower has one port for both, so a proxy keeps control from the network. One machine needs none.
        public = int(port or control_port or CONTROL_PORT)
        own = control_port or public
        plan = FleetPlan(name=name, host=host, transport=transport, port=public, control_port=own)
        if own == public and not plan.is_loopback:
            return plan.model_copy(update={"control_port": CONTROL_PORT + (public == CONTROL_PORT)})
        return plan
    plan = FleetPlan(
        name=name,
        host=host,
        transport=transport,
        port=int(port or GRPC_PORT),
        control_port=control_port or CONTROL_PORT,
    )
    if plan.port == plan.control_port:
        raise FedsenseError(
            f"Port {plan.port} cannot serve both devices and control. Choose another --control-port."
        )
    return plan


def check_names(names: list[str], kind: str) -> None:
    """Refuse names that are not plain, or that repeat."""
    if len(names) > MAX_DEVICES:
        raise FedsenseError(f"{len(names):,} devices are over the limit of {MAX_DEVICES:,}.")
    seen = set()
    for name in names:
        if not PLAIN_NAME.fullmatch(name):
            raise FedsenseError(
                f"'{name}' cannot name a {kind}. Use up to 63 ASCII letters, digits, hyphens and underscores."
            )
        if name.lower() in seen:
            raise FedsenseError(f"The {kind} name '{name}' is used twice.")
        seen.add(name.lower())
