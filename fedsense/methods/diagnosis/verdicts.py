"""From a participant's measures to a verdict, and from the verdicts to the suspects."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from common.arrays import Arrays
from common.names import listing
from fedsense.methods.diagnosis.labels import OfLabels
from fedsense.methods.diagnosis.steps import Inspection

LEAST_COMPARED = 3  # of two that differ, either may be the odd one
LEAST_JUDGED = 10
FLAT_SHARE, FLAT_ALONE, FLAT_ON_OTHERS = 0.25, 0.9, 0.05
# Gravity keeps an accelerometer's size steady; other sensors vary with the wearer.
GRAVITY_RATIO, OTHER_RATIO, LOOSE_RATIO = 3, 5, 20
TURN_GAIN = 0.5
REJECTED_SHARE, FLAGRANT_SHARE, REJECTED_RATIO = 0.25, 0.15, 3
NOTABLE_SHARE = 0.05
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


class Finding(NamedTuple):
    """A place in CAUSES. The `detail` stays on the device."""

    cause: int = 0
    is_plain: bool = False
    detail: str = ""


def own_verdict(
    inspection: Inspection, own: Arrays, usual: Arrays | None, typical: OfLabels | None
) -> Finding:
    """Judge one participant's measures by the others' medians, as far as there are enough of those."""
    stuck = _stuck(inspection, own, usual)
    if stuck:
        return Finding(1, True, stuck)
    units = usual and _units(inspection, own, usual)
    if units:
        return Finding(2, True, units)
    of_labels = OfLabels(*own["of-labels"].tolist())
    if typical is None or of_labels.windows < LEAST_JUDGED:
        return Finding()
    strength, cause = _axes_or_labels(of_labels, typical)
    norm = f"where {typical.wrong:.0%} is usual"
    detail = f"a model of the others disagrees with {of_labels.wrong:.0%} of its labels, {norm}"
    if of_labels.wrong < typical.wrong + NOTABLE_SHARE:
        detail = "a model of the others plainly takes some of its labelled time for another activity"
    return Finding(cause, strength >= PLAIN, detail) if strength >= 1 else Finding()


def named_suspects(verdicts: Mapping[str, Arrays], sites: Mapping[str, int]) -> dict[str, str]:
    """Return the causes that devices have found in themselves. `sites` has their numbers of participants."""
    has_plain = any(own["causes"][1:, 1].any() for own in verdicts.values())
    found = {}
    for device, own in verdicts.items():
        counts = own["causes"][1:, int(has_plain) :].sum(axis=1)
        causes = [(CAUSES[1 + at], counts[at]) for at in np.flatnonzero(counts)]
        if causes and device in sites:
            each = "; ".join(f"for {count}, {cause}" for cause, count in causes)
            found[device] = f"of its {sites[device]} participants, whom its own log names: {each}"
        elif causes:
            found[device] = causes[0][0]
    return found


def _stuck(inspection: Inspection, own: Arrays, usual: Arrays | None) -> str | None:
    flat = own["flat"]
    is_stuck = np.full(len(flat), flat.min() >= FLAT_ALONE)
    if usual is not None:
        is_stuck |= (flat >= FLAT_SHARE) & (usual["flat"] <= FLAT_ON_OTHERS)
    if not is_stuck.any():
        return None
    names = listing(np.array(inspection.channels)[is_stuck])
    return f"there is no change in {names} in {flat[is_stuck].max():.0%} of its windows"


def _units(inspection: Inspection, own: Arrays, usual: Arrays) -> str | None:
    for sensor, (size, motion) in enumerate(np.exp(own["sizes"] - usual["sizes"]).reshape(2, -1).T):
        channels = inspection.sensors[sensor]
        shows_gravity = inspection.accelerometer is not None and channels == inspection.accelerometer.tolist()
        ratio = GRAVITY_RATIO if shows_gravity else OTHER_RATIO if len(channels) == 3 else LOOSE_RATIO
        if min(size, motion * 2) > ratio or max(size, motion / 2) < 1 / ratio:
            return (
                f"'{inspection.sensor_name(sensor)}' is about "
                f"{float(f'{size:.1g}'):g} times as large as on the other devices"
            )
    return None


def _axes_or_labels(own: OfLabels, typical: OfLabels) -> tuple[float, int]:
    """Return the likelier cause, and how strong the case is: from 1, it is enough."""
    doubt = max(ENOUGH_PEERS / own.peers, 1) * max(ENOUGH_CLASSES / max(own.classes, 1), 1) ** 0.5
    strength = (own.turn_gain - typical.turn_gain) / (TURN_GAIN * doubt)
    if strength >= 1:
        return strength, 3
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
    return strength, 4
