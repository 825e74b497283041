"""From the devices' answers to one federation: a shared layout, classes and scaling."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from common.data.scaling import federation_scaling
from common.errors import FedsenseError
from common.federation import Federation, Layout
from common.limits import MAX_CLASSES
from common.names import distinct_names, fold, listing
from common.payloads import RollCallAnswer
from common.settings import Settings


def _form(layout: Layout) -> tuple[object, ...]:
    return layout.shape, tuple(map(fold, layout.channels)), layout.extractor, layout.feature_count


def commonest_layout(layouts: Sequence[Layout]) -> Layout:
    """Return the first layout of the form that most devices have. A tie goes to more channels."""
    votes = Counter(map(_form, layouts))
    return max(layouts, key=lambda layout: (votes[_form(layout)], len(layout.channels)))


def difference(layout: Layout, shared: Layout) -> str | None:
    """Say how a device's layout departs from the shared one, if it does."""
    own, expected = ({fold(name): name for name in each.channels} for each in (layout, shared))
    lacking = [name for key, name in expected.items() if key not in own]
    extra = [name for key, name in own.items() if key not in expected]
    if lacking or extra:
        parts = [f"{verb} {listing(names)}" for verb, names in (("lacks", lacking), ("adds", extra)) if names]
        return f"its channels differ from the others': it {' and '.join(parts)}"
    if list(own) != list(expected):
        return f"its channels are in another order: {listing(layout.channels)}"
    if _form(layout) != _form(shared):
        return f"its samples have shape {layout.shape}, not {shared.shape}"
    if layout.sample_rate != shared.sample_rate:
        return f"its sample rate is {layout.sample_rate} Hz, not {shared.sample_rate}"
    return None


def form_federation(answers: Sequence[RollCallAnswer], settings: Settings) -> Federation:
    """Return what devices with matching layouts, in device order, share."""
    layouts = [answer.profile.layout for answer in answers]
    classes = layouts[0].classes
    if any(layout.classes != classes for layout in layouts):
        classes = distinct_names(name for layout in layouts for name in layout.classes)
    if len(classes) > MAX_CLASSES:
        raise FedsenseError(
            f"The devices have {len(classes)} classes between them; the limit is {MAX_CLASSES}."
        )
    count = sum(answer.profile.train_count for answer in answers)
    if not count:
        raise FedsenseError("No device has samples to train on. Hold out less, or lower min-count.")
    layout = layouts[0].model_copy(update={"classes": classes})
    mean = np.sum([answer.sums for answer in answers], axis=0) / count
    mean_square = np.sum([answer.squares for answer in answers], axis=0) / count
    return Federation(layout, *federation_scaling(mean, mean_square, layout, settings))
