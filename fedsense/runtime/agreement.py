"""From the devices' profiles to one layout and one list of classes."""

from collections import Counter
from collections.abc import Iterable, Sequence

from common.data.device_data import DeviceData
from common.errors import FedsenseError
from common.federation import DeviceProfile, Layout
from common.limits import MAX_CLASSES
from common.names import channel_difference, distinct_names, fold, grouped, listing
from common.settings import Settings


def _form(layout: Layout) -> tuple[object, ...]:
    return layout.shape, tuple(map(fold, layout.channels)), layout.extractor, layout.feature_count


def commonest_layout(layouts: Sequence[Layout]) -> Layout:
    """Return the first layout of the form that most devices have. A tie goes to more channels."""
    votes = Counter(map(_form, layouts))
    return max(layouts, key=lambda layout: (votes[_form(layout)], len(layout.channels)))


def difference(layout: Layout, shared: Layout, whose: str = "the others'") -> str | None:
    """Say how a device's layout departs from the shared one, if it does."""
    if channels := channel_difference(layout.channels, shared.channels, whose):
        return channels
    if list(map(fold, layout.channels)) != list(map(fold, shared.channels)):
        return f"its channels are in another order: {listing(layout.channels)}"
    if _form(layout) != _form(shared):
        return f"its samples have shape {layout.shape}, not {shared.shape}"
    if layout.sample_rate != shared.sample_rate:
        return f"its sample rate is {layout.sample_rate} Hz, not {shared.sample_rate}"
    return None


def shared_layout(layouts: Sequence[Layout]) -> Layout:
    """Return what devices with matching layouts, in device order, share."""
    classes = layouts[0].classes
    if any(layout.classes != classes for layout in layouts):
        classes = distinct_names(name for layout in layouts for name in layout.classes)
    if len(classes) > MAX_CLASSES:
        raise FedsenseError(
            f"The devices have {len(classes)} classes between them; the limit is {MAX_CLASSES}."
        )
    return layouts[0].model_copy(update={"classes": classes})


def data_remarks(devices: Sequence[DeviceProfile | DeviceData], *, with_units: bool = True) -> list[str]:
    """Return the devices' warnings about their files, and one if their units differ."""
    texts = grouped((f"device {d.device}", f"Device {d.device}: {text}") for d in devices for text in d.notes)
    by_unit: dict[str, list[str]] = {}
    for each in devices:
        if each.acceleration_unit:
            by_unit.setdefault(each.acceleration_unit, []).append(each.device)
    if with_units and len(by_unit) > 1:
        groups = "; ".join(f"{listing(names)} in {unit}" for unit, names in by_unit.items())
        texts.append(f"Warning: the devices seem to record acceleration in different units: {groups}.")
    return texts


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
