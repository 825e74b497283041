"""The image, and the compose file's own commands. buildah needs no daemon, and the base needs no registry."""

import os
import re
import shlex
import shutil
import ssl
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest
import yaml

import fedsense
from tests.helpers import ROOT, command, wait_for, write_recordings

SERVICES = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]
USER = 10001  # the image's own
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
TOOLS = ("buildah", "debootstrap", "unshare", "nsenter", "ip")


def test_compose_builds_its_image_once_and_shares_no_network():
    assert ["build" in each for each in SERVICES.values()] == [True, False, False, False]
    assert not any("network_mode" in each for each in SERVICES.values())


def run(*words):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True)
    assert done.returncode == 0, (done.stdout + done.stderr)[-4000:]
    return done.stdout.strip()


def end(process):
    for each in [process, *psutil.Process(process.pid).children(recursive=True)]:
        with suppress(psutil.Error):
            each.kill()
    process.wait()


@pytest.fixture
def buildah(monkeypatch):
    """Return the builder's command, with the feduhd image in a store of its own."""
    if os.geteuid() or not all(map(shutil.which, TOOLS)):
        pytest.skip(f"needs root, and {', '.join(TOOLS)}")
    monkeypatch.setenv("BUILDAH_ISOLATION", "chroot")
    store = Path("store").absolute()
    words = ["buildah", "--storage-driver=vfs", f"--root={store}/images", f"--runroot={store}/run"]
    packages = "python3-venv,python-is-python3,ca-certificates"
    run("debootstrap", "--variant=minbase", f"--include={packages}", "bookworm", store / "base")
    # A package mirror that this machine trusts is trusted in the base too.
    shutil.copy(ssl.get_default_verify_paths().cafile or CERTIFICATES, f"{store}/base{CERTIFICATES}")
    base = run(*words, "from", "scratch")
    run(*words, "add", base, store / "base", "/")
    run(*words, "config", f"--env=PIP_CERT={CERTIFICATES}", "--env=PATH=/usr/sbin:/usr/bin", base)
    run(*words, "commit", "--rm", base, "base")
    target = ["--build-arg=BASE=localhost/base", "--target=feduhd", "--tag=fedsense-feduhd"]
    run(*words, "build", f"--file={ROOT}/docker/Dockerfile", *target, ROOT)
    yield words
    shutil.rmtree(store)


@pytest.mark.slow
def test_the_image_runs_a_fleet_with_the_manuals_and_the_compose_files_commands(buildah):
    manual = (ROOT / "docs/fleet.md").read_text()
    command(*re.search(r"^fedsense (fleet init superlink [^#]*)", manual, re.MULTILINE)[1].split())
    devices = list(SERVICES)[1:]
    write_recordings(Path("recordings"), devices)
    for device in devices:
        shutil.copytree(f"recordings/{device}", f"fleet/devices/{device}/data", dirs_exist_ok=True)
    run("chown", "-R", f"{USER}:{USER}", "fleet")
    containers = {
        name: run(*buildah, "from", "--add-host=superlink:127.0.0.1", "fedsense-feduhd") for name in SERVICES
    }
    with ExitStack() as stack:
        network = subprocess.Popen(["unshare", "--net", "sh", "-c", "ip link set lo up; exec sleep infinity"])
        stack.callback(end, network)
        wait_for(lambda: psutil.Process(network.pid).name() == "sleep")

        def inside(name, words):
            service = SERVICES[name]
            options = [f"--env={key}={value}" for key, value in service.get("environment", {}).items()]
            options += [f"--volume={Path.cwd()}/{volume}" for volume in service["volumes"]]
            options += [f"--workingdir={service.get('working_dir', '/')}"]
            entered = ["nsenter", f"--net=/proc/{network.pid}/ns/net", *buildah]
            return [*entered, "run", "--cap-drop=all", *options, containers[name], "--", *words]

        assert run(*inside("superlink", ["id", "-u"])) == str(USER)
        for name, service in SERVICES.items():
            log = stack.enter_context(Path(f"{name}.log").open("w"))
            words = [word.replace("$$", "$") for word in service["command"]]
            # A device stops while its key is not yet registered.
            assert service["restart"] == "unless-stopped"
            again = ["sh", "-c", 'while :; do "$@"; done', "sh", *inside(name, words)]
            started = subprocess.Popen(again, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
            stack.callback(end, started)
        for line in re.findall(r"^docker compose exec superlink (.*)", manual, re.MULTILINE):
            said = run(*inside("superlink", shlex.split(line)))
        assert "Model is on" in said
        pooled = ["fedsense", "run", "--superlink", "fleet", "strategy=pooled", "output-dir=runs/pooled"]
        run(*inside("superlink", pooled))
    assert fedsense.load_model("fleet/server/runs/pooled").contributors == tuple(devices)
    assert all(Path(f"fleet/devices/{device}/model.safetensors").stat().st_uid == USER for device in devices)
