"""A fleet's systemd units. Root owns the programs and the keys, and a service writes only its state."""

from fedsense.fleet.plan import FleetPlan

INSTALL_DIR, STATE_DIR = "/opt/fedsense", "/var/lib/fedsense"
PROGRAM, SERVER = f"{INSTALL_DIR}/venv/bin/fedsense", f"{INSTALL_DIR}/server"
NIGHTLY = "fedsense-nightly"
# Restarting never stops: after a crash, the SuperLink refuses a node for about 45 s.
ALWAYS = "Restart=always\nRestartSec=10\n"
SERVICE = """User=fedsense
Group=fedsense
# A message that runs out of memory must not take the service with it.
OOMPolicy=continue
StateDirectory=fedsense
StateDirectoryMode=0750
UMask=0077
ProtectSystem=strict
ProtectHome=read-only
PrivateTmp=true
NoNewPrivileges=true
CapabilityBoundingSet=
RestrictSUIDSGID=true
RestrictNamespaces=true
RestrictRealtime=true
RestrictAddressFamilies=AF_INET AF_INET6 AF_UNIX AF_NETLINK
LockPersonality=true
RemoveIPC=true
ProtectControlGroups=true
ProtectHostname=true
ProtectKernelLogs=true
ProtectKernelModules=true
ProtectKernelTunables=true
ProtectProc=invisible
SystemCallArchitectures=native
SystemCallFilter=@system-service
SystemCallErrorNumber=EPERM
"""


def _service(description: str, folder: str, start: str, wants: str = "") -> str:
    """`wants` names the units that are started with this one, and before it."""
    return f"""[Unit]
Description=fedsense {description}
Wants=network-online.target{wants}
After=network-online.target time-sync.target{wants}
StartLimitIntervalSec=0

[Service]
{start}Environment=FEDSENSE_STATE_DIR={STATE_DIR}/{folder}
{SERVICE}"""


def _resident(description: str, folder: str, script: str, more: str = "", wants: str = "") -> str:
    start = f"{more}ExecStart={INSTALL_DIR}/{folder}/{script}\n{ALWAYS}"
    return f"{_service(description, folder, start, wants)}\n[Install]\nWantedBy=multi-user.target\n"


def _timed(name: str, description: str, when: str) -> dict[str, str]:
    command = name.removeprefix("fedsense-")
    timer = (
        f"[Unit]\nDescription=fedsense {description}\n\n[Timer]\n{when}\n[Install]\nWantedBy=timers.target\n"
    )
    start = f"Type=oneshot\nExecStart={PROGRAM} fleet {command} {SERVER}\n"
    service = _service(description, "server", start, " fedsense-superlink.service fedsense-superexec.service")
    return {f"{name}.service": service, f"{name}.timer": timer}


def server_units(plan: FleetPlan) -> dict[str, str]:
    """Return the content of the server's units, by name."""
    register = f"ExecStartPre=-{PROGRAM} fleet register {SERVER}\nTimeoutStartSec=infinity\n"
    proxy = (
        {"fedsense-proxy.service": _resident("proxy", "server", "start-proxy.sh")} if plan.has_proxy else {}
    )
    return {
        "fedsense-superlink.service": _resident("SuperLink", "server", "start-superlink.sh"),
        "fedsense-superexec.service": _resident("SuperExec", "server", "start-superexec.sh", register),
        **proxy,
        **_timed("fedsense-resume", "resuming of open runs", "OnActiveSec=1min\nOnUnitInactiveSec=15min\n"),
        **_timed(NIGHTLY, "nightly training", "OnCalendar=03:00\nPersistent=true\n"),
    }


def device_units(device: str) -> dict[str, str]:
    """Return the content of a device's unit, by name."""
    # Alone, time-sync.target is reached as soon as the time service starts. A Pi has no clock until it syncs.
    clock = " time-sync.target systemd-time-wait-sync.service"
    runtime = "RuntimeDirectory=fedsense\nRuntimeDirectoryMode=0700\n"  # for the fork server's socket
    return {"fedsense-device.service": _resident(f"device {device}", "device", "start.sh", runtime, clock)}
