"""Comparing the forms of devices' samples, and finding the one that they share."""

from collections import Counter
from collections.abc import Sequence

from common.agreement import Layout
from common.errors import FedsenseError
from common.limits import MAX_CLASSES
from common.names import channel_difference, distinct_labels, fold, listing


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
        classes = distinct_labels(name for layout in layouts for name in layout.classes)
    if len(classes) > MAX_CLASSES:
        raise FedsenseError(
            f"The devices have {len(classes)} classes between them; the limit is {MAX_CLASSES}."
        )
    return layouts[0].model_copy(update={"classes": classes})
