"""Submitting a run with `flwr run`, and following it through its log."""

import json
import re
import shutil
import threading
import time
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import tomli_w

from common.errors import FedsenseError
from common.options import AUTO, Scalar
from fedsense.config.keys import built_in_keys
from fedsense.engines.control import Control
from fedsense.engines.processes import with_watchdog
from fedsense.runtime.events import EVENT_MARK, LAUNCHER_KEY, Listener, note
from fedsense.store.run_folder import Summary

PACKAGES = ("fedsense", "fedrepa_app", "feduhd_app", "strategies", "common")
LOG_TAIL_LINES = 25
RECONNECT_SECONDS = 180
PICK_UP_SECONDS = 30  # a SuperExec asks for work each second


def stage_app(folder: Path, keys: Iterable[str] = ()) -> Path:
    """Copy the installed packages into a Flower app, since an installed fedsense has no pyproject.toml.

    It holds no settings, only the names of any plug-in's `keys`, so a device stores one bundle for all runs.
    """
    app = folder / "fedsense"
    for package in PACKAGES:
        spec = find_spec(package)
        assert spec is not None and spec.origin is not None
        shutil.copytree(Path(spec.origin).parent, app / package, ignore=shutil.ignore_patterns("__pycache__"))
    flower_app = {
        "publisher": "fedsense",
        "components": {"serverapp": "fedsense.server_app:app", "clientapp": "fedsense.client_app:app"},
        "config": dict.fromkeys([*built_in_keys(), *keys, LAUNCHER_KEY], AUTO),
    }
    project = {
        "name": "fedsense",
        "version": version("fedsense"),
        "description": "fedsense",
        "license": "Apache-2.0",
    }
    (app / "pyproject.toml").write_text(
        tomli_w.dumps({"project": project, "tool": {"flwr": {"app": flower_app}}})
    )
    return app


class FlowerRun:
    """One run on a SuperLink. `flwr run` exits 0 when the app fails, so the events decide the outcome."""

    def __init__(self, control: Control, scratch: Path, listener: Listener) -> None:
        self._control, self._scratch, self._listener = control, scratch, listener
        self.run_id: str | None = None
        self._seen, self._is_watched, self._is_abandoned = 0, False, False
        self._watch = threading.Timer(PICK_UP_SECONDS, self._stop_if_pending)
        self._watch.daemon = True
        self._tail: deque[str] = deque(maxlen=LOG_TAIL_LINES)

    def follow(self, config: Mapping[str, Scalar], *options: str, is_fleet: bool = False) -> Summary:
        """Submit the run, pass its events to the listener, and return its summary."""
        name = self._control.name
        run_config = self._scratch / "run-config.toml"  # in a file, no value needs quoting
        run_config.write_bytes(tomli_w.dumps({**config, LAUNCHER_KEY: name}).encode())
        app = stage_app(self._scratch, config)
        self._is_watched = is_fleet
        try:
            summary = self._read("run", str(app), name, "--stream", "--run-config", str(run_config), *options)
        finally:
            self._watch.cancel()
        if self._is_abandoned:
            raise FedsenseError(
                f"No SuperExec took up the run within {PICK_UP_SECONDS} s, so it was withdrawn. On the "
                "server, start start-superexec.sh or fedsense-superexec.service."
            )
        may_reconnect = is_fleet
        while summary is None and self.run_id and may_reconnect:
            may_reconnect = self._is_still_running(self.run_id)
            summary = self._read("log", self.run_id, name, "--stream" if may_reconnect else "--show")
        if summary is None:
            what = (
                "The run ended early; resume=true continues it"
                if self.run_id
                else f"Flower could not start a run on '{name}'"
            )
            raise FedsenseError(f"{what}. Flower's last words:\n" + "\n".join(self._tail))
        return summary

    def _stop_if_pending(self) -> None:
        """Without a SuperExec a run stays pending for ever. Stopping it also ends its log."""
        with suppress(FedsenseError):
            if self.run_id and not self._seen and self._control.run_status(self.run_id) == "pending":
                self._is_abandoned = True
                self._control.stop(self.run_id)

    def _is_still_running(self, run_id: str) -> bool:
        """The log stream has broken. Wait for the SuperLink to answer, and ask it."""
        deadline, has_told = time.monotonic() + RECONNECT_SECONDS, False
        while time.monotonic() < deadline:
            try:
                return self._control.run_status(run_id) != "finished"
            except FedsenseError:
                if not has_told:
                    note(self._listener, f"Lost the SuperLink. Trying again for {RECONNECT_SECONDS} s.")
                has_told = True
                time.sleep(2)
        raise FedsenseError(
            "The SuperLink is gone. Start it again; if the run has stopped, resume=true continues it."
        )

    def _read(self, *arguments: str) -> Summary | None:
        """Follow the output of a `flwr` command.

        Return the summary, or None if the output ends without one.
        """
        with with_watchdog(["flwr", *arguments], self._control.environment, self._scratch) as process:
            assert process.stdout is not None
            for line in (raw.decode(errors="replace").rstrip() for raw in process.stdout):
                if not line.startswith(EVENT_MARK):
                    if self.run_id is None and (started := re.search(r"started run (\d+)", line)):
                        self.run_id = started[1]
                        if self._is_watched:
                            self._watch.start()
                    self._tail.extend([line] if line else [])
                    continue
                event = json.JSONDecoder().raw_decode(line.removeprefix(EVENT_MARK))[0]
                if event["event"] == "failed":
                    raise FedsenseError(event["text"])
                if event["event"] == "finished":
                    summary: Summary = event["summary"]
                    return summary
                self._tail.clear()
                if event["number"] > self._seen:  # a new stream starts from the top
                    self._seen = event["number"]
                    self._listener(event)
        return None
