"""`fleet install`: a server's or a device's folder, copied to where its services expect it.

systemd makes the user and sets the owners, from two files that it also reads at each boot. So an
installation under another root needs no privileges, and is complete once that root has booted.
"""

import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.metadata import distribution
from pathlib import Path

from common.arrays import digest
from common.errors import FedsenseError
from common.store.atomic import write_atomically
from fedsense.aggregation.private.membership import ROSTER_FILE
from fedsense.engines.processes import scripts_dir
from fedsense.fleet.folder import NIGHTLY_FILE, NIGHTLY_SETTINGS
from fedsense.fleet.plan import FleetPlan
from fedsense.fleet.units import INSTALL_DIR, NIGHTLY, STATE_DIR, device_units, server_units
from fedsense.runtime.superlink_files import PLAN_FILE, REMOVED_FILE, removed_devices

USER_FILE, OWNERS_FILE = "etc/sysusers.d/fedsense.conf", "etc/tmpfiles.d/fedsense.conf"
USER = f'u fedsense - "fedsense" {STATE_DIR} /bin/sh\n'
OWNERS = f"""d {STATE_DIR} 0750 fedsense fedsense
Z {STATE_DIR} - fedsense fedsense
Z {INSTALL_DIR}/server - root fedsense
Z {INSTALL_DIR}/device - root fedsense
"""
COPIED = ("*.sh", "ca.crt", "server.pem", "server.key", "node.key", "nginx.conf", PLAN_FILE)
OWNERS_OWN = ("policy.toml", NIGHTLY_FILE)  # the installed ones are theirs to edit
CARRIED_STATE = {"device": "state", "server": "runs.jsonl"}  # a device's ledger must not begin anew


@dataclass(frozen=True)
class InstallStep:
    """One step. `needs_restart` if a running service would not notice it."""

    text: str
    apply: Callable[[], object]
    needs_restart: bool = False


def _write(path: Path, content: bytes, mode: int) -> None:
    _make_folder(path.parent, mode | 0o110 | (mode >> 2 & 1))
    write_atomically(path, content)
    path.chmod(mode)


def _make_folder(path: Path, mode: int = 0o755) -> None:
    if not path.exists():
        _make_folder(path.parent, mode if {"server", "device"} & {*path.parent.parts[-2:]} else 0o755)
        path.mkdir()
        path.chmod(mode)


def _copy_recording(source: Path, path: Path) -> None:
    _make_folder(path.parent, 0o750)
    shutil.copy2(source, path)
    path.chmod(0o640)


def _link(path: Path, target: Path) -> None:
    _make_folder(path.parent)
    path.unlink(missing_ok=True)
    path.symlink_to(target)


