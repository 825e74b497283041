"""Judging the answers to a roll call: what the devices agree on, and whose data does not fit."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from common.agreement import DeviceProfile
from common.errors import FedsenseError
from common.names import fold, grouped, listing, natural_key
from common.settings import Settings
from fedsense.recordings.agreement import Form, agreed, sharing_advice
from fedsense.recordings.units import differ


class SharedReading(NamedTuple):
    """The `settings` with which all must read their files, and the addresses of those that have not yet."""

    settings: Settings
    others: Sequence[str] = ()
    conversions: Sequence[str] = ()
    advice: str = ""  # for devices whose channels differ


def shared_reading(answers: Mapping[str, DeviceProfile], settings: Settings) -> SharedReading:
    """Fill in the devices' usual rate, units and channel names."""
    ordered = sorted(answers.items(), key=lambda item: natural_key(item[1].device))
    forms = {
        address: Form(own.layout.channels, own.layout.sample_rate, own.units) for address, own in ordered
    }
    if not forms or settings.dataset != "recordings":
        return SharedReading(settings)
    shared = agreed(settings, list(forms.values()))
    # With the user's own channels, each has been read as they say.
    as_read = shared.replace(channels=()) if settings.channels else shared
    others = [address for address, form in forms.items() if not form.fits(as_read)]
    conversions = []
    for address in others:
        own = forms[address].units
        before = ", ".join(unit for unit in own if differ([unit], shared.units))
        after = ", ".join(unit for unit in shared.units if differ([unit], own))
        device = answers[address].device
        conversions += [(device, f"Device {device} is converted from {before} to {after}.")] * bool(before)
    return SharedReading(shared, others, grouped(conversions), sharing_advice(list(forms.values())))


def require_same_data(
    answers: Iterable[DeviceProfile], earlier: Mapping[str, DeviceProfile], settings: Settings
) -> None:
    """Refuse to resume a run whose devices' data has changed."""
    answers = [answer for answer in answers if answer.device in earlier]
    unchanged = {answer.device for answer in answers if answer.has_data_of(earlier[answer.device])}
    names = listing(sorted({answer.device for answer in answers} - unchanged, key=natural_key))
    if not names:
        return
    if all(not own.is_sealed and own.data_digest == earlier[own.device].data_digest for own in answers):
        raise FedsenseError(
            f"Cannot resume: the files of device {names} are the same, but this fedsense reads them into "
            "other windows than the run began with. Start a new run from its model, with "
            f"init-model={shlex.quote(str(settings.output_dir))}; or afresh, if it has no model or the "
            "channels have changed."
        )
    raise other_data(names)


def other_data(devices: str) -> FedsenseError:
    return FedsenseError(
        f"Cannot resume: the data of device {devices} is not what the run began with. Restore it, or start a "
        "new run in another output-dir."
    )


def data_remarks(notes: Iterable[tuple[str, str]]) -> list[str]:
    """Word the devices' warnings about their files."""
    return grouped((f"device {device}", f"Device {device}: {text}") for device, text in notes)


def remarks(profiles: Sequence[DeviceProfile], settings: Settings, excluded: Iterable[str]) -> list[str]:
    """Return what the user should know of the admitted devices."""
    texts = data_remarks((profile.device, text) for profile in profiles for text in profile.notes)
    present = {*(fold(profile.device) for profile in profiles), *map(fold, excluded)}
    # A simulation has checked the names, which may be participants'.
    held = (
        ()
        if any(profile.simulated_nodes and profile.is_site for profile in profiles)
        else settings.holdout_devices
    )
    for key, named in (("holdout", held), ("exclude", settings.exclude_devices)):
        absent = [name for name in named if fold(name) not in present]
        if absent:
            texts.append(
                f"Warning: {key}-devices names {listing(absent)}, which did not answer the roll call."
            )
    return texts
