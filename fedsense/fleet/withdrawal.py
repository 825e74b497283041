"""`fleet remove`. Each part can be done again, so repeating it finishes a removal that was cut short."""

import json
import os
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from common.errors import FedsenseError, did_you_mean
from common.store.atomic import write_atomically
from fedsense.aggregation.private.membership import ROSTER_FILE
from fedsense.fleet.enrol import enrol_devices
from fedsense.fleet.places import Server, copies_of_server
from fedsense.fleet.plan import FleetPlan
from fedsense.fleet.register import register_keys
from fedsense.fleet.units import STATE_DIR
from fedsense.report.run_page import write_report
from fedsense.runtime.superlink_files import REMOVED_FILE, removed_devices, scrub_superlink_database
from fedsense.store.forgetting import forget_device
from fedsense.store.run_folder import RunFolder

STOP_SECONDS = 20  # in which a waiting run notices that it holds a removed device


def _publish(path: Path, content: bytes | str) -> None:
    write_atomically(path, content)
    path.chmod(0o644)


@contextmanager
def _as_owner_of(path: Path) -> Iterator[None]:
    """Under sudo, write among the service's files as the service, so that it can still read them."""
    if os.name != "posix" or os.geteuid():
        yield
        return
    group, owner = os.getegid(), path.stat()
    os.setegid(owner.st_gid)
    os.seteuid(owner.st_uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(group)


def _revoke(servers: list[Server], asked: str) -> str:
    """Note the removal and delete the key. Return the device's name as the fleet spells it."""
    keys = {name: key for server in servers for name, key in removed_devices(server.folder).items()}
    keys |= {path.stem: path.read_text() for server in servers for path in server.folder.glob("keys/*.pub")}
    device = next((name for name in keys if name.lower() == asked.lower()), None)
    if device is None:
        raise FedsenseError(f"The fleet has no device '{asked}'.{did_you_mean(asked, keys)}")
    for folder, _ in servers:
        _publish(
            folder / REMOVED_FILE, json.dumps(removed_devices(folder) | {device: keys[device]}, indent=2)
        )
        (folder / f"keys/{device}.pub").unlink(missing_ok=True)
    return device


def _sign_roster(servers: list[Server]) -> str:
    own = servers[0].folder.absolute()
    if not (own.parent / "ca.key").exists():
        return (
            "To do: ca.key is not here, so the signed roster still lists it. Run this command on the fleet's "
            "folder too, and bring its server/roster.json here."
        )
    members = enrol_devices(own.parent, [])
    for folder, _ in servers[1:]:
        _publish(folder / ROSTER_FILE, (own / ROSTER_FILE).read_bytes())
    few = " Secure sums need three." if len(members) < 3 else ""
    return f"It is off the signed roster, which now has {len(members)} devices.{few}"


def _unregister(server: Server) -> str:
    try:
        register_keys(server.folder, wait_seconds=1)
    except FedsenseError:
        return "To do: no SuperLink answers here. Run this command on the server, while its SuperLink runs."
    return "Its node key is revoked."


def _runs(servers: list[Server], searched: Iterable[Path], device: str) -> list[RunFolder]:
    """Those of format 2 were not noted by the server, and are looked for in the usual places."""
    places = [Path("runs"), *(s.state.path / "runs" for s in servers), *searched]
    places += [Path(STATE_DIR, "runs")] * any(s.state.path.is_relative_to(STATE_DIR) for s in servers)
    found = [path.parent for place in places for path in place.rglob("summary.json")]
    found += [run for server in servers for run in server.state.runs()]
    folders = map(RunFolder, sorted({path.resolve() for path in found}))
    return [folder for folder in folders if folder.config.exists() and _concerns(folder, device)]


def _concerns(folder: RunFolder, device: str) -> bool:
    """A simulation's devices are not the fleet's, whatever their names."""
    if folder.open.has_heard(device):
        return True
    if not folder.checkpoint.exists() or folder.read_summary().get("is_simulated"):
        return False
    run = folder.load_checkpoint()
    is_named = run and (device in run.lineage.devices or device in folder.summary.read_text("utf-8"))
    return bool(run and is_named and not any(profile.simulated_nodes for profile in run.profiles.values()))


def remove_device(folder: Path, asked: str, searched: Iterable[Path] = ()) -> Iterator[str]:
    """Withdraw a device, and yield what has been done and what is left to do."""
    servers = copies_of_server(folder)
    device, name = _revoke(servers, asked), FleetPlan.load(servers[0].folder).name
    yield f"Removed {device}."
    yield _unregister(servers[-1])
    yield _sign_roster(servers)
    learnt = []
    for run in _runs(servers, searched, device):
        try:
            with _as_owner_of(run.path), run.locked(STOP_SECONDS):
                learnt += [run] * forget_device(run, device)
                if run.report.exists():
                    write_report(run)
        except FedsenseError as error:
            yield f"To do: {error} Run this command again when that is over."
    for _, state in (server for server in servers if server.state.path.exists()):
        with _as_owner_of(state.path):
            if cause := scrub_superlink_database(state.path, [device]):
                yield f"To do: {cause}. Run this command again."
    yield "What the server's runs and logs held about it alone is deleted."
    yield (
        "These runs have learnt from it. Train each again, and delete it:"
        if learnt
        else "No run has learnt from it."
    )
    for run in learnt:
        again = f"--config {shlex.quote(str(run.config))} init-model=auto num-clients=auto"
        yield f"{run.path}\n  fedsense run --superlink {name} {again}"
