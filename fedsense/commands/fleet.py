"""`fedsense fleet ...`."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from common.errors import not_a_choice
from fedsense.commands.options import Assignments, print_table, read_overrides

app = typer.Typer(no_args_is_help=True, help="Set up real devices, or try a fleet on this machine.")
Devices = Annotated[list[str], typer.Argument(metavar="DEVICE...", help="The devices' names.")]
ServerFolder = Annotated[Path, typer.Argument(metavar="[SERVER_FOLDER]", help="Or the whole fleet's folder.")]
DEMO_SETTINGS = {"strategy": "feduhd", "num-rounds": 3, "num-clusters": 8}


@app.command()
def init(
    server: Annotated[
        str, typer.Argument(metavar="SERVER", help="HOST or HOST:PORT, as the devices reach it.")
    ],
    devices: Devices,
    output_dir: Annotated[Path, typer.Option(help="A new folder.")] = Path("fleet"),
    name: Annotated[str, typer.Option(help="The name for --superlink.")] = "fleet",
    transport: Annotated[
        str | None, typer.Option(help="grpc or https. Default: that of the installed Flower.")
    ] = None,
    control_port: Annotated[
        int | None,
        typer.Option(min=1, max=65535, help="On loopback. Default: 8000, or 8001 if devices use that."),
    ] = None,
) -> None:
    """Write certificates, keys, start scripts and systemd units for a server and its devices."""
    from fedsense.fleet.folder import write_fleet
    from fedsense.fleet.plan import installed_transport, make_plan
    from fedsense.fleet.scripts import instructions

    chosen = transport or installed_transport()
    if chosen not in ("grpc", "https"):
        raise not_a_choice("--transport", chosen, ("grpc", "https"))
    plan = make_plan(server, name, "grpc" if chosen == "grpc" else "https", control_port)
    write_fleet(output_dir, plan, devices)
    print(f"Wrote {output_dir}. Paths below are inside it.\n\n{instructions(plan)}", end="")
    _say_if_too_few(len(devices))


def _say_if_too_few(devices: int) -> None:
    if devices < 3:
        print(
            "\nSecure sums need three participants. If these devices have fewer between them, nothing can be "
            "hidden from the server, and they refuse to train. Add more. Or write require-secure-sum = false "
            "in each policy.toml, and run with secure-sum=false."
        )


@app.command()
def add(folder: Annotated[Path, typer.Argument(metavar="FLEET_FOLDER")], devices: Devices) -> None:
    """Write keys and folders for more devices, and enrol them."""
    from fedsense.fleet.folder import add_devices

    members = add_devices(folder, devices)
    print(f"Wrote their folders in {folder / 'devices'}, and their public keys in {folder / 'server/keys'}.")
    print(f"On the server, run `sudo fedsense fleet install` again, with {folder / 'server'} as it is now.")
    _say_if_too_few(len(members))


@app.command()
def remove(
    folder: Annotated[Path, typer.Argument(metavar="FLEET_FOLDER")],
    devices: Devices,
    runs: Annotated[
        list[Path] | None, typer.Option(help="A further folder in which to look for runs.")
    ] = None,
    is_participant: Annotated[
        bool, typer.Option("--participant", help="One of this site's people has withdrawn. The site stays.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Delete what it lists, without asking.")] = False,
) -> None:
    """Withdraw a device: revoke it, delete the totals that hold it, and let the others regroup."""
    from fedsense.fleet.withdrawal import remove_devices

    def confirm() -> bool:
        with suppress(typer.Abort):
            return force or typer.confirm("Delete them?")
        print()
        return False

    for line in remove_devices(folder, devices, confirm, runs or (), is_participant=is_participant):
        print(line, flush=True)


@app.command()
def install(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="The server's, or this device's.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only print what it would do.")] = False,
    root: Annotated[Path, typer.Option(help="Install under this root, and start nothing.")] = Path("/"),
    data_dir: Annotated[Path | None, typer.Option(help="Where this device's logger writes.")] = None,
) -> None:
    """With sudo: install a server or a device as a service, and start it. Run it again to upgrade."""
    from fedsense.fleet import services
    from fedsense.fleet.installation import Installation

    is_live = root.resolve() == Path("/")
    if is_live and not dry_run:
        services.require_systemd()
    installation = Installation(folder, root.absolute(), data_dir)
    changes = list(installation.changes())
    for change in changes:
        print(change.text, flush=True)
        if not dry_run:
            change.apply()
    for path in installation.kept_files():
        print(f"{path} differs from the folder's, and is kept. Edit it there.")
    if not changes:
        print("The files are up to date.")
    restarts = any(change.needs_restart for change in changes)
    if is_live:
        registers = ", and register the devices' keys" if installation.role == "server" else ""
        print(
            f"{'Restart' if restarts else 'Start'} {', '.join(installation.enabled)}{registers}", flush=True
        )
    if dry_run:
        print("This was a dry run, and nothing was changed.")
    for line in services.start(installation, restarts=restarts) if is_live and not dry_run else ():
        print(line, flush=True)


@app.command()
def resume(folder: ServerFolder = Path()) -> None:
    """On the server: take up the runs under collect-for that a restart has cut off. A timer does this."""
    from fedsense.fleet.places import copies_of_server
    from fedsense.fleet.unattended import resume_all

    for outcome in resume_all(copies_of_server(folder)[-1]):
        print(outcome)


@app.command()
def nightly(folder: ServerFolder = Path()) -> None:
    """On the server: train as nightly.yaml says, from the last nightly model. A timer can do this."""
    from fedsense.fleet.places import copies_of_server
    from fedsense.fleet.unattended import train_again

    print(train_again(copies_of_server(folder)[-1]))


def _warn_if_open(server_folder: Path) -> None:
    from fedsense.fleet.plan import FleetPlan

    plan = FleetPlan.load(server_folder)
    if plan.port == plan.control_port and not plan.is_loopback:
        print(
            f"Warning: this fleet has no proxy, so whoever can reach port {plan.port} can run code on the "
            "server. Let only your devices reach it, or write a new fleet with `fedsense fleet init`.",
            file=sys.stderr,
        )


@app.command()
def register(server_folder: Annotated[Path, typer.Argument(metavar="SERVER_FOLDER")]) -> None:
    """On the server: register the devices' keys with its SuperLink, and name that in Flower's config."""
    from fedsense.fleet.register import add_connection, register_keys

    _warn_if_open(server_folder)
    for device, is_new in register_keys(server_folder).items():
        print(f"{device}: {'registered' if is_new else 'registered already'}")
    print(f"The connection is in {add_connection(server_folder)}.")


@app.command()
def enrol(
    folder: Annotated[Path, typer.Argument(metavar="FLEET_FOLDER", help="With ca.key and server/.")],
) -> None:
    """Sign the roster of the devices in server/keys, for secure sums. `init` and `add` do it themselves."""
    from fedsense.fleet.enrol import enrol_devices

    members = enrol_devices(folder)
    print("\n".join(f"{device}: enrolled" for device in members))
    print(f"If the server runs from a copy of {folder / 'server'}, copy roster.json there.", file=sys.stderr)
    _say_if_too_few(len(members))


@app.command()
def status(folder: ServerFolder = Path()) -> None:
    """On the server: list each device, whether it is online, when it was last seen, and what it owes."""
    from common.names import listing
    from fedsense.fleet.places import copies_of_server, server_folder_in
    from fedsense.fleet.plan import FleetPlan
    from fedsense.fleet.status import fleet_status, owed_by_device, why_never_connected

    try:
        folder, state = copies_of_server(folder)[-1]
        owed = owed_by_device(state)
    except PermissionError:
        print("To see what the devices owe, run this with sudo.", file=sys.stderr)
        folder, owed = server_folder_in(folder), {}
    _warn_if_open(folder)
    fleet, causes = fleet_status(folder), dict[str, list[str]]()
    rows = [
        (
            each.device,
            each.status,
            f"{each.last_seen.astimezone():%Y-%m-%d %H:%M:%S %Z}" if each.last_seen else "never",
            *["; ".join(owed.get(each.device, ["nothing"]))] * bool(owed),
        )
        for each in fleet
    ]
    print_table(("Device", "Status", "Last seen", *["Owes"] * bool(owed)), rows)
    for each in (each for each in fleet if not each.last_seen):
        causes.setdefault(each.status, []).append(each.device)
    is_any_seen = any(each.last_seen for each in fleet)
    for status, devices in causes.items():
        cause = why_never_connected(status, is_any_seen, FleetPlan.load(folder))
        print(f"Never connected: {listing(devices)}. {cause}")


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def device(
    context: typer.Context,
    superlink: Annotated[str, typer.Option(metavar="HOST:PORT")],
    root_certificates: Annotated[Path | None, typer.Option(help="The fleet's ca.crt.")] = None,
) -> None:
    """On a device: a SuperNode that runs only the installed fedsense. It takes flower-supernode's flags."""
    import os

    from fedsense.environment import switches

    os.environ.update(switches(superlink))  # Flower reads them when it is imported
    from fedsense.fleet.device.resident import stay_resident

    stay_resident(superlink, root_certificates, context.args)


