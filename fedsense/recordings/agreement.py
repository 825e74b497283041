"""The rate, units and channel names that several devices, or several recordings, are brought to."""

import statistics
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from common.names import fold
from common.settings import Settings
from fedsense.recordings import units
from fedsense.recordings.axes import Meaning, meanings, terms_for


class Form(NamedTuple):
    channels: tuple[str, ...]
    rate: float | None
    units: tuple[str, ...]

    def fits(self, settings: Settings) -> bool:
        """Return whether reading it again with some settings would change nothing."""
        is_named = not settings.channels or self.channels == settings.channels
        return is_named and self.rate == settings.sample_rate and not units.differ(self.units, settings.units)

    @property
    def axes(self) -> list[Meaning | None]:
        return [
            each and each.with_gravity(units.NO_GRAVITY not in self.units) for each in meanings(self.channels)
        ]

    def can_give(self, other: "Form") -> list[str]:
        """Return those of another's channels that this has too, by name or by meaning."""
        own, names = self.axes, set(map(fold, self.channels))
        pairs = zip(other.channels, other.axes, strict=True)
        return [name for name, axis in pairs if fold(name) in names or (axis and terms_for(axis, own))]

    def is_like(self, other: "Form") -> bool:
        return (
            len(self.channels)
            == len(other.channels)
            == len(self.can_give(other))
            == len(other.can_give(self))
        )


def commonest(forms: Sequence[Form]) -> Form:
    """Return a form with the sensors that most have, in their commonest names. A tie goes to more."""
    votes, names = Counter(forms), Counter(tuple(map(fold, form.channels)) for form in forms)
    alike = {
        form: sum(count for other, count in votes.most_common(16) if other.is_like(form)) for form in votes
    }
    return max(
        votes, key=lambda form: (alike[form], names[tuple(map(fold, form.channels))], len(form.channels))
    )


def agreed(settings: Settings, forms: Sequence[Form]) -> Settings:
    """Fill in what is left at `auto`. `channels` stays so unless some call the same axes by other names."""
    rates, usual = [form.rate for form in forms if form.rate], commonest(forms)
    names = list(map(fold, usual.channels))
    is_renamed = any(list(map(fold, form.channels)) != names and form.is_like(usual) for form in set(forms))
    return settings.replace(
        sample_rate=settings.sample_rate or (statistics.median_low(rates) if rates else None),
        units=settings.units or units.commonest_units(form.units for form in forms),
        channels=settings.channels or (usual.channels if is_renamed else ()),
    )


def sharing_advice(forms: Sequence[Form]) -> str:
    """Name the setting that trains on what all have, if they have anything in common."""
    distinct, best = list(dict.fromkeys(forms))[:16], list[str]()
    # Bare names last, since 'x' would mean each sensor's.
    for form in sorted(
        distinct, key=lambda form: (units.NO_GRAVITY in form.units, "x" in map(fold, form.channels))
    ):
        given = [set(other.can_give(form)) for other in distinct]
        shared = [name for name in form.channels if all(name in each for each in given)]
        best = max(best, shared, key=len)
    setting = ",".join(best) if all(name.isidentifier() for name in best) else f"'{','.join(best)}'"
    return f"To use those that all have, set channels={setting}" if best else ""
