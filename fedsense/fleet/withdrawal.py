"""`fleet remove`. Each part can be done again, so repeating it finishes a removal that was cut short."""

import json
import os
import shlex
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from common.errors import FedsenseError, did_you_mean
from common.names import listing
from common.store.atomic import write_atomically
from fedsense.aggregation.private.membership import ROSTER_FILE
from fedsense.fleet.enrol import enrol_devices
from fedsense.fleet.places import Server, copies_of_server
from fedsense.fleet.plan import FleetPlan
from fedsense.fleet.register import register_keys
from fedsense.fleet.units import STATE_DIR
from fedsense.report.run_page import write_report
from fedsense.runtime.superlink_files import REMOVED_FILE, removed_devices, scrub_superlink_database
from fedsense.store.forgetting import contributors, forget_device, forget_totals, has_groups, totals_in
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


def _keys(servers: list[Server]) -> dict[str, str]:
    keys = {name: key for server in servers for name, key in removed_devices(server.folder).items()}
    return keys | {path.stem: path.read_text() for own in servers for path in own.folder.glob("keys/*.pub")}


def _as_spelt(asked: str, devices: Collection[str]) -> str:
    device = next((name for name in devices if name.lower() == asked.lower()), None)
    if device is None:
        raise FedsenseError(
            f"The fleet has no device '{asked}'.{did_you_mean(asked, devices)} For a participant, run "
            "`fedsense withdraw` at their site, and then name that site here, with --participant."
        )
    return device


def _revoke(servers: list[Server], devices: Sequence[str]) -> Iterator[str]:
    keys = {device: key for device, key in _keys(servers).items() if device in devices}
    for folder, _ in servers:
        _publish(folder / REMOVED_FILE, json.dumps(removed_devices(folder) | keys, indent=2))
        for device in devices:
            (folder / f"keys/{device}.pub").unlink(missing_ok=True)
    yield f"Removed {listing(devices)}."
    try:
        register_keys(servers[-1].folder, wait_seconds=1)
        yield "Its node key is revoked."
    except FedsenseError:
        yield "To do: no SuperLink answers here. Run this command on the server, while its SuperLink runs."


def _sign_roster(servers: list[Server], *, regroups: bool) -> str:
    own = servers[0].folder.absolute()
    if not (own.parent / "ca.key").exists():
        return (
            "To do: ca.key is not here, so the signed roster is as it was. Run this command on the fleet's "
            "folder too, and bring its server/roster.json here."
        )
    members = enrol_devices(own.parent, [], regroups=regroups)
    for folder, _ in servers[1:]:
        _publish(folder / ROSTER_FILE, (own / ROSTER_FILE).read_bytes())
    regrouping = " They regroup in the next run." * regroups
    return f"The signed roster now has {len(members)} devices.{regrouping}"


def _runs(servers: list[Server], searched: Iterable[Path]) -> list[RunFolder]:
    """Return the fleet's runs. Those of format 2 were not noted, and are looked for in the usual places."""
    places = [Path("runs"), *(s.state.path / "runs" for s in servers), *searched]
    places += [Path(STATE_DIR, "runs")] * any(s.state.path.is_relative_to(STATE_DIR) for s in servers)
    found = [path.parent for place in places for path in place.rglob("summary.json")]
    noted = {run.resolve() for server in servers for run in server.state.runs()}
    members = _keys(servers).keys()

    def is_the_fleets(folder: RunFolder) -> bool:
        summary = folder.read_summary()
        run = folder.load_checkpoint() if folder.checkpoint.exists() else None
        if summary.get("is_simulated") or (run and any(p.simulated_nodes for p in run.profiles.values())):
            return False
        return folder.path in noted or not members.isdisjoint(
            [*summary.get("devices", ()), *contributors(folder)]
        )

    folders = map(RunFolder, sorted({*noted, *(path.resolve() for path in found)}))
    return [folder for folder in folders if folder.config.exists() and is_the_fleets(folder)]


def _confirmed(paths: list[Path], confirm: Callable[[], bool]) -> Generator[str, None, bool]:
    if not paths:
        return True
    yield "With these, a leaver's part could be worked out once the others have regrouped:"
    yield from (f"  {path}" for path in paths)
    yield "Without them, a run cannot be resumed. Its model, report and summary stay."
    if confirm():
        return True
    yield "To do: none of them was deleted, so the leaver's group waits. Run this again, with --force."
    return False


def remove_devices(
    folder: Path,
    asked: Sequence[str],
    confirm: Callable[[], bool],
    searched: Iterable[Path] = (),
    *,
    is_participant: bool = False,
) -> Iterator[str]:
    """Withdraw devices, or a participant of each. Yield what has been done and what is left to do."""
    servers = copies_of_server(folder)
    devices = [_as_spelt(name, _keys(servers)) for name in asked]
    leavers = [] if is_participant else devices
    is_news = is_participant or not set(devices) <= removed_devices(servers[0].folder).keys()
    yield from _revoke(servers, leavers) if leavers else ()
    runs = _runs(servers, searched)
    learnt = [
        run
        for run in runs
        if not contributors(run).isdisjoint(devices) or any(map(run.open.has_heard, devices))
    ]
    # Everybody regroups, so a total without the leaver could be subtracted too.
    holders = [run for run in runs if run in learnt or ((is_news or learnt) and has_groups(run))]
    keys = [servers[0].folder.absolute().parent / f"devices/{device}/node.key" for device in leavers]
    paths = [*filter(Path.exists, keys), *(path for run in holders for path in totals_in(run))]
    deletes = yield from _confirmed(paths, confirm)
    regroups = deletes and (is_news or bool(paths))
    for run in runs:
        try:
            with _as_owner_of(run.path):
                _forget(run, leavers, deletes_totals=deletes and run in holders)
        except FedsenseError as error:
            regroups = False
            yield f"To do: {error} Run this command again when that is over."
    for key in keys if deletes else ():
        key.unlink(missing_ok=True)
    for _, state in (server for server in servers if server.state.path.exists()):
        with _as_owner_of(state.path):
            cause = scrub_superlink_database(state.path, leavers)
        yield from [f"To do: {cause}. Run this command again."] * bool(cause)
    yield from ["What the server's runs and logs held about it alone is deleted."] * bool(leavers)
    yield _sign_roster(servers, regroups=regroups)
    yield (
        "These runs have learnt from it. Train each again, and delete it:"
        if learnt
        else "No run has learnt from it."
    )
    for run in learnt:
        again = f"--config {shlex.quote(str(run.config))} init-model=auto num-clients=auto"
        yield f"{run.path}\n  fedsense run --superlink {FleetPlan.load(servers[0].folder).name} {again}"


def _forget(run: RunFolder, devices: Sequence[str], *, deletes_totals: bool) -> None:
    text = run.summary.read_text("utf-8")
    named = [device for device in devices if device in text or run.open.has_heard(device)]
    if not (named or deletes_totals):
        return
    with run.locked(STOP_SECONDS):
        for device in named:
            forget_device(run, device)
        if deletes_totals:
            forget_totals(run)
        if run.report.exists():
            write_report(run)
