"""Asking a SuperLink things through the `flwr` command, whose JSON output is Flower's public interface."""

import json
import os
import subprocess
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from common.errors import FedsenseError

ANSWER_SECONDS = 60


def flower_config_path() -> Path:
    """Return the file in which Flower keeps its connections."""
    return Path(os.environ.get("FLWR_HOME") or Path.home() / ".flwr") / "config.toml"


def known_connections(config_path: Path) -> dict[str, Any]:
    """Return the [superlink] table of a Flower config; nothing if the file does not exist."""
    try:
        config = tomllib.loads(config_path.read_text()) if config_path.exists() else {}
    except tomllib.TOMLDecodeError as error:
        raise FedsenseError(f"{config_path} is not valid TOML: {error}") from None
    return dict(config.get("superlink", {}))


class Control:
    """The control API of the SuperLink that Flower's config knows as `name`."""

    def __init__(self, name: str, environment: Mapping[str, str]) -> None:
        self.name, self.environment = name, environment

    def _ask(self, *arguments: str) -> dict[str, Any]:
        command = ["flwr", *arguments, self.name, "--format", "json"]
        try:
            done = subprocess.run(
                command,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=ANSWER_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise FedsenseError(
                f"SuperLink '{self.name}' did not answer within {ANSWER_SECONDS} s."
            ) from None
        answer: dict[str, Any] = {}
        with suppress(ValueError):
            answer = json.loads(done.stdout[done.stdout.index("{") :])
        if not answer.get("success"):
            reason = answer.get("error-message") or done.stderr or done.stdout
            raise FedsenseError(f"SuperLink '{self.name}': {' '.join(reason.split())}")
        return answer

    def node_statuses(self) -> list[str]:
        """Return the status of each registered node, such as 'online'."""
        return [
            node["status"]
            for node in self._ask("supernode", "list")["nodes"]
            if node["status"] != "unregistered"
        ]

    def register(self, public_key: Path) -> bool:
        """Register a node's key. Return False if it was registered already."""
        try:
            self._ask("supernode", "register", str(public_key.absolute()))
        except FedsenseError as error:
            if "already" in str(error):
                return False
            raise
        return True

    def unregister(self, node_id: int) -> None:
        """Refuse a node's key from now on."""
        self._ask("supernode", "unregister", str(node_id))

    def run_status(self, run_id: str) -> str:
        """Return 'pending', 'starting', 'running' or 'finished'."""
        return str(self._ask("list", "--run-id", run_id)["runs"][0]["status"]).partition(":")[0]

    def stop(self, run_id: str) -> None:
        """Stop a run, if it can be reached and has not ended."""
        with suppress(FedsenseError):
            self._ask("stop", run_id)
