"""Dividing a run's epsilon between its releases, and keeping count of it."""

import json
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from common.arrays import Arrays
from common.errors import FedsenseError
from common.lineage import Lineage
from common.phases import FINISH, SCALE, SCORE, TRAIN
from common.settings import Settings
from common.store.atomic import sync_folder, write_atomically
from common.store.model_file import StoredModel
from fedsense.aggregation.aggregator import Sum
from fedsense.aggregation.private.accounting import epsilon_of, rho_of
from fedsense.aggregation.private.masking import noise_makers

RESERVE = 0.03  # is spent only if one of the last releases must be repeated
USEFUL_NOISE = 0.08  # of the devices' mean in a round. Beyond it, `pooled` lost over 10 points


@dataclass(frozen=True)
class Spent:
    """Rho on training and on held-out samples. A window is one or the other, and a device has both."""

    training: float = 0
    held_out: float = 0

    def plus(self, rho: float, phase: str) -> "Spent":
        return Spent(self.training + rho * (phase != SCORE), self.held_out + rho * (phase == SCORE))

    def rho(self, unit: str | None) -> float:
        return max(self.training, self.held_out) if unit == "window" else self.training + self.held_out


def spent_in(path: Path) -> Spent:
    """Return what a run's privacy.json says that it has been charged."""
    try:
        return Spent(**json.loads(path.read_bytes())) if path.exists() else Spent()
    except (ValueError, TypeError):
        raise FedsenseError(f"{path} is damaged, so what the run has spent is unknown.") from None


def privacy_summary(settings: Settings, path: Path, inherited: Lineage) -> dict[str, object]:
    """Return the summary's `privacy`. Its epsilon is that of this run and of those that it continues."""
    unit = settings.dp_unit
    return {
        "epsilon": epsilon_of(spent_in(path).rho(unit) + inherited.rho, settings.dp_delta) if unit else None,
        "delta": settings.dp_delta if unit else None,
        "unit": unit,
        "secure_sum": settings.secure_sum,
        **({"began_without_noise": True} if unit and inherited.lacks_noise else {}),
    }


def with_spent(lineage: Lineage, settings: Settings, path: Path) -> Lineage:
    """Add what a finished run has spent."""
    return lineage + Lineage(rho=spent_in(path).rho(settings.dp_unit))


def inherited_from(previous: StoredModel, settings: Settings) -> Lineage:
    """Return what a run takes over from `init-model`. A model of format 3 has only its last run's epsilon."""
    earlier = previous.settings
    if earlier.dp_unit != settings.dp_unit or not earlier.dp_epsilon:
        return previous.lineage.model_copy(update={"rho": 0, "lacks_noise": True})
    return previous.lineage.model_copy(
        update={"rho": previous.lineage.rho or rho_of(earlier.dp_epsilon, earlier.dp_delta)}
    )


class Budget:
    """Each release gets its share of what is left, so a repeated one thins those that follow.

    The file at `path` is written before each release, and so is never behind a checkpoint's `state`.
    """

    def __init__(self, settings: Settings, path: Path, state: Arrays, *, is_classifier: bool) -> None:
        assert settings.dp_epsilon is not None
        self._settings, self._path, self.spent = settings, path, spent_in(path)
        self._whole = rho_of(settings.dp_epsilon, settings.dp_delta)
        # Clusters need names, which take a larger table than a classifier's temperature.
        self._shares = {SCALE: 0.14, TRAIN: 0.8, FINISH: 0.04 if is_classifier else 0.14}
        self._shares[SCORE] = 0.04 * (settings.dp_unit != "window")
        noted = Spent(*state.get("spent", np.zeros(2)).tolist())
        if "rounds-done" in state:  # an older checkpoint, which shows only the least that it can have spent
            done = self._shares[SCALE] + self._shares[TRAIN] * state["rounds-done"][0] / settings.num_rounds
            noted = Spent(0.999 * (1 - RESERVE) * self._whole * done / sum(self._shares.values()))
        if not (self.spent.training >= noted.training and self.spent.held_out >= noted.held_out):
            raise FedsenseError(
                f"{path} is missing or shows less than the checkpoint does, so what the run has spent is "
                "unknown. Restore it from a copy."
            )

    def charge(self, release: Sum) -> float:
        """Return the rho for a release, once that is safely on disk."""
        spent, settings = self.spent, self._settings
        if release.phase == SCORE and not self._shares[SCORE]:
            used, share = spent.held_out, 1.0
        else:
            used = spent.training if settings.dp_unit == "window" else spent.rho(settings.dp_unit)
            share = self._share_of_rest(release)
        rho = share * max((1 - RESERVE) * self._whole - used, (self._whole - used) / 2)
        if rho <= 1e-9 * self._whole:
            raise FedsenseError(f"dp-epsilon={settings.dp_epsilon:g} is used up in {self._path.parent}.")
        self.spent = spent.plus(rho, release.phase)
        write_atomically(self._path, json.dumps(vars(self.spent)))
        sync_folder(self._path.parent)
        return rho

    def _share_of_rest(self, release: Sum) -> float:
        phase, steps = release.phase, release.step_count
        rounds = self._settings.num_rounds if phase == TRAIN else 1
        left = steps * (rounds - release.server_round + 1 if phase == TRAIN else 1) - release.index
        own, phases = self._shares[phase] / (rounds * steps), list(self._shares)
        return own / (own * left + sum(self._shares[later] for later in phases[phases.index(phase) + 1 :]))

    def forecast(self, devices: int, participants: int) -> str:
        """Say what noise the settings imply."""
        settings = self._settings
        rho = (
            (1 - RESERVE)
            * self._whole
            * self._shares[TRAIN]
            / sum(self._shares.values())
            / settings.num_rounds
        )
        noise = (1 if settings.dp_unit == "window" else 2) * math.sqrt(
            devices / (noise_makers(devices) if settings.secure_sum else 1) / (2 * rho)
        )
        text = (
            f"With dp-epsilon={settings.dp_epsilon:g}, each value of a round's sum gets noise of about "
            f"{noise:.0f} times the length of all that one {settings.dp_unit} can add."
        )
        if settings.dp_unit != "window":
            units = max(devices if settings.dp_unit == "device" else participants, 1)
            verdict = "far too much" if noise / units > USEFUL_NOISE else "bearable for pooled"
            text += f" For the mean of {units:,} {settings.dp_unit}s that is {noise / units:.1%}"
            text += f", which is {verdict}."
        return text if settings.secure_sum else f"{text} With secure-sum=true it would be less."