class Installation:
    """What it takes to bring `root` up to date with a folder. With nothing to do, `changes` is empty."""

    def __init__(self, folder: Path, root: Path, data_dir: Path | None = None) -> None:
        self.folder = folder / "server" if (folder / "server").is_dir() else folder
        self.root, self._data_dir = root, data_dir and data_dir.absolute()
        if (self.folder / PLAN_FILE).exists():
            self.role, self.units = "server", server_units(FleetPlan.load(self.folder))
        elif (self.folder / "node.key").exists() and (name := self.in_script("device-id='(.+?)'")):
            self.role, self.units = "device", device_units(name)
        else:
            raise FedsenseError(f"{folder} is neither a server's nor a device's folder from `fleet init`.")
        if data_dir and (self.role == "server" or re.search(r"""[\\'"%\n]""", str(self._data_dir))):
            raise FedsenseError("--data-dir is for a device, and its path may hold no quote, backslash or %.")
        self.target = root / INSTALL_DIR[1:] / self.role
        for name in ("ca.crt", "node.key"):
            if (there := self.target / name).exists() and there.read_bytes() != (
                self.folder / name
            ).read_bytes():
                raise FedsenseError(
                    f"{self.target} holds another fleet or device. Stop its services and move it away first."
                )

    def in_script(self, pattern: str) -> str | None:
        """Return a value that a device's start script has."""
        script = self.folder / "start.sh"
        found = re.search(pattern, script.read_text()) if script.exists() else None
        return found[1] if found else None

    @property
    def enabled(self) -> list[str]:
        """The units that start at boot. Training each night is for the user to choose."""
        return [name for name, text in self.units.items() if "[Install]" in text and NIGHTLY not in name]

    def changes(self) -> Iterator[InstallStep]:
        yield from self._file(self.root / USER_FILE, USER, 0o644, "the user fedsense")
        yield from self._file(self.root / OWNERS_FILE, OWNERS, 0o644, "who owns what")
        yield from self._program()
        for source in sorted(path for pattern in COPIED for path in self.folder.glob(pattern)):
            yield from self._file(
                self.target / source.name, source.read_bytes(), 0o750 if source.suffix == ".sh" else 0o640
            )
        yield from self._owners_files()
        yield from self._members() if self.role == "server" else self._recordings()
        old, state = (
            self.folder / (name := CARRIED_STATE[self.role]),
            self.root / STATE_DIR[1:] / self.role / name,
        )
        if old.exists() and not state.exists():
            yield InstallStep(f"Copy {old} to {state}", partial(self._carry, old, state))
        yield from self._units()

    @staticmethod
    def _carry(old: Path, state: Path) -> None:
        _make_folder(state.parent, 0o700)
        (shutil.copytree if old.is_dir() else shutil.copy)(old, state)

    def _file(
        self, path: Path, content: bytes | str, mode: int, why: str = "", *, is_live: bool = False
    ) -> Iterator[InstallStep]:
        content = content.encode() if isinstance(content, str) else content
        if not path.exists() or path.read_bytes() != content:
            yield InstallStep(
                f"Write {path}{why and f': {why}'}", partial(_write, path, content, mode), not is_live
            )

    def _program(self) -> Iterator[InstallStep]:
        venv, own = self.root / INSTALL_DIR[1:] / "venv", scripts_dir().parent
        if (venv.is_symlink() or not venv.exists()) and venv.resolve() != own.resolve():
            yield InstallStep(f"Link {venv} to {own}", partial(_link, venv, own), needs_restart=True)
        build = digest([distribution(name).read_text("RECORD") for name in ("fedsense", "flwr")])
        yield from self._file(self.target / "build", build, 0o640, "tells when fedsense has been upgraded")

    def _owners_files(self) -> Iterator[InstallStep]:
        for name in OWNERS_OWN:
            source, is_wanted = self.folder / name, name == NIGHTLY_FILE and self.role == "server"
            if not (path := self.target / name).exists() and (source.exists() or is_wanted):
                content = source.read_bytes() if source.exists() else NIGHTLY_SETTINGS
                yield from self._file(path, content, 0o640, is_live=True)

    def kept_files(self) -> list[Path]:
        """Return the installed files that differ from the folder's, and stay as their owner has them."""
        pairs = [(self.folder / name, self.target / name) for name in OWNERS_OWN]
        return [
            own
            for new, own in pairs
            if new.exists() and own.exists() and new.read_bytes() != own.read_bytes()
        ]

    def _members(self) -> Iterator[InstallStep]:
        """An older folder must not bring a removed device back."""
        removed = removed_devices(self.folder) | removed_devices(self.target)
        if removed != removed_devices(self.target):
            yield from self._file(
                self.target / REMOVED_FILE, json.dumps(removed, indent=2), 0o640, is_live=True
            )
        for key in sorted(self.folder.glob("keys/*.pub")):
            if key.stem not in removed:
                yield from self._file(self.target / "keys" / key.name, key.read_bytes(), 0o640, is_live=True)
        for key in sorted(self.target.glob("keys/*.pub")):
            if key.stem in removed:
                yield InstallStep(f"Delete {key}", key.unlink)
        if rosters := [p.read_bytes() for f in (self.target, self.folder) if (p := f / ROSTER_FILE).exists()]:
            newest = max(rosters, key=lambda roster: json.loads(roster)["number"])
            yield from self._file(self.target / ROSTER_FILE, newest, 0o640, is_live=True)

    def _recordings(self) -> Iterator[InstallStep]:
        source, data = self.folder / "data", self.target / "data"
        if not data.exists():
            yield InstallStep(f"Make {data}", partial(_make_folder, data, 0o750))
        for file in sorted(path for path in source.rglob("*") if path.is_file()):
            path = data / file.relative_to(source)
            if not path.exists() or path.stat().st_mtime < file.stat().st_mtime:
                yield InstallStep(f"Copy {file} to {path}", partial(_copy_recording, file, path))

    def _units(self) -> Iterator[InstallStep]:
        folder = self.root / "etc/systemd/system"
        for name, text in self.units.items():
            # The user's own variables stay, such as the one that names the folder of recordings.
            earlier = next(
                (path.read_text() for path in (folder / name, self.folder / name) if path.exists()), ""
            )
            own = [
                line for line in earlier.splitlines() if line.startswith("Environment=") and line not in text
            ]
            if self._data_dir:
                own = [line for line in own if "FEDSENSE_DATA_DIR=" not in line]
                own.append(f'Environment="FEDSENSE_DATA_DIR={self._data_dir}"')
            yield from self._file(folder / name, text.replace("User=", "\n".join([*own, "User="])), 0o644)
        for name in self.enabled:
            wants = folder / f"{'timers' if name.endswith('.timer') else 'multi-user'}.target.wants" / name
            if not os.path.lexists(wants):
                yield InstallStep(
                    f"Start {name} at boot", partial(_link, wants, Path("/etc/systemd/system", name))
                )
