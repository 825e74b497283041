"""From what each device measured of itself to the suspects, each with its likely cause."""

from collections.abc import Mapping

import numpy as np

from common.arrays import Arrays
from common.names import listing
from fedsense.methods.diagnosis.labels import OfLabels
from fedsense.methods.diagnosis.steps import Inspection

LEAST_DEVICES = 3  # of two that differ, either may be the odd one
LEAST_JUDGED = 10
FLAT_SHARE, FLAT_ALONE, FLAT_ON_OTHERS = 0.25, 0.9, 0.05
# Gravity keeps an accelerometer's size steady; other sensors vary with the wearer.
GRAVITY_RATIO, OTHER_RATIO, LOOSE_RATIO = 3, 5, 20
TURN_GAIN = 0.5
REJECTED_SHARE, FLAGRANT_SHARE, REJECTED_RATIO = 0.25, 0.15, 3
NEARLY_ALL, SWAPPED_SHARE = 0.8, 0.67
# With fewer, one wearer's habits pass for the norm, so a device must differ by more.
ENOUGH_PEERS, ENOUGH_CLASSES = 7, 4
# A faulty device distorts what the others are compared with, so beside it only a plain case is named.
PLAIN = 2
CAUSES = (
    "",
    "its sensor seems stuck",
    "its units seem to differ",
    "its axes seem swapped or flipped, or it is worn another way round than the others",
    "its labels may be wrong",
)


def suspects(inspection: Inspection, measured: Mapping[str, Arrays]) -> dict[str, str]:
    """Return each suspect device's likely cause."""
    usual, causes = None, {}
    if len(measured) >= LEAST_DEVICES:
        usual = {
            name: np.median([own[name] for own in measured.values()], axis=0) for name in ("flat", "sizes")
        }
    for device, own in measured.items():
        if cause := _stuck(inspection, own, usual) or (usual and _units(inspection, own, usual)):
            causes[device] = (np.inf, cause)
    of_labels = {device: OfLabels(*own["of-labels"].tolist()) for device, own in measured.items()}
    judged = {device: own for device, own in of_labels.items() if own.windows >= LEAST_JUDGED}
    if len(judged) >= LEAST_DEVICES:
        typical = OfLabels(*np.median(list(judged.values()), axis=0))
        causes = {device: _axes_or_labels(own, typical) for device, own in judged.items()} | causes
    bar = min(max([1, *(strength for strength, _ in causes.values())]), PLAIN)
    return {device: causes[device][1] for device in measured if causes.get(device, (0,))[0] >= bar}


def own_verdict(
    inspection: Inspection, own: Arrays, usual: Arrays, typical: OfLabels | None
) -> tuple[int, bool]:
    """On a device: return its place in CAUSES, and whether the case is plain."""
    if _stuck(inspection, own, usual):
        return 1, True
    if _units(inspection, own, usual):
        return 2, True
    of_labels = OfLabels(*own["of-labels"].tolist())
    if typical is None or of_labels.windows < LEAST_JUDGED:
        return 0, False
    strength, cause = _axes_or_labels(of_labels, typical)
    return (3 if cause == CAUSES[3] else 4) * (strength >= 1), strength >= PLAIN


def named_suspects(verdicts: Mapping[str, Arrays]) -> dict[str, str]:
    """Return the causes that devices have found in themselves."""
    has_plain = any(own["is-plain"][0] for own in verdicts.values())
    return {
        device: CAUSES[own["cause"][0]]
        for device, own in verdicts.items()
        if own["cause"][0] and (own["is-plain"][0] or not has_plain)
    }


def _stuck(inspection: Inspection, own: Arrays, usual: Arrays | None) -> str | None:
    flat = own["flat"]
    is_stuck = np.full(len(flat), flat.min() >= FLAT_ALONE)
    if usual is not None:
        is_stuck |= (flat >= FLAT_SHARE) & (usual["flat"] <= FLAT_ON_OTHERS)
    if not is_stuck.any():
        return None
    names = listing(np.array(inspection.channels)[is_stuck])
    return f"its sensor seems stuck: no change in {names} in {flat[is_stuck].max():.0%} of its windows"


def _units(inspection: Inspection, own: Arrays, usual: Arrays) -> str | None:
    for sensor, (size, motion) in enumerate(np.exp(own["sizes"] - usual["sizes"]).reshape(2, -1).T):
        channels = inspection.sensors[sensor]
        shows_gravity = inspection.accelerometer is not None and channels == inspection.accelerometer.tolist()
        ratio = GRAVITY_RATIO if shows_gravity else OTHER_RATIO if len(channels) == 3 else LOOSE_RATIO
        if min(size, motion * 2) > ratio or max(size, motion / 2) < 1 / ratio:
            return (
                f"its units seem to differ: '{inspection.sensor_name(sensor)}' is about "
                f"{float(f'{size:.1g}'):g} times as large as on the other devices"
            )
    return None


def _axes_or_labels(own: OfLabels, typical: OfLabels) -> tuple[float, str]:
    """Return the likelier cause, and how strong the case is: from 1, it is enough."""
    doubt = max(ENOUGH_PEERS / own.peers, 1) * max(ENOUGH_CLASSES / max(own.classes, 1), 1) ** 0.5
    if (strength := (own.turn_gain - typical.turn_gain) / (TURN_GAIN * doubt)) >= 1:
        return strength, CAUSES[3]
    strength = max(
        own.rejected / max(min(REJECTED_SHARE * doubt, NEARLY_ALL), REJECTED_RATIO * typical.rejected),
        own.flagrant / max(FLAGRANT_SHARE, REJECTED_RATIO * typical.flagrant),
    )
    is_all_wrong = (
        own.classes > 1 and own.wrong >= max(NEARLY_ALL, 2 * typical.wrong) and own.rejected > REJECTED_SHARE
    )
    is_swapped = own.swapped >= max(SWAPPED_SHARE, 2 * typical.swapped)
    # If a turn explains a good part, it is more likely an odd way of wearing it.
    if (is_all_wrong or is_swapped) and own.turn_gain < TURN_GAIN * 0.4:
        strength = max(strength, PLAIN)
    return strength, (
        f"its labels may be wrong: a model of the other devices disagrees with {own.wrong:.0%} of them, "
        f"where {typical.wrong:.0%} is usual"
    )
