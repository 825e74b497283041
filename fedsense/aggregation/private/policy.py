"""What a device's owner requires of every run, and the ledger of what runs have spent."""

import json
import tomllib
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import ConfigDict, Field

from common.errors import FedsenseError
from common.options import Options
from common.settings import Settings
from common.store.atomic import sync_folder, write_atomically
from fedsense.aggregation.private.accounting import epsilon_of, rho_of
from fedsense.aggregation.private.budget import Spent

TEMPLATE = """\
# What this device requires of every run. It refuses any other, with the reason.
# This binds only `fedsense fleet device`, which runs no code from the server.

# Send only masked uploads, and only into a sum with at least this many other devices.
require-secure-sum = false
least-peers = 2

# Take part only in runs with noise for this unit, and only until all of them together have spent this.
# total-epsilon = 8
# delta = 1e-5
# unit = "window"
"""


class Policy(Options):
    model_config = ConfigDict(extra="forbid")

    require_secure_sum: bool = False
    least_peers: int = Field(default=2, ge=2)
    total_epsilon: float | None = Field(default=None, gt=0)
    delta: float = Field(default=1e-5, gt=0, lt=1)
    unit: Literal["window", "device"] | None = None

    @classmethod
    def load(cls, path: Path) -> "Policy":
        """A policy that cannot be read allows nothing."""
        try:
            policy = cls.parse(tomllib.loads(path.read_text("utf-8-sig")))
        except (OSError, ValueError, FedsenseError) as error:
            raise FedsenseError(f"its policy {path.name} cannot be used: {error}") from None
        if bool(policy.total_epsilon) != bool(policy.unit):
            raise FedsenseError(f"its policy {path.name} must give both total-epsilon and unit, or neither.")
        return policy

    def admit(self, settings: Settings) -> None:
        """Refuse a run that asks for more than this allows."""
        if (self.require_secure_sum or self.least_peers > 2) and not settings.secure_sum:
            raise FedsenseError("its policy requires secure-sum=true.")
        if self.unit and settings.dp_unit != self.unit:
            raise FedsenseError(f"its policy requires dp-epsilon, with dp-unit={self.unit}.")


class Ledger:
    """The rho of each run with noise, for one unit. An entry is on disk before its release is sent."""

    def __init__(self, folder: Path, policy: Policy, unit: str) -> None:
        self._path, self._policy, self._unit = folder / f"ledger-{unit}.json", policy, unit

    def _read(self) -> dict[str, Spent]:
        try:
            entries = json.loads(self._path.read_bytes()) if self._path.exists() else {}
            return {run: Spent(**own) for run, own in entries.items()}
        except (ValueError, TypeError, AttributeError):
            raise FedsenseError(f"its ledger {self._path} is damaged. Restore it from a copy.") from None

    def _require_room(self, runs: dict[str, Spent], run_id: str, rho: float) -> None:
        limit, delta = self._policy.total_epsilon, self._policy.delta
        others = sum(spent.rho(self._unit) for run, spent in runs.items() if run != run_id)
        if limit and others + rho > rho_of(limit, delta) * (1 + 1e-9):
            raise FedsenseError(
                f"its policy allows a total epsilon of {limit:g}. Other runs have spent "
                f"{epsilon_of(others, delta):.2f}, and this one would make it "
                f"{epsilon_of(others + rho, delta):.2f}."
            )

    def admit(self, run_id: str, settings: Settings) -> None:
        """Refuse a run whose whole budget does not fit, before it has spent any."""
        self._require_room(self._read(), run_id, rho_of(settings.dp_epsilon or 0, settings.dp_delta))

    def charge(self, run_id: str, phase: str, rho: float) -> None:
        """Enter a release, or refuse it. This holds whatever the run's settings claimed."""
        with FileLock(self._path.with_suffix(".lock")):
            runs = self._read()
            runs[run_id] = runs.get(run_id, Spent()).plus(rho, phase)
            self._require_room(runs, run_id, runs[run_id].rho(self._unit))
            write_atomically(
                self._path, json.dumps({run: vars(spent) for run, spent in runs.items()}, indent=2)
            )
            sync_folder(self._path.parent)
