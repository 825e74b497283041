"""What a channel measures, whatever it is called: 'ax', 'acc_x' and 'Accel-X (g)' are one axis."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from common.sensors import sensors
from fedsense.recordings.column_names import name_words

# A plain accelerometer is `acc` until it is known to be `total`, with gravity, or `linear`, without.
KINDS = {
    "total": r"total ?acc\w*|imu linear acceleration|acc\w* including gravity|g ?f(orce)?",
    "linear": r"(lin(ear)?|user|body|free|dynamic) ?acc\w*|lacc",
    "gravity": r"grav(ity)?( acc\w*)?",
    "gyro": r"(body )?gyr\w*|ang(ular)? ?(vel\w*|rate)|rot(ation)? ?rate",
    "acc": r"acc(l|el\w*)?",
    "mag": r"mag(n\w*)?( field)?",
}
INITIALS = {"a": "acc", "g": "gyro", "w": "gyro", "as": "gyro", "m": "mag", "b": "mag"}
FILLERS = re.compile(
    r"axis|values?|sensor|cal|calibrated|raw|imu|motion|data|field|m?g|m?s2?|m|mss|mps2|m?dps|deg|rad|sec|ut"
)
ACCELERATIONS = ("acc", "total", "linear", "gravity")
Term = tuple[int, int]  # a column, and the sign with which it is added


class Meaning(NamedTuple):
    """`kind` is empty for a bare x, y or z. `place` has the name's other words, such as 'wrist'."""

    kind: str
    place: str
    axis: str

    def with_gravity(self, has_gravity: bool) -> "Meaning":
        """Return what a plain accelerometer's axis is. One with a place is another device's, and has it."""
        if self.kind not in ("acc", ""):
            return self
        return self._replace(kind="total" if has_gravity or self.place else "linear")


@lru_cache(maxsize=4096)
def _meaning(name: str) -> Meaning | None:
    words = list(name_words(re.sub(r"[(\[].*[)\]]", " ", name)))
    for at, word in reversed(list(enumerate(words))):
        if match := re.fullmatch(
            r"(|[afgmwb]|gf|acc\w*|gyro?|mag|grav)([xyz])|([xyz])(acc\w*|gyro?|mag)", word
        ):
            axis, words[at] = match[2] or match[3], match[1] or match[4] or ""
            break
    else:
        return None
    kind, text = "", " ".join(filter(None, words))
    initial = words[at] or (words[at - 1] if at else "")
    for known, pattern in KINDS.items():
        if re.search(rf"\b({pattern})\b", text):
            kind, text = known, re.sub(rf"\b({pattern})\b", "", text)
            break
    rest = text.split()
    if not kind and initial in INITIALS:
        kind = INITIALS[initial]
        rest.remove(initial)
    return Meaning(kind, " ".join(word for word in rest if not FILLERS.fullmatch(word)), axis)


def meanings(names: Sequence[str], sensor: str | None = None) -> list[Meaning | None]:
    """Return each name's meaning, or None if it is no axis. `sensor` is that of their file."""
    names = list(names)
    for group in sensors(names).values():  # three unnamed columns are a sensor's axes in order
        if len(group) == 3 and re.search(r"column\d+$", names[group[0]]):
            for at, axis in zip(group, "xyz", strict=True):
                names[at] = re.sub(r"column\d+$", axis, names[at])
    owner = _meaning(f"{sensor} x") if sensor else None
    found = [_meaning(name) for name in names]
    if not owner:
        return found
    return [
        each
        and each._replace(
            kind=each.kind or owner.kind, place=" ".join(dict.fromkeys(f"{owner.place} {each.place}".split()))
        )
        for each in found
    ]


def terms_for(wanted: Meaning, own: Sequence[Meaning | None]) -> list[Term]:
    """Return the columns that give an axis, if any do. Gravity is added or taken off where it is recorded."""

    def find(kind: str) -> int | None:
        alike = {at: m.place for at, m in enumerate(own) if m and (m.kind, m.axis) == (kind, wanted.axis)}
        same = [at for at, place in alike.items() if place == wanted.place]
        # A place that only one of the two names gives is no difference.
        found = same or [at for at, place in alike.items() if not (place and wanted.place)]
        return found[0] if len(found) == 1 else None

    if (direct := find(wanted.kind)) is not None:
        return [(direct, 1)]
    other, sign = {"total": ("linear", 1), "linear": ("total", -1)}.get(wanted.kind, ("none", 0))
    rest, gravity = find(other), find("gravity")
    return [] if rest is None or gravity is None else [(rest, 1), (gravity, sign)]


def could_stand_in(channels: Sequence[str], columns: Sequence[str], sensor: str | None) -> list[int]:
    """Return the columns that may turn out to give some channels which no column is named for."""

    def family(meaning: Meaning) -> tuple[str, str]:
        return "acc" if meaning.kind in (*ACCELERATIONS, "") else meaning.kind, meaning.axis

    wanted = {family(each) for each in meanings(channels) if each}
    return [
        at
        for at, each in enumerate(meanings(columns, sensor))
        if each and (each.kind or not each.place or sensor) and family(each) in wanted
    ]
