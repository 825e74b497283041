"""What the user should know of the devices that a roll call has admitted."""

from collections.abc import Iterable, Sequence

from common.device_data import DeviceData
from common.agreement import DeviceProfile
from common.names import fold, grouped, listing
from common.settings import Settings


def data_remarks(devices: Sequence[DeviceProfile | DeviceData]) -> list[str]:
    """Return the devices' warnings about their files."""
    return grouped((f"device {d.device}", f"Device {d.device}: {text}") for d in devices for text in d.notes)


def remarks(profiles: Sequence[DeviceProfile], settings: Settings, excluded: Iterable[str]) -> list[str]:
    """Return what the user should know of the admitted devices."""
    texts = data_remarks(profiles)
    present = {*(fold(profile.device) for profile in profiles), *map(fold, excluded)}
    for key, named in (("holdout", settings.holdout_devices), ("exclude", settings.exclude_devices)):
        if absent := [name for name in named if fold(name) not in present]:
            texts.append(
                f"Warning: {key}-devices names {listing(absent)}, which did not answer the roll call."
            )
    return texts
