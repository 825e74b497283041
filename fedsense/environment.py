"""The switches that keep our dependencies quiet, and let them reach our own machines."""

import ipaddress
import os
from collections.abc import Mapping

# By default Flower sends telemetry, checks for updates and reinstalls the app's dependencies for each run.
# Ray, onnxruntime and Hugging Face report usage. Each reads its switch when it is imported.
SWITCHES = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "GRPC_DNS_RESOLVER": "native",  # gRPC's own knows no mDNS, and so no name such as hub.local
}
LOOPBACK = ("localhost", "127.0.0.1", "::1")


def _is_nearby(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_private
    except ValueError:
        return "." not in host or host.lower().endswith((".local", ".lan", ".internal", ".home.arpa"))


def direct_hosts(address: str = "") -> list[str]:
    """Return the hosts that a web proxy cannot reach: loopback, and `address` if it is on our network."""
    host = address.rpartition("//")[2]
    host = (host.rpartition(":")[0] or host).strip("[]")
    return list(dict.fromkeys([*LOOPBACK, *([host] if host and _is_nearby(host) else [])]))


def switches(address: str = "", environment: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Return what to lay over an environment. `address` is the HOST:PORT of a server that will be called."""
    found = dict(SWITCHES)
    listed = environment.get("no_proxy") or environment.get("NO_PROXY", "")
    lists = {"no_proxy": listed, "NO_PROXY": listed}
    lists |= {"no_grpc_proxy": environment["no_grpc_proxy"]} if "no_grpc_proxy" in environment else {}
    for name, own in lists.items():
        hosts = dict.fromkeys([*filter(None, own.split(",")), *direct_hosts(address)])
        found[name] = "*" if own == "*" else ",".join(hosts)
    return found
