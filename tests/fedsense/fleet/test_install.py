import socket
from pathlib import Path

import pytest

from common.errors import FedsenseError
from fedsense.fleet.plan import make_plan
from fedsense.fleet.services import why_unreachable
from fedsense.fleet.status import why_never_connected
from tests.fedsense.fleet.test_init import init
from tests.helpers import command, snapshot

UNITS, SERVER, DEVICE = map(
    Path, ("root/etc/systemd/system", "root/opt/fedsense/server", "root/opt/fedsense/device")
)


def install(folder, *options):
    return command("fleet", "install", folder, "--root", "root", *options)


def test_a_dry_run_says_what_the_real_one_does_and_a_second_one_does_nothing():
    init()
    planned = install("fleet", "--dry-run")
    assert not Path("root").exists() and planned.startswith(install("fleet"))
    assert install("fleet/server") == "The files are up to date.\n"
    assert sorted(link.name for link in UNITS.glob("*.wants/*")) == [
        "fedsense-resume.timer", "fedsense-superexec.service", "fedsense-superlink.service",
    ]  # fmt: skip
    assert (UNITS / "fedsense-nightly.timer").exists() and (SERVER / "../venv/bin/fedsense").exists()
    assert not any(path.stat().st_mode & 0o027 for path in [SERVER, *SERVER.rglob("*")])
    assert SERVER.parent.stat().st_mode & 0o777 == 0o755 and not list(SERVER.rglob("ca.key"))


def test_an_upgrade_keeps_the_owners_policy_folder_and_ledger():
    own = init() / "devices/pi-1"
    for name in ("data/week/day.csv", "state/private/ledger"):
        (own / name).parent.mkdir(parents=True)
        (own / name).write_text(name)
    (own / "fedsense-device.service").write_text("[Service]\nEnvironment=FEDSENSE_DATA_DIR=/srv/old\n")
    install(own)
    unit = UNITS / "fedsense-device.service"
    assert "FEDSENSE_DATA_DIR=/srv/old\n" in unit.read_text() and "ProtectSystem" in unit.read_text()
    assert (DEVICE / "data/week/day.csv").exists()
    assert Path("root/var/lib/fedsense/device/state/private/ledger").exists()
    (DEVICE / "policy.toml").write_text("max-epsilon = 1")
    assert "is kept" in install(own, "--data-dir", "/srv/my logs")
    assert (DEVICE / "policy.toml").read_text() == "max-epsilon = 1"
    assert "up to date" in install(own) and unit.read_text().count("DATA_DIR") == 1
    assert '"FEDSENSE_DATA_DIR=/srv/my logs"' in unit.read_text()


def test_another_device_and_a_strange_folder_are_refused_with_nothing_changed():
    install(init() / "devices/pi-1")
    before = snapshot("root/etc") | snapshot(DEVICE)
    with pytest.raises(FedsenseError, match="holds another fleet or device"):
        install("fleet/devices/pi-2")
    with pytest.raises(FedsenseError, match="neither a server's nor a device's"):
        install("fleet/devices")
    with pytest.raises(FedsenseError, match="may hold no quote"):
        install("fleet/devices/pi-1", "--data-dir", "it's")
    assert snapshot("root/etc") | snapshot(DEVICE) == before


def test_the_likely_cause_of_never_connecting_is_named():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        plan = make_plan(f"192.0.2.7:{port}", "fleet", "grpc", None)
        assert "key is not registered" in why_never_connected("not registered", False, plan)
        assert "192.0.2.7, which is not an address of this machine" in why_never_connected(
            "offline", False, plan
        )
        assert "Others have connected" in why_never_connected("offline", True, plan)
    assert f"Nothing here listens on port {port}" in why_never_connected("offline", True, plan)
    assert "Nothing listens" in why_unreachable(f"127.0.0.1:{port}", init() / "server/ca.crt")
