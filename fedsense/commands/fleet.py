"""`fedsense fleet ...`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from common.errors import not_a_choice
from fedsense.commands.options import Assignments, print_table, read_overrides

app = typer.Typer(no_args_is_help=True, help="Set up real devices, or try a fleet on this machine.")
Devices = Annotated[list[str], typer.Argument(metavar="DEVICE...", help="The devices' names.")]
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
            "\nWith fewer than three devices, nothing can be hidden from the server, and the devices "
            "refuse to train. Add more. Or write require-secure-sum = false in each policy.toml, and "
            "run with secure-sum=false."
        )


@app.command()
def add(folder: Annotated[Path, typer.Argument(metavar="FLEET_FOLDER")], devices: Devices) -> None:
    """Write keys and folders for more devices, and enrol them."""
    from fedsense.fleet.folder import add_devices

    members = add_devices(folder, devices)
    print(f"Wrote their folders in {folder / 'devices'}, and their public keys in {folder / 'server/keys'}.")
    print("Copy those keys and server/roster.json to the server, and run `fedsense fleet register` there.")
    _say_if_too_few(len(members))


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
def status(server_folder: Annotated[Path, typer.Argument(metavar="[SERVER_FOLDER]")] = Path()) -> None:
    """On the server: list each device, whether it is online, and when it was last seen."""
    from fedsense.fleet.status import fleet_status

    if (server_folder / "server").is_dir():  # the whole fleet's folder will do too
        server_folder /= "server"
    _warn_if_open(server_folder)
    rows = [
        (
            each.device,
            each.status,
            f"{each.last_seen.astimezone():%Y-%m-%d %H:%M:%S %Z}" if each.last_seen else "never",
        )
        for each in fleet_status(server_folder)
    ]
    print_table(("Device", "Status", "Last seen"), rows)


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
