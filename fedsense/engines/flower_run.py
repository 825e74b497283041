"""Submitting a run with `flwr run`, and following it through its log."""

import json
import re
import shutil
from collections import deque
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import tomli_w

from common.errors import FedsenseError
from common.settings import Scalar
from common.store.run_folder import Summary
from fedsense.engines.processes import guarded
from fedsense.server_app import EVENT_MARK, LAUNCHER_KEY
from strategies.loop.events import Listener

PACKAGES = ("fedsense", "fedrepa_app", "feduhd_app", "strategies", "common")
LOG_TAIL_LINES = 25


def stage_app(folder: Path, config: Mapping[str, Scalar]) -> Path:
    """Copy the installed packages into a Flower app whose run config is `config`.

    An installed fedsense has no pyproject.toml, and this way no value passes through a command line.
    """
    app = folder / "fedsense"
    for package in PACKAGES:
        spec = find_spec(package)
        assert spec is not None and spec.origin is not None
        shutil.copytree(Path(spec.origin).parent, app / package, ignore=shutil.ignore_patterns("__pycache__"))
    components = {"serverapp": "fedsense.server_app:app", "clientapp": "fedsense.client_app:app"}
    flower_app = {"publisher": "fedsense", "components": components, "config": {**config, LAUNCHER_KEY: True}}
    project = {
        "name": "fedsense",
        "version": version("fedsense"),
        "description": "fedsense",
        "license": "Apache-2.0",
    }
    (app / "pyproject.toml").write_bytes(
        tomli_w.dumps({"project": project, "tool": {"flwr": {"app": flower_app}}}).encode()
    )
    return app


class FlowerRun:
    """One run on a SuperLink. `flwr run` exits 0 when the app fails, so the events decide the outcome."""

    def __init__(self, superlink: str, environment: Mapping[str, str], folder: Path) -> None:
        self._superlink, self._environment, self._folder = superlink, environment, folder
        self.run_id: str | None = None

    def follow(self, config: Mapping[str, Scalar], listener: Listener, *options: str) -> Summary:
        """Submit the run, pass its events to `listener`, and return its summary."""
        app = stage_app(self._folder, config)
        command = ["flwr", "run", str(app), self._superlink, "--stream", *options]
        with guarded(command, self._environment, self._folder) as process:
            assert process.stdout is not None
            return self._read((line.decode(errors="replace").rstrip() for line in process.stdout), listener)

    def _read(self, lines: Iterable[str], listener: Listener) -> Summary:
        tail: deque[str] = deque(maxlen=LOG_TAIL_LINES)
        for line in lines:
            if not line.startswith(EVENT_MARK):
                if self.run_id is None and (started := re.search(r"started run (\d+)", line)):
                    self.run_id = started[1]
                tail.extend([line] if line else [])
                continue
            event = json.JSONDecoder().raw_decode(line.removeprefix(EVENT_MARK))[0]
            if event["event"] == "failed":
                raise FedsenseError(event["text"])
            if event["event"] == "finished":
                summary: Summary = event["summary"]
                return summary
            tail.clear()
            listener(event)
        what = (
            "The run ended early" if self.run_id else f"Flower could not start a run on '{self._superlink}'"
        )
        raise FedsenseError(f"{what}. Flower's last words:\n" + "\n".join(tail))
