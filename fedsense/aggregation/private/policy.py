"""What a device's owner requires of every run, and the ledger of what runs have spent."""

import json
import math
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import ConfigDict, Field

from common.errors import FedsenseError
from common.limits import MAX_DEVICES
from common.options import Names, Options, given
from common.settings import Settings
from common.store.atomic import sync_folder, write_atomically
from fedsense.aggregation.private.accounting import epsilon_of, rho_of
from fedsense.aggregation.private.budget import Spent

LAST_KEY = "require-secure-sum"
MARK = f"It ends with {LAST_KEY}"
TEMPLATE = f"""\
# {MARK}, so that a file which is cut short is refused.
# What this device requires of every run. It refuses any other, with the reason.
# This binds only `fedsense fleet device`, which runs no code from the server.

# Take part only in runs with noise for this unit, and only until all of them together have spent this.
# With unit = "window", the noise must hide this many seconds, however short the run's windows are.
# total-epsilon = 8
# delta = 1e-5
# unit = "window"
# unit-seconds = 2.56

# Tell the server whether its data seems faulty.
report-diagnosis = true

# It is always added up with the same few others. It forgets them when somebody has been removed from the
# fleet ("on-removal"), "never", or for every sum ("always"), which lets the server work out its own part.
regroup = "on-removal"

# The columns of participants.csv, and the measures of the diary, that `fedsense table` may use.
# table-columns = ["walking_minutes", "arm", "age"]

# Send only masked uploads, and only into a sum to which at least this many other participants add.
least-peers = 2
{LAST_KEY} = true
"""


class Policy(Options):
    model_config = ConfigDict(extra="forbid")

    require_secure_sum: bool = True
    report_diagnosis: bool = True
    least_peers: int = Field(default=2, ge=2, lt=MAX_DEVICES)
    unit_seconds: float = Field(default=2.56, gt=0)
    total_epsilon: float | None = Field(default=None, gt=0)
    delta: float = Field(default=1e-5, gt=0, lt=1)
    unit: Literal["window", "participant", "device"] | None = None
    regroup: Literal["on-removal", "never", "always"] = "on-removal"
    table_columns: Names = ()

    @classmethod
    def load(cls, path: Path) -> "Policy":
        """A policy that cannot be read allows nothing."""
        try:
            values = tomllib.loads(text := path.read_text("utf-8-sig"))
            if not values or (MARK in text and LAST_KEY not in given(values)):
                raise ValueError("it is empty or cut short. Restore it from a copy.")
            if {"", "auto"} & set(map(str, values.values())):
                raise ValueError("one of its values is blank.")
            policy = cls.parse(values)
        except (OSError, ValueError, FedsenseError) as error:
            raise FedsenseError(f"its policy {path.name} cannot be used: {error}") from None
        if bool(policy.total_epsilon) != bool(policy.unit):
            raise FedsenseError(f"its policy {path.name} must give both total-epsilon and unit, or neither.")
        return policy

    def admit(self, settings: Settings) -> None:
        """Refuse a run that asks for more than this allows."""
        if self.unit and settings.is_table:
            raise FedsenseError("its policy requires noise, which a table does not have.")
        if (self.require_secure_sum or self.least_peers > 2) and not settings.secure_sum:
            raise FedsenseError("its policy requires secure-sum=true.")
        if self.unit and settings.dp_unit != self.unit:
            raise FedsenseError(f"its policy requires dp-epsilon, with dp-unit={self.unit}.")

    def windows_in_a_unit(self, seconds: float, clock_ratio: float | None) -> int:
        """Return how many windows `unit-seconds` can touch. Without a `clock_ratio`, both lie on one grid."""
        ratio = self.unit_seconds / seconds / min(clock_ratio or 1, 1)
        is_aligned = clock_ratio is None and any(
            abs(each - round(each)) < 1e-6 for each in (ratio, 1 / ratio)
        )
        return math.ceil(ratio - 1e-6) + (not is_aligned)


class Ledger:
    """The rho that runs with noise have spent on one unit. An entry is on disk before its release is sent.

    A run has an entry for each way in which it has cut and split the data, since a window that was held out
    under one may be trained on under another.
    """

    def __init__(self, folder: Path, policy: Policy, unit: str) -> None:
        self._path, self._policy, self._unit = folder / f"ledger-{unit}.json", policy, unit
        self._mark = self._path.with_suffix(".begun")

    def _read(self) -> dict[str, Spent]:
        if not (self._path.exists() or self._mark.exists()):
            return {}
        with suppress(OSError, ValueError, TypeError, AttributeError, KeyError):
            entries = json.loads(self._path.read_bytes())
            runs = {run: Spent(own["training"], own["held_out"]) for run, own in entries.items()}
            if runs and all(
                min(both := astuple(own)) >= 0 and 0 < sum(both) < math.inf for own in runs.values()
            ):
                return runs
        raise FedsenseError(f"its ledger {self._path.name} is damaged or missing. Restore it from a copy.")

    def _require_room(self, others: Iterable[Spent], rho: float, windows: int) -> None:
        limit, delta = self._policy.total_epsilon, self._policy.delta
        spent = sum(each.rho(self._unit) for each in others)
        if limit and spent + rho > rho_of(limit, delta) * (1 + 1e-9):
            cause = f" Its unit of {self._policy.unit_seconds:g} s touches {windows} of the run's windows."
            raise FedsenseError(
                f"its policy allows a total epsilon of {limit:g}. Other runs have spent "
                f"{epsilon_of(spent, delta):.2f}, and this one would make it "
                f"{epsilon_of(spent + rho, delta):.2f}.{cause * (windows > 1)}"
            )

    def admit(self, run_id: str, settings: Settings, windows: int) -> None:
        """Refuse a run whose whole budget does not fit, before it has spent any."""
        others = (spent for key, spent in self._read().items() if key.partition(" ")[0] != run_id)
        self._require_room(others, windows**2 * rho_of(settings.dp_epsilon or 0, settings.dp_delta), windows)

    def charge(self, run_id: str, split: str, phase: str, rho: float, windows: int) -> None:
        """Enter a release in which a unit has so many `windows`, or refuse it, whatever the run claimed."""
        with FileLock(self._path.with_suffix(".lock")):
            runs, key = self._read(), f"{run_id} {split}"
            earlier = runs.pop(key, None) or runs.pop(run_id, Spent())  # format 2 named only the run
            own = earlier.plus(windows**2 * rho, phase)
            self._require_room(runs.values(), own.rho(self._unit), windows)
            entries = {run: vars(spent) for run, spent in (runs | {key: own}).items()}
            write_atomically(self._path, json.dumps(entries, indent=2))
            self._mark.touch()
            sync_folder(self._path.parent)