@app.command()
def demo(
    assignments: Assignments = None,
    devices: Annotated[int, typer.Option(min=1, max=16, help="How many SuperNodes.")] = 3,
) -> None:
    """Start a real SuperLink and SuperNodes on loopback, train on made-up recordings, and stop them."""
    import tempfile

    from fedsense.config.resolve import parse_settings
    from fedsense.engines.superlink import run_through
    from fedsense.fleet.loopback import LoopbackFleet
    from fedsense.fleet.synthetic import write_recording
    from fedsense.report.progress import closing_summary, progress_bar

    overrides = DEMO_SETTINGS | {"secure-sum": devices >= 3} | read_overrides(None, assignments)
    is_secure = parse_settings(overrides).secure_sum
    names = [f"device-{number}" for number in range(1, devices + 1)]
    with tempfile.TemporaryDirectory(prefix="fedsense-") as scratch, progress_bar("Rounds") as bar:
        fleet = LoopbackFleet(Path(scratch, "fleet"), names)
        if not is_secure:
            bar.say("This demo runs without secure sums, so its server sees each device's numbers.")
            fleet.allow_plain_sums()
        bar.say(
            f"Starting a SuperLink and {devices} SuperNodes on loopback: "
            f"{fleet.plan.transport}, TLS, node keys."
        )
        with fleet:
            for wearer, name in enumerate(names):
                write_recording(fleet.device_folder(name) / "data/day-1.csv", wearer)
                fleet.start_device(name)
            summary = run_through(fleet.control, overrides, bar.listen)
    print(closing_summary(summary))
