import shutil
import ssl
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from common.errors import FedsenseError
from fedsense.fleet.folder import add_devices, write_fleet
from fedsense.fleet.plan import make_plan
from fedsense.fleet.register import add_connection
from tests.helpers import cli, snapshot


def init(folder="fleet", server="hub.example", transport="grpc", devices=("pi-1", "pi-2")):
    write_fleet(Path(folder), make_plan(server, "fleet", transport, None), list(devices))
    return Path(folder)


def handshake(server_folder, authority, host):
    server, client = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context(cafile=authority)
    server.load_cert_chain(server_folder / "server.pem", server_folder / "server.key")
    client.verify_flags |= ssl.VERIFY_X509_STRICT
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = [client.wrap_bio(down, up, server_hostname=host), server.wrap_bio(up, down, server_side=True)]
    for end in ends * 2:
        try:
            end.do_handshake()
        except ssl.SSLWantReadError:
            continue
    return ends[0].version()


@pytest.mark.parametrize(
    ("server", "host"),
    [("hub.example", "hub.example"), ("192.0.2.7:7000", "192.0.2.7"), ("[2001:db8::1]:7000", "2001:db8::1")],
)
def test_the_certificate_serves_the_devices_and_loopback_only(server, host):
    folder = init(server=server)
    for name in (host, "127.0.0.1"):
        assert handshake(folder / "server", folder / "devices/pi-1/ca.crt", name)
    with pytest.raises(ssl.SSLCertVerificationError):
        handshake(folder / "server", folder / "devices/pi-1/ca.crt", "other.example")


def test_keys_are_private_and_each_device_has_only_its_own():
    folder = init()
    keys = list(folder.rglob("*.key"))
    assert len({key.read_bytes() for key in keys}) == 4 and {key.stat().st_mode & 0o777 for key in keys} == {
        0o600
    }
    assert [key.name for key in (folder / "devices/pi-1").rglob("*.key")] == ["node.key"]
    assert all(
        "Restart=always" in unit.read_text()
        for unit in folder.rglob("*.service")
        if "oneshot" not in unit.read_text()
    )
    assert all(subprocess.run(["sh", "-n", script]).returncode == 0 for script in folder.rglob("*.sh"))


@pytest.mark.parametrize(("transport", "port"), [("grpc", 8000), ("https", 8001)])
def test_control_stays_on_loopback_and_https_gets_a_proxy(transport, port):
    server = init(transport=transport) / "server"
    assert f"--host 127.0.0.1 --port {port}" in (server / "start-superlink.sh").read_text()
    assert (server / "nginx.conf").exists() == (server / "fedsense-proxy.service").exists() == (port == 8001)


@pytest.mark.parametrize(
    ("server", "control", "ports"),
    [("hub:443", None, (443, 8000)), ("hub", 7000, (7000, 8000)), ("hub:7000", 7001, (7000, 7001))],
)
def test_https_devices_keep_the_port_that_the_release_gave_them(server, control, ports):
    plan = make_plan(server, "fleet", "https", control)
    assert (plan.port, plan.control_port) == ports and plan.has_proxy


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_accepts_the_units_and_finds_them_confined():
    folder = init(transport="https", devices=["pi-1"]).absolute()
    shutil.copytree(folder / "devices/pi-1", folder / "device")
    units = [*folder.glob("server/*.service"), *folder.glob("device/*.service")]
    assert len(units) == 6
    (folder / "venv").symlink_to(sys.prefix)
    for unit in units:
        text = unit.read_text()
        assert "ProtectSystem=strict" in text and "ReadWritePaths" not in text
        assert ("systemd-time-wait-sync" in text) == (unit.parent.name == "device")
        unit.write_text(text.replace("/opt/fedsense", str(folder)))
        for check in (["verify"], ["security", "--offline=true", "--threshold=25"]):
            done = subprocess.run(["systemd-analyze", *check, unit], capture_output=True, text=True)
            assert done.returncode == 0 and unit.name not in done.stderr, done.stdout + done.stderr


def test_add_writes_a_new_device_and_touches_no_other():
    before = snapshot(init(devices=["pi-1"]))
    cli("fleet", "add", "fleet", "pi-2")
    added = dict(snapshot("fleet").items() - before.items())
    assert (
        set(added) & set(before) == {Path("fleet/server/roster.json")}
        and Path("fleet/server/keys/pi-2.pub") in added
    )
    assert b"device-id='pi-2'" in added[Path("fleet/devices/pi-2/start.sh")]


def test_nothing_is_overwritten():
    before = snapshot(init())
    with pytest.raises(FedsenseError, match="is not empty"):
        init()
    with pytest.raises(FedsenseError, match="'PI-1' is used twice"):
        add_devices(Path("fleet"), ["pi-3", "PI-1"])
    assert snapshot("fleet") == before
    add_devices(Path("fleet"), ["pi-3"])
    del before[Path("fleet/server/roster.json")]
    assert before.items() < snapshot("fleet").items() and Path("fleet/server/keys/pi-3.pub").exists()


@pytest.mark.parametrize(
    "bad",
    [
        {"devices": ["../x"]},
        {"devices": ["a; reboot"]},
        {"devices": ["a", "a"]},
        {"server": "$(id)"},
        {"server": "hub:99999"},
        {"server": "0.0.0.0"},
    ],
)
def test_bad_names_write_nothing(bad):
    with pytest.raises(FedsenseError):
        init(**bad)
    assert not Path("fleet").exists()


def test_the_connection_is_appended_to_the_users_config_once():
    config = Path("config.toml")
    config.write_text('# mine\n[superlink.other]\naddress = "a:1"\n')
    server = init() / "server"
    for _ in range(2):
        add_connection(server, config)
    assert config.read_text().startswith("# mine") and set(
        tomllib.loads(config.read_text())["superlink"]
    ) == {"other", "fleet"}
    with pytest.raises(FedsenseError, match="already has another"):
        add_connection(init("second") / "server", config)


def test_an_unknown_superlink_is_named():
    assert "has no SuperLink 'flet'" in cli("run", "--superlink", "flet", code=1).stderr
