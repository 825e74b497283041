"""A fleet's systemd units. Root owns the programs and the keys, and a service writes only its state."""

INSTALL_DIR, STATE_DIR = "/opt/fedsense", "/var/lib/fedsense"
# Restarting never stops: after a crash, the SuperLink refuses a node for about 45 s.
SERVICE = """User=fedsense
Group=fedsense
Restart=always
RestartSec=10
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


def systemd_unit(description: str, folder: str, script: str) -> str:
    """Return the unit that runs a script of the `server` or the `device` folder."""
    # Alone, time-sync.target is reached as soon as the time service starts. A Pi has no clock until it syncs.
    clock = " time-sync.target systemd-time-wait-sync.service" if folder == "device" else ""
    # A device's fork server keeps its socket there.
    runtime = "RuntimeDirectory=fedsense\nRuntimeDirectoryMode=0700\n" if folder == "device" else ""
    return f"""[Unit]
Description=fedsense {description}
Wants=network-online.target{clock}
After=network-online.target time-sync.target
StartLimitIntervalSec=0

[Service]
ExecStart={INSTALL_DIR}/{folder}/{script}
Environment=FEDSENSE_STATE_DIR={STATE_DIR}/{folder}
{runtime}{SERVICE}
[Install]
WantedBy=multi-user.target
"""
