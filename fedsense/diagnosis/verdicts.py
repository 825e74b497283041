"""From what each device measured of itself to the suspects, each with its likely cause."""

from collections.abc import Mapping

import numpy as np

from common.arrays import Arrays
from common.names import listing
from fedsense.diagnosis.steps import Plan

LEAST_DEVICES = 3  # of two that differ, either may be the odd one
LEAST_JUDGED = 10
FLAT_SHARE, FLAT_ALONE, FLAT_ON_OTHERS = 0.25, 0.9, 0.05
# Gravity keeps an accelerometer's size steady; other sensors vary with the wearer.
GRAVITY_RATIO, OTHER_RATIO, LOOSE_RATIO = 3, 5, 20
TURN_GAIN = 0.4
REJECTED_SHARE, REJECTED_RATIO = 0.25, 3


def suspects(plan: Plan, measured: Mapping[str, Arrays]) -> dict[str, str]:
    """Return each suspect device's likely cause."""
    if not measured:
        return {}
    judged = [own for own in measured.values() if own["judged"][0] >= LEAST_JUDGED]
    usual = {name: np.median([own[name] for own in measured.values()], axis=0) for name in ("flat", "sizes")}
    causes = {}
    for device, own in measured.items():
        cause = _stuck(plan, own, usual if len(measured) >= LEAST_DEVICES else None)
        if len(measured) >= LEAST_DEVICES:
            cause = cause or _units(plan, own, usual)
        if len(judged) >= LEAST_DEVICES and own["judged"][0] >= LEAST_JUDGED:
            cause = cause or _axes_or_labels(own, judged)
        if cause:
            causes[device] = cause
    return causes


def _stuck(plan: Plan, own: Arrays, usual: Arrays | None) -> str | None:
    flat = own["flat"]
    is_stuck = np.full(len(flat), flat.min() >= FLAT_ALONE)
    if usual is not None:
        is_stuck |= (flat >= FLAT_SHARE) & (usual["flat"] <= FLAT_ON_OTHERS)
    if not is_stuck.any():
        return None
    names = listing(np.array(plan.channels)[is_stuck])
    return f"its sensor seems stuck: no change in {names} in {flat[is_stuck].max():.0%} of its windows"


def _units(plan: Plan, own: Arrays, usual: Arrays) -> str | None:
    for sensor, (size, motion) in enumerate(np.exp(own["sizes"] - usual["sizes"]).reshape(2, -1).T):
        channels = plan.sensors[sensor]
        shows_gravity = plan.accelerometer is not None and channels == plan.accelerometer.tolist()
        ratio = GRAVITY_RATIO if shows_gravity else OTHER_RATIO if len(channels) == 3 else LOOSE_RATIO
        if min(size, motion * 2) > ratio or max(size, motion / 2) < 1 / ratio:
            return (
                f"its units seem to differ: '{plan.sensor_name(sensor)}' is {size:.3g} times as large as on "
                "the other devices"
            )
    return None


def _axes_or_labels(own: Arrays, judged: list[Arrays]) -> str | None:
    usual = {name: float(np.median([each[name] for each in judged])) for name in ("turn-gain", "rejected")}
    rejected = float(own["rejected"][0])
    if own["turn-gain"][0] > TURN_GAIN + usual["turn-gain"]:
        return "its axes seem swapped or flipped, or it is worn another way round than the others"
    if rejected > max(REJECTED_SHARE, REJECTED_RATIO * usual["rejected"]):
        return (
            f"its labels may be wrong: a model of the other devices rejects {rejected:.0%} of them, where "
            f"{usual['rejected']:.0%} is usual"
        )
    return None
